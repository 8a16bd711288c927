"""Playing ordinary envs side by side, one policy call per step. A finished env takes the next episode."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rleval import spaces
from rleval.datasets.episode import Episode
from rleval.envs.layers import Env
from rleval.envs.making import MaskReader
from rleval.errors import RlevalError
from rleval.policies.distributions import Distribution
from rleval.policies.policy import Actor
from rleval.rollout.failures import IF_SHARED, blame_policy, charging, failure
from rleval.rollout.job import Job
from rleval.rollout.recording import Recorder
from rleval.rollout.seeds import NO_NOISE, Noise, noise_width
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree
from rleval.workers.watchdog import Watchdog


class _Lane:
    """One env, and the episode that it is playing."""

    def __init__(self, place: int, recorder: Recorder, read_mask: MaskReader | None) -> None:
        self.place, self.recorder, self.read_mask = place, recorder, read_mask
        self.index = self.seed = 0
        self.state: Tree | None = None
        self.logp: list[float] = []
        self.point_mass: list[bool] = []
        self.masks: dict[int, Array] = {}
        """By step."""

    @property
    def steps(self) -> int:
        return self.recorder.running.length

    def failure(self, error: Exception, when: str, hint: str = "") -> RlevalError:
        return failure(self.index, self.seed, when, error, hint)

    def failure_after_step(self, error: Exception) -> RlevalError:
        return self.failure(error, f"step {self.steps - 1}" if self.steps else "the reset")


class LockStep:
    def __init__(
        self, job: Job, actor: Actor, envs: list[Env], cap: int | None, watchdog: Watchdog | None
    ) -> None:
        self._job, self._actor, self._watchdog = job, actor, watchdog
        self._codec = spaces.Codec(envs[0].observation_space)
        self._is_continuous = isinstance(envs[0].action_space, Box)
        reads_masks = job.make_env.obeys_masks and not self._is_continuous
        self._is_random = job.mode == "sample" or job.epsilon > 0
        self._noise = Noise(len(envs), noise_width(envs[0].action_space))
        self._lanes = [
            _Lane(
                place,
                Recorder(env, job.hooks, cap=cap, codec=self._codec),
                MaskReader(env) if reads_masks else None,
            )
            for place, env in enumerate(envs)
        ]
        self._masks_outside_infos = any(
            lane.read_mask and lane.read_mask.looks_beyond_info for lane in self._lanes
        )
        self._met_a_mask = False
        self._starts: set[bytes] = set()

    @property
    def start(self) -> bytes | None:
        """The first observation, where all episodes so far had the same."""
        return next(iter(self._starts)) if len(self._starts) == 1 else None

    def play(self, waiting: Iterator[tuple[int, int]]) -> Iterator[tuple[int, Episode]]:
        """From the number and seed of each episode: its number and the episode, in the order of ending."""
        lanes, budget, steps = self._lanes, self._job.step_budget, 0
        for lane in lanes:
            self._start(lane, *next(waiting))
        while lanes:
            places = np.array([lane.place for lane in lanes])
            state = None if lanes[0].state is None else trees.stack([lane.state for lane in lanes])
            ended: list[_Lane] = []
            while not ended:
                actions, state = self._choose(lanes, places, state)
                ended = self._step(lanes, actions)
                steps += len(lanes)
            if state is not None:
                for row, lane in enumerate(lanes):
                    lane.state = trees.take(state, row)
            for lane in ended:
                yield lane.index, self._finish(lane)
                if not (budget and steps >= budget) and (following := next(waiting, None)):
                    self._start(lane, *following)
            lanes = [lane for lane in lanes if not lane.recorder.ended]

    def _start(self, lane: _Lane, index: int, seed: int) -> None:
        lane.index, lane.seed, lane.logp, lane.point_mass, lane.masks = index, seed, [], [], {}
        if self._is_random:
            self._noise.start(lane.place, self._job.noise_of(index))
        with charging(self._watchdog, index, seed, 0):
            try:
                lane.state = self._actor.initial_state()
                # The first episode's observations show whether the env obeys its seed.
                is_kept = "observations" in self._job.keep or index == self._job.episodes.start
                lane.recorder.reset(index, seed, keep_observations=is_kept)
                self._look_for_mask(lane)
            except Exception as error:
                raise lane.failure(error, "the reset") from error
        if len(self._starts) < 2:
            self._starts.add(lane.recorder.seen)

    def _choose(self, lanes: list[_Lane], places: Array, state: Tree | None) -> tuple[Array, Tree | None]:
        batch = self._codec.decode(bytearray().join([lane.recorder.seen for lane in lanes]))
        if (row := spaces.first_with_nan(batch)) is not None:
            raise lanes[row].failure_after_step(RlevalError(spaces.HOLDS_NAN))
        masks = _stacked([lane.masks.get(lane.steps) for lane in lanes]) if self._met_a_mask else None
        with charging(self._watchdog, lanes[0].index, lanes[0].seed, lanes[0].steps):
            try:
                choices, next_state = self._actor(batch, state, masks)
            except Exception as error:
                batch = self._codec.decode(bytearray().join([lane.recorder.seen for lane in lanes]))
                episodes = [(lane.index, lane.seed, lane.steps) for lane in lanes]
                raise blame_policy(self._actor, (batch, state, masks), episodes, error) from error
        return self._draw(choices, lanes, places), next_state

    def _draw(self, choices: Distribution, lanes: list[_Lane], places: Array) -> Array:
        if not self._is_random:
            return choices.sample(NO_NOISE).copy()
        actions = choices.sample(self._noise.next(places))
        logp, point_mass = choices.likelihood(actions)
        for lane, value in zip(lanes, logp.tolist(), strict=True):
            lane.logp.append(value)
        if self._is_continuous:
            for lane, flag in zip(lanes, point_mass.tolist(), strict=True):
                lane.point_mass.append(flag)
        return actions.copy()

    def _step(self, lanes: list[_Lane], actions: Array) -> list[_Lane]:
        """Step every lane, and return those whose episodes have ended."""
        if self._watchdog is None:
            return self._step_untimed(lanes, actions)
        ended = []
        for row, lane in enumerate(lanes):
            with self._watchdog.charging(lane.index, lane.seed, lane.steps):
                ended += self._step_untimed([lane], actions[row : row + 1])
        return ended

    def _step_untimed(self, lanes: list[_Lane], actions: Array) -> list[_Lane]:
        ended, masks_outside_infos = [], self._masks_outside_infos
        for lane, action in zip(lanes, actions.flat if actions.ndim == 1 else actions, strict=False):
            recorder = lane.recorder
            step = recorder.running.length
            try:
                recorder.step(action)
                if recorder.ended:
                    ended.append(lane)
                elif masks_outside_infos or "action_mask" in recorder.info:
                    self._look_for_mask(lane)
            except Exception as error:
                may_be_shared = len(self._lanes) > 1 and not isinstance(error, RlevalError)
                raise lane.failure(error, f"step {step}", IF_SHARED * may_be_shared) from error
        return ended

    def _look_for_mask(self, lane: _Lane) -> None:
        recorder = lane.recorder
        if (
            lane.read_mask
            and (mask := lane.read_mask(lambda: recorder.observation, recorder.info)) is not None
        ):
            lane.masks[lane.steps], self._met_a_mask = mask, True

    def _finish(self, lane: _Lane) -> Episode:
        steps = lane.steps
        with charging(self._watchdog, lane.index, lane.seed, steps - 1):
            try:
                return lane.recorder.finish(
                    noise=self._job.noise_of(lane.index) if self._is_random else None,
                    action_logp=np.array(lane.logp) if self._is_random else np.zeros(steps),
                    point_mass=np.array(lane.point_mass or [True] * steps) if self._is_continuous else None,
                    action_masks=_stacked(list(map(lane.masks.get, range(steps)))) if lane.masks else None,
                )
            except Exception as error:
                raise lane.failure_after_step(error) from error


def _stacked(masks: list[Any]) -> Array | None:
    """Where only some steps have a mask, the others allow everything."""
    known = next((mask for mask in masks if mask is not None), None)
    return (
        None if known is None else np.array([np.ones_like(known) if mask is None else mask for mask in masks])
    )
