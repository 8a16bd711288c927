"""Whether an env's episode is a function of its seed and its actions and, if it is not, of what else.

A clean env pays only for a replay of a fiftieth of its steps. The search for a cause starts where that fails.
"""

import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, cycle, islice
from typing import Any

import numpy as np

from rleval.datasets import Episode
from rleval.envs import interface
from rleval.envs.games import Game
from rleval.envs.layers import Env, added_wrappers, layers_of
from rleval.envs.making import EnvMaker
from rleval.rollout.checks.findings import Cause, Finding
from rleval.rollout.checks.policy_checks import Timer
from rleval.rollout.multiagent.replay import trace_of
from rleval.rollout.recording import copy_info
from rleval.rollout.replay import played_again, steps_of
from rleval.runtime.randomness import global_state_borrowed
from rleval.usercode.values import global_generators
from rleval.usercode.variables import state_of

_SHARE_REPLAYED = 0.02
_FIRST_STEPS, _FEWEST_STEPS, _MOST_STEPS = 100, 10, 2000
_A_PRIME = 1_000_003
_FEWEST_TURNS, _MOST_TURNS = 2, 16

_Trace = tuple[object, ...]
"""What an env gave, step by step."""


@dataclass(frozen=True)
class EnvChecks:
    make_env: EnvMaker
    name: str
    episodes: Sequence[Episode]
    """Those of the first block."""
    timer: Timer

    def of_wrappers(self, env: Env) -> list[Finding]:
        """Gymnasium's `NormalizeObservation`, and any wrapper with its attributes."""
        return [
            self._found(Cause.LEARNING_WRAPPER, type(layer).__name__)
            for layer in layers_of(env)
            if "obs_rms" in vars(layer) and getattr(layer, "update_running_mean", False)
        ]

    def repeats(self, used: Sequence[Env], steps_in_all: float) -> bool:
        """Replay the first episode on an instance that has played others.

        One random bit may repeat by chance. So further replays follow while there are steps to spare, in
        which another instance is reset meanwhile.
        """
        episode = self.episodes[0]
        budget = int(min(_SHARE_REPLAYED * steps_in_all, _MOST_STEPS))
        turns = np.clip(budget // len(episode), -(-_FEWEST_STEPS // len(episode)), _MOST_TURNS)
        for turn in range(turns):
            replayed = self._timed(islice(played_again(used[-1], episode), max(budget, _FIRST_STEPS) + 1))
            try:
                for place, (_, same) in enumerate(replayed):
                    if not same:
                        return False
                    if turn and not place and used[1:]:
                        with self.timer(), suppress(Exception):
                            used[0].reset(seed=self._other_seed(turn))
            except Exception:  # It did not fail the first time.
                return False
        return True

    def of_fixed_starts(self, env: Env) -> list[Finding]:
        """Where all episodes start alike, the env may draw nothing there, or the same numbers each time.

        A global generator that another thread puts back would look fixed, so it is then left out.
        """
        episode = self.episodes[0]
        with self.timer(), suppress(Exception), global_state_borrowed() as with_globals:
            interface.reset(env, episode.seed, copy_info(episode.options) or None)
            first = _generator_states(env, with_globals)
            for generator in _generators(env, with_globals).values():
                generator.random()
            interface.reset(env, self._other_seed(), copy_info(episode.options) or None)
            pinned = [name for name, _ in first.items() & _generator_states(env, with_globals).items()]
            if pinned and self._ignores_seed_entirely(env, with_globals):
                return [self._found(Cause.OVERRIDES_SEED, min(pinned))]
        return []

    def _ignores_seed_entirely(self, env: Env, with_globals: bool) -> bool:
        """A fixed layout is no fault in an env that also draws from the seed, however seldom that shows."""
        episode = self.episodes[0]
        trace, states = self._trace(env, episode), _generator_states(env, with_globals)
        unused = _state_of_generator(np.random.default_rng(episode.seed))
        return trace == self._trace(env, episode, self._other_seed()) and all(
            states.get(name) in (state, unused)
            for name, state in _generator_states(env, with_globals).items()
        )

    def cause(self, *, side_by_side: bool, has_hooks: bool) -> list[Finding]:
        """Play the first episode on new instances, a used one, and beside another. Close others first."""
        episode, *others = self.episodes
        turns = range(np.clip(_MOST_STEPS // len(episode), _FEWEST_TURNS, _MOST_TURNS))
        new = [self._on_new_instance(episode, episode.seed) for _ in turns]
        with closing(self._made()) as env:
            outside, used = [state_of(self.make_env)], []
            for _ in turns:
                used.append((self._trace(env, episode), _generator_states(env)))
                outside += [state_of(self.make_env)] if len(used) == 1 else []
                self._trace(env, self.episodes[-1])
            self._trace(env, episode, steps=0)
            outside.append(state_of(self.make_env))
            wrappers = _wrapper_hint(added_wrappers(env))
        changed = sorted({name for each in outside for name in each if each[name] != outside[0].get(name)})
        trace, generators = new[0]
        if any(each != trace for each, _ in new):
            if all(each == used[0][0] for each, _ in used):
                return [self._found(Cause.RANDOM_INSTANCES)]
            is_unseeded = not changed or any(states != generators for _, states in new)
            where = f" ({', '.join(filter(None, changed))})" if any(changed) else ""
            findings = [self._found(Cause.IGNORES_SEED)] if is_unseeded else []
            return findings + ([self._found(Cause.OUTSIDE_STATE, where)] if changed else [])
        findings = []
        if side_by_side and any(
            self._side_by_side(episode, other) != trace for other in others[: len(turns)]
        ):
            findings.append(self._found(Cause.SHARED_SIMULATOR))
        elif any(each != trace for each, _ in used):
            reseeded, states = self._on_new_instance(episode, self._other_seed())
            moving = {name for name, state in used[0][1].items() if state != used[1][1].get(name)}
            if reseeded != trace:
                findings.append(self._found(Cause.CARRIES_OVER, wrappers))
            elif own := moving & {name for name, _ in states.items() & generators.items()}:
                findings.append(self._found(Cause.OWN_SEED, min(own)))
            else:
                findings.append(self._found(Cause.SAME_SERIES, wrappers))
        elif not has_hooks:  # A hook may change the env, and a replay has none.
            findings.append(self._found(Cause.UNEXPLAINED))
        return findings

    def _found(self, cause: Cause, detail: str = "") -> Finding:
        return Finding(cause, self.name, detail)

    def _other_seed(self, turn: int = 1) -> int:
        return ((self.episodes[0].seed or 0) + turn * _A_PRIME) % 2**31

    def _made(self) -> Env:
        with self.timer():
            return self.make_env()

    def _timed(self, steps: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self.timer():
                step = next(steps, None)
            if step is None:
                return
            yield step

    def _steps(
        self, env: Env, episode: Episode, seed: int | None = None, steps: int = _MOST_STEPS
    ) -> Iterator[object]:
        seed = episode.seed if seed is None else seed
        trace: Iterator[object]
        if isinstance(env, Game):
            trace = islice(trace_of(env, episode, seed), steps + 1)
        else:
            trace = steps_of(env, seed, episode.actions[:steps], episode.options)
        try:
            yield from map(hash, self._timed(trace))
        except Exception as error:
            yield type(error)

    def _trace(self, env: Env, episode: Episode, seed: int | None = None, steps: int = _MOST_STEPS) -> _Trace:
        return tuple(self._steps(env, episode, seed, steps))

    def _on_new_instance(self, episode: Episode, seed: int | None) -> tuple[_Trace, dict[str, bytes]]:
        with closing(self._made()) as env:
            return self._trace(env, episode, seed), _generator_states(env)

    def _side_by_side(self, episode: Episode, other: Episode) -> _Trace:
        with closing(self._made()) as env, closing(self._made()) as neighbour:
            beside = chain.from_iterable(
                self._steps(neighbour, each) for each in cycle([other, *self.episodes])
            )
            return tuple(step for step, _ in zip(self._steps(env, episode), beside, strict=False))


def _wrapper_hint(wrappers: list[str]) -> str:
    learner = ", as one that learns statistics does"
    return f", itself or in a wrapper ({', '.join(wrappers)}){learner}" if wrappers else ""


def _generators(env: Env, with_globals: bool) -> dict[str, Any]:
    """The global ones, and those that the env and its wrappers hold."""
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    shared = dict(zip(("random", "numpy.random"), global_generators(), strict=True)) if with_globals else {}
    return shared | {
        f"{type(layer).__name__}.{name.lstrip('_')}": value
        for layer in (*layers_of(env), env.unwrapped)
        for name, value in vars(layer).items()
        if type(value) in kinds
    }


def _generator_states(env: Env, with_globals: bool = True) -> dict[str, bytes]:
    return {name: _state_of_generator(each) for name, each in _generators(env, with_globals).items()}


def _state_of_generator(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state).encode()
    return pickle.dumps(
        generator.getstate() if isinstance(generator, random.Random) else generator.get_state()
    )
