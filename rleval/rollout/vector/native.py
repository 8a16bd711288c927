"""Playing on an env's own vector implementation.

A round resets a new vector env with one seed, and each sub-env plays exactly one episode. Taking whichever
episodes end first would favour short ones, and where a later episode starts would depend on the policy.
"""

import copy
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, takewhile
from typing import Any, NoReturn

import numpy as np
from gymnasium.spaces import Box

from rleval import spaces
from rleval.datasets.episode import Episode, Info, LeftOut
from rleval.envs.making import DEFAULT_CAP, EnvFacts, VectorEnv
from rleval.errors import InputError, RlevalError
from rleval.policies.policy import Actor
from rleval.rollout.failures import failure, policy_failure, timing
from rleval.rollout.hooks import Hooks, RunningEpisode
from rleval.rollout.job import Job
from rleval.rollout.recording import copy_info, not_finite
from rleval.rollout.seeds import NO_NOISE, noise_generator, noise_width
from rleval.rollout.vector.autoreset import Outcome, Vector
from rleval.rollout.vector.buffer import BatchBuffer
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree
from rleval.workers.watchdog import Watchdog

_STEPS_REPLAYED = 10
_TOO_MANY_FOR_CHANCE = 8


class Round:
    """Episodes `first`, `first + 1`, ..., one on each sub-env."""

    def __init__(
        self, job: Job, actor: Actor, env: VectorEnv, facts: EnvFacts, first: int, seed: int
    ) -> None:
        self._job, self._first, self._seed, self._space = job, first, seed, facts.action_space
        self._vector = Vector(env, job.make_env.obeys_masks)
        self._actor = actor
        self._limit, self._count = min(facts.time_limit or DEFAULT_CAP, job.cap or sys.maxsize), env.num_envs
        self._is_random = job.mode == "sample" or job.epsilon > 0
        self._noise = noise_generator(job.seed, first)
        self._keeps_observations = "observations" in job.keep or job.hooks.watch_episodes
        self._buffers: defaultdict[str, BatchBuffer] = defaultdict(partial(BatchBuffer, self._count))
        """By the field of an episode. Those of masks and infos start at the first step that has any."""
        self._terminated, self._truncated = np.zeros(self._count, bool), np.zeros(self._count, bool)
        self._first_steps: list[tuple[Array, Array, Outcome]] = []

    def play(self, watchdog: Watchdog | None) -> Iterator[Episode]:
        rows = np.arange(self._count)
        with timing(watchdog, self._first, self._seed, 0):
            try:
                self._start, reset_infos = self._vector.reset(self._seed)
                state = self._actor.initial_states(self._count)
            except Exception as error:
                raise self._failure(None, "the reset", error) from error
        observations, step = self._start, 0
        self._keep_observations(rows, observations, "the reset")
        actions: Array = np.zeros((self._count, *(self._space.shape or ())), self._space.dtype)
        while rows.size:
            with timing(watchdog, self._first, self._seed, step):
                chosen, state = self._choose(rows, observations, state, step)
                self._allow_idle(actions)
                actions[rows] = chosen["actions"]
                outcome = self._step(rows, actions, chosen, step)
            observations, step = outcome.observations, step + 1
            truncated = outcome.truncated | (step == self._limit)
            if np.count_nonzero(ended := outcome.terminated | truncated):
                self._terminated[rows], self._truncated[rows] = outcome.terminated, truncated
                going = np.flatnonzero(~ended)
                rows, observations = rows[going], trees.take(observations, going)
                state = None if state is None else trees.take(state, going)
        for row in range(self._count):
            episode = self._episode(row, reset_infos[row] if reset_infos else {})
            if self._job.hooks.watch_episodes:
                with timing(watchdog, self._first + row, self._seed, len(episode) - 1):
                    _call_hooks(episode, self._first + row, self._seed, self._job.hooks)
            yield episode

    @property
    def start(self) -> bytes | None:
        """The first observation, where all the episodes have the same."""
        rows = trees.flatten(self._start)
        return rows[0].tobytes() if (rows == rows[0]).all() else None

    @property
    def varies(self) -> bool:
        """Whether the sub-envs differed from each other before their actions did."""
        _, actions, outcome = self._first_steps[0]
        alike = (actions == actions[0]).reshape(self._count, -1).all(axis=1)
        firsts = trees.flatten((outcome.observations, outcome.rewards))[alike]
        return self.start is None or bool((firsts != firsts[0]).any())

    def repeats(self, on: VectorEnv | None = None, *, reseeded: bool = False) -> bool:
        """Whether the seed and the actions give the round's first steps again, here or on another env."""
        vector = self._vector if on is None else Vector(on, self._job.make_env.obeys_masks)
        try:
            return trees.equal(vector.reset(self._seed ^ reseeded)[0], self._start) and all(
                trees.equal(vector.step(actions, rows)[:3], outcome[:3])
                for rows, actions, outcome in self._first_steps
            )
        except Exception:  # It did not fail the first time.
            return False

    def shares_rng(self) -> bool:
        """Whether the seed matters, and yet gives all the sub-envs the same episode."""
        if self._count < _TOO_MANY_FOR_CHANCE:
            return False
        try:
            one, other = (self._common_first_steps(seed) for seed in (self._seed, self._seed ^ 1))
        except Exception:  # The first episode's actions need not be allowed under another seed.
            return False
        return not all(map(trees.equal, one, other))

    def _common_first_steps(self, seed: int) -> list[Tree]:
        """What every sub-env gives for the first episode's actions, up to where any two differ."""
        rows = np.arange(self._count)
        steps = (
            self._vector.step(actions[np.zeros_like(rows)], rows)[:3]
            for playing, actions, _ in self._first_steps
            if playing[0] == 0
        )
        given = chain([self._vector.reset(seed)[0]], steps)
        return list(
            takewhile(lambda tree: all((leaf == leaf[0]).all() for leaf in trees.leaves(tree)), given)
        )

    def _failure(self, row: int | None, when: str, error: Exception) -> RlevalError:
        if row is None:
            when = f"and the {self._count - 1} beside it in a vector env, {when}"
        return failure(self._first + (row or 0), self._seed, when, error)

    def _choose(
        self, rows: Array, observations: Tree, state: Tree | None, step: int
    ) -> tuple[dict[str, Array], Tree | None]:
        masks = None if self._vector.masks is None else self._vector.masks[rows]
        if masks is not None or "action_masks" in self._buffers:
            width = spaces.choices(self._space)[0].sum()  # type: ignore[arg-type]
            kept = np.ones((len(rows), width), bool) if masks is None else masks.copy()
            self._buffers["action_masks"].append(rows, kept)
        try:
            choices, next_state = self._actor(trees.apply(np.copy, observations), state, masks)
        except Exception as error:
            episodes = ((self._first + row, self._seed, step) for row in rows.tolist())
            raise policy_failure(self._actor, (observations, state, masks), episodes, error) from error
        if not self._is_random:
            return {"actions": choices.sample(NO_NOISE).copy()}, next_state
        actions = choices.sample(self._noise.random((self._count, noise_width(self._space)))[rows])
        logp, point_mass = choices.likelihood(actions)
        chosen = {"actions": actions.copy(), "action_logp": logp}
        return chosen | {"point_mass": point_mass} if isinstance(self._space, Box) else chosen, next_state

    def _allow_idle(self, actions: Array) -> None:
        """A sub-env whose episode is over repeats its last action, or takes the first that a mask allows."""
        if self._vector.masks is not None:
            sizes, starts = spaces.choices(self._space)  # type: ignore[arg-type]
            parts = np.split(self._vector.masks, np.cumsum(sizes)[:-1], axis=1)
            allowed = np.column_stack([part.argmax(axis=1) for part in parts]) + starts
            actions[...] = allowed.reshape(actions.shape)

    def _step(self, rows: Array, actions: Array, chosen: dict[str, Array], step: int) -> Outcome:
        try:
            outcome = self._vector.step(actions, rows)
        except Exception as error:
            raise self._failure(None, f"step {step}", error) from error
        if not (is_finite := np.isfinite(outcome.rewards)).all():
            place = is_finite.argmin()
            raise self._failure(rows[place], f"step {step}", RlevalError(not_finite(outcome.rewards[place])))
        self._keep_observations(rows, outcome.observations, f"step {step}")
        for name, batch in (*chosen.items(), ("rewards", outcome.rewards)):
            self._buffers[name].append(rows, batch)
        if outcome.infos is not None or "infos" in self._buffers:
            self._buffers["infos"].append(
                rows, np.fromiter(outcome.infos or ({} for _ in rows), object, len(rows))
            )
        if step < _STEPS_REPLAYED and self._first == self._job.episodes.start:
            self._first_steps.append((rows, actions.copy(), outcome))
        return outcome

    def _keep_observations(self, rows: Array, observations: Tree, when: str) -> None:
        if (place := spaces.first_with_nan(observations)) is not None:
            raise self._failure(rows[place], when, RlevalError(spaces.HOLDS_NAN))
        if self._keeps_observations:
            self._buffers["observations"].append(rows, observations)

    def _episode(self, row: int, reset_info: Info) -> Episode:
        fields: dict[str, Any] = {name: buffer.take(row) for name, buffer in self._buffers.items()}
        steps = len(fields["rewards"])
        if not self._is_random:
            fields["action_logp"] = np.zeros(steps)
            fields["point_mass"] = np.ones(steps, bool) if isinstance(self._space, Box) else None
        if (masks := fields.get("action_masks")) is not None:
            fields["action_masks"] = np.pad(masks, ((steps - len(masks), 0), (0, 0)), constant_values=True)
        if (later := fields.pop("infos", None)) is not None:
            fields["infos"] = [*({} for _ in range(steps - len(later))), *later]
        if not self._keeps_observations:
            fields["observations"] = LeftOut("observations")
        return Episode(
            terminated=self._terminated[row],
            truncated=self._truncated[row],
            reset_info=reset_info,
            seed=self._seed,
            **fields,
        )


class _NoEnv:
    def __getattr__(self, name: str) -> NoReturn:
        raise InputError("with `env.vectorized: native` an episode has no env of its own to be `episode.env`")


def _call_hooks(episode: Episode, index: int, seed: int, hooks: Hooks) -> None:
    """Take the hooks through an episode that is already over."""
    no_env: Any = _NoEnv()
    running = RunningEpisode(no_env, index, seed, None, {})

    def call(methods: list[Any], steps: int) -> None:
        if not methods:
            return
        running.length = steps
        running.observation = trees.apply(lambda rows: np.array(rows[steps]), episode.observations)
        running.info = copy_info(episode.infos[steps - 1] if steps else episode.reset_info)
        if steps:
            running.action, running.reward = (
                copy.copy(episode.actions[steps - 1]),
                float(episode.rewards[steps - 1]),
            )
        if steps == len(episode):
            running.terminated, running.truncated = episode.terminated, episode.truncated
        for method in methods:
            method(running)

    try:
        call(hooks.start, 0)
        for steps in range(1, len(episode) + 1) if hooks.step else ():
            call(hooks.step, steps)
        call(hooks.end, len(episode))
        episode.metrics = running.reported()
    except Exception as error:
        raise failure(
            index, seed, f"step {running.length - 1}" if running.length else "the reset", error
        ) from error
