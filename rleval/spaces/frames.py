"""Stacks of the latest observations, laid out as Stable-Baselines3's VecFrameStack does."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from rleval.errors import InputError
from rleval.spaces.trees import Array, Tree


class Frames:
    """Frames are joined on the last axis, or on the channels of an image. The newest comes last."""

    def __init__(self, frame: Any, count: int) -> None:
        self._parts: dict[str, Frames] | None = None
        self.space: Any
        if isinstance(frame, Dict):
            self._parts = {key: Frames(part, count) for key, part in frame.items()}
            self.space = Dict([(key, part.space) for key, part in self._parts.items()])
            return
        if not isinstance(frame, Box) or not frame.shape:
            raise InputError(f"Frames can be stacked only in a Box or a Dict of them, not in {frame}.")
        is_image = frame.dtype == np.uint8 and len(frame.shape) == 3
        is_image = is_image and bool((frame.low == 0).all() and (frame.high == 255).all())
        # Counted from the end, since there may be a batch axis.
        self._axis = -3 if is_image and np.argmin(frame.shape) == 0 else -1
        self._older = (..., slice(frame.shape[self._axis], None), *[slice(None)] * (-1 - self._axis))
        low, high = (np.concatenate([end] * count, self._axis) for end in (frame.low, frame.high))
        self.space = Box(low, high, dtype=frame.dtype.type)

    def empty(self) -> Tree:
        if self._parts is not None:
            return {key: part.empty() for key, part in self._parts.items()}
        return np.zeros(self.space.shape, self.space.dtype)

    def pushed(self, stack: Tree, frame: Tree) -> Tree:
        """A new stack, without the oldest frame."""
        if self._parts is not None:
            return {key: part.pushed(stack[key], frame[key]) for key, part in self._parts.items()}
        newest: Array = np.asarray(frame, self.space.dtype)
        return np.concatenate([stack[self._older], newest], self._axis)
