"""An env whose observations and actions are noisy, late or lost."""

from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rleval.envs import interface
from rleval.envs.calibration import MASK, Spreads
from rleval.envs.layers import Env, StepForStep
from rleval.envs.masks import MaskReader, allows
from rleval.spaces import Space
from rleval.spaces.trees import Array

_STREAMS = {"observation_noise": 0, "action_noise": 1, "sticky_actions": 2, "observation_dropout": 3}
"""Each draws from its own generator, so that its luck is the same at any level and beside any other."""
_APART = 0x70657274
"""Sets these generators apart from the env's, and from the policy's action noise."""


class Perturbed(StepForStep):
    """Rewards, infos and action masks are always those of the present step."""

    def __init__(self, env: Env, levels: Mapping[str, float], spreads: Spreads, *, obeys_masks: bool) -> None:
        super().__init__(env)
        self.spreads, self._faults = spreads, Faults(levels, spreads, env.observation_space, env.action_space)
        may_be_stale = "action_delay" in levels or "sticky_actions" in levels
        self._read_mask = MaskReader(env) if obeys_masks and may_be_stale else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._faults.start(seed)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._seen(observation, info), info

    def step(self, action: Any) -> Any:
        returned = self.env.step(self._faults.taken(action))
        interface.require_five_values(returned)
        observation, reward, terminated, truncated, info = returned
        return self._seen(observation, info), reward, terminated, truncated, info

    def _seen(self, observation: Any, info: Any) -> Any:
        mask = self._read_mask(lambda: observation, info or {}) if self._read_mask else None
        return self._faults.seen(observation, mask)


class Faults:
    """One agent's actions are delayed, may stick, and get noise. Its observations get noise, are delayed,
    and may be lost."""

    def __init__(
        self, levels: Mapping[str, float], spreads: Spreads, observation_space: Space, action_space: Space
    ) -> None:
        self._levels, self.spreads = levels, spreads
        self.observation_space, self.action_space = observation_space, action_space
        self._generators: dict[str, np.random.Generator] = {}

    def start(self, seed: int | None, *agent: int) -> None:
        """Each of several agents draws for itself, by its place among the env's."""
        if seed is not None or not self._generators:
            self._generators = {
                name: np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_APART, stream, *agent)))
                for name, stream in _STREAMS.items()
                if name in self._levels
            }
        self._actions, self._observations = self._queue("action_delay"), self._queue("observation_delay")
        self._last_action: Any = None
        self._last_seen: Any = None

    def _queue(self, delay: str) -> deque[Any]:
        """Its oldest entry is the one that is due. Until it is full, that is the episode's first."""
        return deque(maxlen=int(self._levels.get(delay, 0)) + 1)

    def _happens(self, name: str) -> bool:
        return name in self._levels and self._generators[name].random() < self._levels[name]

    def taken(self, chosen: Any) -> Any:
        self._actions.append(deepcopy(chosen))
        sticks = self._happens("sticky_actions") and self._last_action is not None
        due = self._last_action if sticks else self._actions[0]
        self._last_action = due if allows(self._mask, self.action_space, due) else self._actions[-1]
        return self._noisy(
            "action_noise", deepcopy(self._last_action), self.action_space, self.spreads.action
        )

    def seen(self, observation: Any, mask: Array | None) -> Any:
        self._mask = mask
        space, spread = self.observation_space, self.spreads.observation
        self._observations.append(self._noisy("observation_noise", deepcopy(observation), space, spread))
        if not self._happens("observation_dropout") or self._last_seen is None:
            self._last_seen = self._observations[0]
        seen = deepcopy(self._last_seen)
        return {**seen, MASK: observation[MASK]} if isinstance(seen, Mapping) and MASK in seen else seen

    def _noisy(self, name: str, value: Any, space: Any, spread: Any) -> Any:
        if spread is None:
            return value
        if isinstance(spread, dict):
            return {**value} | {key: self._noisy(name, value[key], space[key], spread[key]) for key in spread}
        if isinstance(spread, tuple):
            return tuple(self._noisy(name, *parts) for parts in zip(value, space, spread, strict=True))
        noise = self._levels[name] * spread * self._generators[name].standard_normal(space.shape)
        return _within(space, np.asarray(value), noise)


def _within(space: Space, value: Array, noise: Array) -> Array:
    """Noise takes no value beyond its bounds. One that already lies there goes no further."""
    assert isinstance(space, Box)
    noisy = np.clip(value + noise, np.minimum(space.low, value), np.maximum(space.high, value))
    return np.asarray(noisy if np.issubdtype(space.dtype, np.floating) else np.rint(noisy), space.dtype)
