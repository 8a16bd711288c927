"""Playing ordinary envs side by side, one policy call per step. A finished env takes the next episode."""

from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box

from rleval import spaces
from rleval.datasets.episode import Episode
from rleval.envs.layers import Env
from rleval.envs.masks import MaskReader, stacked_masks
from rleval.errors import RlevalError
from rleval.policies.distributions import Distribution
from rleval.policies.policy import Actor
from rleval.rollout.checks.findings import Finding
from rleval.rollout.checks.policy_checks import CheckedActor, Timer
from rleval.rollout.failures import IF_SHARED, failure, policy_failure, timing
from rleval.rollout.job import Job
from rleval.rollout.recording import Recorder
from rleval.rollout.seeds import NO_NOISE, Noise, noise_width
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree
from rleval.workers.watchdog import Watchdog


class _Slot:
    """One env, and the episode that it is playing."""

    def __init__(self, place: int, recorder: Recorder, read_mask: MaskReader | None) -> None:
        self.place, self.recorder, self.read_mask = place, recorder, read_mask
        self.index = self.seed = 0
        self.scenario: str | None = None
        self.state: Tree | None = None
        self.logp: list[float] = []
        self.point_mass: list[bool] = []
        self.masks: dict[int, Array] = {}
        """By step."""

    @property
    def steps(self) -> int:
        return self.recorder.running.length

    def failure(self, error: Exception, when: str, hint: str = "") -> RlevalError:
        when = f"scenario {self.scenario!r}, {when}" if self.scenario else when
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
        self._slots = [
            _Slot(
                place,
                Recorder(env, job.hooks, cap=cap, codec=self._codec),
                MaskReader(env) if reads_masks else None,
            )
            for place, env in enumerate(envs)
        ]
        self._masks_outside_infos = any(
            slot.read_mask and slot.read_mask.looks_beyond_info for slot in self._slots
        )
        self._met_a_mask = False
        self._starts: set[bytes] = set()

    @property
    def start(self) -> bytes | None:
        """The first observation, where all episodes so far had the same."""
        return next(iter(self._starts)) if len(self._starts) == 1 else None

    def findings(self, timer: Timer) -> list[Finding]:
        return self._actor.findings(timer) if isinstance(self._actor, CheckedActor) else []

    def play(self, waiting: Iterator[tuple[int, int]]) -> Iterator[tuple[int, Episode]]:
        """From the number and seed of each episode: its number and the episode, in the order of ending."""
        slots, budget, steps = self._slots, self._job.step_budget, 0
        for slot in slots:
            self._start(slot, *next(waiting))
        places = np.arange(len(slots))
        while slots:
            state = None if slots[0].state is None else trees.stack([slot.state for slot in slots])
            ended: list[_Slot] = []
            while not ended:
                actions, state = self._choose(slots, places, state)
                ended = self._step(slots, actions)
                steps += len(slots)
            if state is not None:
                for row, slot in enumerate(slots):
                    slot.state = trees.take(state, row)
            for slot in ended:
                yield slot.index, self._finish(slot)
                if not (budget and steps >= budget) and (following := next(waiting, None)):
                    self._start(slot, *following)
            if any(slot.recorder.ended for slot in ended):
                slots = [slot for slot in slots if not slot.recorder.ended]
                places = np.array([slot.place for slot in slots])

    def _start(self, slot: _Slot, index: int, seed: int) -> None:
        slot.index, slot.seed, slot.logp, slot.point_mass, slot.masks = index, seed, [], [], {}
        scenario = self._job.scenarios[index] if self._job.scenarios else None
        slot.scenario, options = (scenario.name, scenario.options) if scenario else (None, None)
        if self._is_random:
            self._noise.start(slot.place, self._job.noise_of(index))
        with timing(self._watchdog, index, seed, 0):
            try:
                slot.state = self._actor.initial_state()
                # The first episode's observations show whether the env obeys its seed.
                is_kept = "observations" in self._job.keep or index == self._job.episodes.start
                slot.recorder.reset(index, seed, options, keep_observations=is_kept)
                self._look_for_mask(slot)
            except Exception as error:
                raise slot.failure(error, "the reset") from error
        if len(self._starts) < 2:
            self._starts.add(slot.recorder.seen)

    def _choose(self, slots: list[_Slot], places: Array, state: Tree | None) -> tuple[Array, Tree | None]:
        batch = self._codec.decode(bytearray().join([slot.recorder.seen for slot in slots]))
        if (row := spaces.first_with_nan(batch)) is not None:
            raise slots[row].failure_after_step(RlevalError(spaces.HOLDS_NAN))
        masks = stacked_masks([slot.masks.get(slot.steps) for slot in slots]) if self._met_a_mask else None
        with timing(self._watchdog, slots[0].index, slots[0].seed, slots[0].steps):
            try:
                choices, next_state = self._actor(batch, state, masks)
            except Exception as error:
                batch = self._codec.decode(bytearray().join([slot.recorder.seen for slot in slots]))
                episodes = [(slot.index, slot.seed, slot.steps) for slot in slots]
                raise policy_failure(self._actor, (batch, state, masks), episodes, error) from error
        return self._draw(choices, slots, places), next_state

    def _draw(self, choices: Distribution, slots: list[_Slot], places: Array) -> Array:
        if not self._is_random:
            return choices.sample(NO_NOISE).copy()
        actions = choices.sample(self._noise.next(places))
        logp, point_mass = choices.likelihood(actions)
        for slot, value in zip(slots, logp.tolist(), strict=True):
            slot.logp.append(value)
        if self._is_continuous:
            for slot, flag in zip(slots, point_mass.tolist(), strict=True):
                slot.point_mass.append(flag)
        return actions.copy()

    def _step(self, slots: list[_Slot], actions: Array) -> list[_Slot]:
        """Step every slot, and return those whose episodes have ended."""
        if self._watchdog is None:
            return self._step_untimed(slots, actions)
        ended = []
        for row, slot in enumerate(slots):
            with self._watchdog.timing(slot.index, slot.seed, slot.steps):
                ended += self._step_untimed([slot], actions[row : row + 1])
        return ended

    def _step_untimed(self, slots: list[_Slot], actions: Array) -> list[_Slot]:
        ended, masks_outside_infos = [], self._masks_outside_infos
        for slot, action in zip(slots, actions.flat if actions.ndim == 1 else actions, strict=False):
            recorder = slot.recorder
            step = recorder.running.length
            try:
                recorder.step(action)
                if recorder.ended:
                    ended.append(slot)
                elif masks_outside_infos or "action_mask" in recorder.info:
                    self._look_for_mask(slot)
            except Exception as error:
                may_be_shared = len(self._slots) > 1 and not isinstance(error, RlevalError)
                raise slot.failure(error, f"step {step}", IF_SHARED * may_be_shared) from error
        return ended

    def _look_for_mask(self, slot: _Slot) -> None:
        recorder = slot.recorder
        if (
            slot.read_mask
            and (mask := slot.read_mask(lambda: recorder.observation, recorder.info)) is not None
        ):
            slot.masks[slot.steps], self._met_a_mask = mask, True

    def _finish(self, slot: _Slot) -> Episode:
        steps = slot.steps
        with timing(self._watchdog, slot.index, slot.seed, steps - 1):
            try:
                return slot.recorder.finish(
                    scenario=slot.scenario,
                    noise=self._job.noise_of(slot.index) if self._is_random else None,
                    action_logp=np.array(slot.logp) if self._is_random else np.zeros(steps),
                    point_mass=np.array(slot.point_mass or [True] * steps) if self._is_continuous else None,
                    action_masks=stacked_masks(list(map(slot.masks.get, range(steps))))
                    if slot.masks
                    else None,
                )
            except Exception as error:
                raise slot.failure_after_step(error) from error
