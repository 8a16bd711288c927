"""Playing one block: consecutive episodes in lock-step, with one policy call per step."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rleval import spaces, trees
from rleval.config.fields import Mode
from rleval.datasets.episode import Episode
from rleval.errors import InputError, RlevalError, explain
from rleval.policies.policy import Actor, Policy
from rleval.rollout.envs import DEFAULT_CAP, Env, EnvFacts, EnvMaker, MaskReader, facts_of
from rleval.rollout.recording import Hooks, Recorder
from rleval.rollout.seeds import Noise
from rleval.rollout.watchdog import Watchdog
from rleval.threads import one_thread
from rleval.trees import Array

_STEPS_REPLAYED = 100
_UNTIMED = nullcontext()


@dataclass(frozen=True)
class Job:
    """What all the blocks of one evaluation share."""

    policy: Policy
    make_env: EnvMaker
    hooks: Hooks
    mode: Mode
    epsilon: float
    seed: int
    envs: int
    step_budget: int | None
    """No episode is started once the block has taken this many steps."""
    timeout: float | None
    """The seconds that an episode may take."""


@dataclass(frozen=True)
class Block:
    episodes: list[Episode]
    facts: EnvFacts
    ignores_seed: bool
    hooks_changed: bool = False
    """Whether a worker's copies of the hooks gathered state that `on_result` will not see."""


class _Lane:
    """One env, and the episode that it is playing."""

    def __init__(self, env: Env, job: Job, actor: Actor, cap: int | None) -> None:
        self.recorder, self._job, self._actor = Recorder(env, job.hooks, cap=cap), job, actor
        self._read_mask = MaskReader(env) if job.make_env.obeys_masks else None
        self._is_continuous = isinstance(env.action_space, Box)
        self._noise_width = int(np.prod(env.action_space.shape or ())) + 1

    def start(self, index: int, seed: int) -> None:
        self.index, self.seed, self.steps = index, seed, 0
        self.noise = Noise(self._job.seed, index, self._noise_width)
        self._choices: list[tuple[float, bool, Array | None]] = []
        try:
            self.state = self._actor.initial_state()
            self.recorder.reset(index, seed)
            self._look()
        except Exception as error:
            raise self.failure(error, "the reset") from error

    def advance(self, action: Any, logp: float, point_mass: bool) -> Episode | None:
        """Take a step, and return the episode if that ended it."""
        self._choices.append((logp, point_mass, self.mask))
        try:
            self.recorder.step(action)
            if self.recorder.ended:
                return self._finish()
            self._look()
        except Exception as error:
            raise self.failure(error) from error
        self.steps += 1
        return None

    def failure(self, error: Exception, when: str | None = None) -> RlevalError:
        kind = InputError if isinstance(error, InputError) else RlevalError
        return kind(
            f"Episode {self.index} (seed {self.seed}), {when or f'step {self.steps}'}: {explain(error)}"
        )

    def _look(self) -> None:
        self.observation = self.recorder.observation
        self.mask = self._read_mask(self.observation, self.recorder.info) if self._read_mask else None

    def _finish(self) -> Episode:
        logp, point_mass, masks = zip(*self._choices, strict=True)
        return self.recorder.finish(
            action_logp=np.array(logp),
            point_mass=np.array(point_mass) if self._is_continuous else None,
            action_masks=_stacked(masks),
        )


def _stacked(masks: Any) -> Array | None:
    """Where only some steps have a mask, the others allow everything."""
    known = next((mask for mask in masks if mask is not None), None)
    return (
        None if known is None else np.array([np.ones_like(known) if mask is None else mask for mask in masks])
    )


Charge = Callable[[int, int, int], AbstractContextManager[None]]
"""Counts time against an episode, given its number, its seed and its step."""


def play_block(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None = None) -> Block:
    """Play episodes `first`, `first + 1`, ... on new envs, so that no block depends on an earlier one."""
    charge: Charge = watchdog.charging if watchdog else lambda *_: _UNTIMED
    with one_thread(), ExitStack() as stack:
        envs: list[Env] = []
        for index, seed in enumerate(seeds[: job.envs], start=first):
            with charge(index, seed, 0):
                envs.append(stack.enter_context(job.make_env()))
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise InputError(f"{job.make_env.name} returns the same env each time. It must make a new one.")
        facts = facts_of(envs[0])
        job.policy.check_fit(facts.observation_space, facts.action_space, "env")
        actor = Actor(job.policy, facts.action_space, job.mode, job.epsilon)
        lanes = [_Lane(env, job, actor, None if facts.time_limit else DEFAULT_CAP) for env in envs]
        episodes = _lock_step(job, actor, lanes, enumerate(seeds, start=first), charge)
        with watchdog.charging_anew(first, seeds[0]) if watchdog else _UNTIMED:
            ignores_seed = first == 0 and not _repeats(envs[-1], episodes[0])
    return Block(episodes, facts, ignores_seed)


def _lock_step(
    job: Job, actor: Actor, lanes: list[_Lane], waiting: Iterator[tuple[int, int]], charge: Charge
) -> list[Episode]:
    def start(lane: _Lane, index: int, seed: int) -> None:
        with charge(index, seed, 0):
            lane.start(index, seed)

    for lane in lanes:
        start(lane, *next(waiting))
    finished, steps = {}, 0
    while lanes:
        with charge(lanes[0].index, lanes[0].seed, lanes[0].steps):
            try:
                choices, state = _choose(actor, lanes)
            except Exception as error:
                raise _blame(actor, lanes, error) from error
        actions = choices.sample(np.array([lane.noise.next() for lane in lanes]))
        logp, point_mass = choices.likelihood(actions)
        steps += len(lanes)
        playing = []
        for row, (lane, *choice) in enumerate(
            zip(lanes, actions, logp.tolist(), point_mass.tolist(), strict=True)
        ):
            if state is not None:
                lane.state = trees.take(state, row)
            with charge(lane.index, lane.seed, lane.steps):
                episode = lane.advance(*choice)
            if episode is not None:
                finished[lane.index] = episode
                following = None if job.step_budget and steps >= job.step_budget else next(waiting, None)
                if following is None:
                    continue
                start(lane, *following)
            playing.append(lane)
        lanes = playing
    return [finished[index] for index in sorted(finished)]


def _choose(actor: Actor, lanes: list[_Lane]) -> Any:
    state = None if lanes[0].state is None else trees.stack([lane.state for lane in lanes])
    return actor(
        trees.stack([lane.observation for lane in lanes]), state, _stacked([lane.mask for lane in lanes])
    )


def _blame(actor: Actor, lanes: list[_Lane], error: Exception) -> RlevalError:
    """Find the episode that a batched call failed on, by asking for each alone."""
    for lane in lanes:
        try:
            _choose(actor, [lane])
        except Exception:
            return lane.failure(error, f"choosing step {lane.steps}")
    return InputError(
        f"The policy takes one observation, but fails on a batch of {len(lanes)}: {explain(error)}"
    )


def _repeats(env: Env, episode: Episode) -> bool:
    """Whether the episode's seed and actions give its first steps again."""
    copy = spaces.copier(env.observation_space)

    def seen_at(step: int, observation: Any) -> bool:
        expected = trees.take(episode.observations, step)
        return all(trees.leaves(trees.apply(np.array_equal, expected, copy(observation))))

    try:
        if not seen_at(0, env.reset(seed=episode.seed)[0]):
            return False
        for step, action in enumerate(episode.actions[:_STEPS_REPLAYED].copy()):
            observation, reward, terminated, *_ = env.step(action)
            ends = episode.terminated and step + 1 == len(episode)
            # A wrapper's reward may well depend on earlier episodes, and is not the one that counts.
            pays_alike = episode.wrapped_rewards is not None or reward == episode.rewards[step]
            if not (seen_at(step + 1, observation) and pays_alike and bool(terminated) == ends):
                return False
    except Exception:  # It did not fail the first time.
        return False
    return True
