"""An env's action mask, and the actions that it allows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary, MultiDiscrete

from rleval import spaces
from rleval.envs.layers import Env
from rleval.spaces import Space
from rleval.spaces.trees import Array


class MaskReader:
    """Finds an env's action mask, wherever the env keeps it."""

    def __init__(self, env: Env) -> None:
        self._env = env if env.has_wrapper_attr("action_masks") else None
        space = env.observation_space
        self._is_observed = isinstance(space, Dict) and "action_mask" in space.spaces
        self.looks_beyond_info = self._env is not None or self._is_observed

    def __call__(self, observe: Callable[[], Any], info: Mapping[Any, Any]) -> Array | None:
        mask = info.get("action_mask") if self._env is None else self._env.get_wrapper_attr("action_masks")
        if callable(mask):
            mask = mask()
        if mask is None and self._is_observed:
            mask = observe()["action_mask"]
        return None if mask is None else flat_mask(mask)


def flat_mask(mask: Any) -> Array:
    if isinstance(mask, tuple):
        return np.concatenate([np.ravel(part) for part in mask]).astype(bool)
    return np.array(mask, bool).ravel()


def stacked_masks(masks: list[Any]) -> Array | None:
    """Where only some steps have a mask, the others allow everything."""
    known = next((mask for mask in masks if mask is not None), None)
    return (
        None if known is None else np.array([np.ones_like(known) if mask is None else mask for mask in masks])
    )


def allows(mask: Array | None, space: Space, action: Any) -> bool:
    if (parts := _by_part(mask, space)) is None:
        return True
    return all(part in allowed for part, allowed in zip(np.ravel(action), parts, strict=True))


def random_action(mask: Array | None, space: Space) -> Any:
    """One that is allowed, drawn with the space's own generator."""
    action = space.sample()
    if (parts := _by_part(mask, space)) is None:
        return action
    drawn = np.array([space.np_random.choice(allowed) for allowed in parts], space.dtype)
    return drawn.reshape(np.shape(action))[()]


def _by_part(mask: Array | None, space: Space) -> list[Array] | None:
    """The values that each part of an action may take. None if there is no mask for this space."""
    if mask is None or not isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        return None
    sizes, starts = spaces.choices(space)
    if len(mask) != sizes.sum():
        return None
    flags = np.split(mask, sizes.cumsum()[:-1])
    return [np.flatnonzero(each) + start for each, start in zip(flags, starts, strict=True)]
