"""From what a model returns to a distribution over the env's actions. Nothing is guessed."""

import math
from typing import Any, assert_never

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from rleval import spaces
from rleval.config.fields import Output
from rleval.errors import InputError, brief
from rleval.policies.distributions import Categorical, Certain, Distribution, Gaussian, Uniform
from rleval.spaces import Space
from rleval.spaces.trees import Array

_SUM_TOLERANCE = 2e-3


def as_array(value: Any) -> Array:
    return np.asarray(value.detach().cpu().numpy() if hasattr(value, "detach") else value)


def _all(flags: Array | np.bool) -> bool:
    """On a small batch this takes a third of the time of `flags.all()`."""
    return bool(np.count_nonzero(flags) == flags.size)


class ActionReader:
    """Reads one kind of output for one action space."""

    def __init__(self, output: Output, space: Space, temperature: float) -> None:
        if not isinstance(space, spaces.ARRAY_SPACES):
            raise InputError(f"Actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {space}.")
        self.output, self.space, self.temperature = output, space, temperature
        self.shape, self.dtype = tuple(space.shape or ()), np.dtype(space.dtype)
        if isinstance(space, Box):
            if output != "actions" and ("gaussian" not in output or self.dtype.kind != "f"):
                raise InputError(f"A policy that returns {output} cannot act in {space}.")
            if output == "squashed_gaussian" and not space.is_bounded():
                raise InputError(f"A squashed Gaussian needs bounds, but the action space is {space}.")
        elif "gaussian" in output:
            raise InputError(f"A policy that returns {output} cannot act in {space}.")
        else:
            self.sizes, self.starts = spaces.choices(space)
            self._values, self._is_binary = int(self.sizes.sum()), isinstance(space, MultiBinary)

    def read(self, returned: Any, rows: int, masks: Array | None) -> Categorical | Gaussian | Certain:
        match self.output:
            case "probs" | "logits" | "q_values":
                scores = self._scores(returned, rows)
                tempered = scores if self.temperature == 1 else scores / self.temperature
                return self._categorical(tempered, masks)
            case "gaussian" | "squashed_gaussian":
                return self._gaussian(returned, rows)
            case "actions":
                return self._certain(returned, rows, masks)
            case _:
                assert_never(self.output)

    def uniform(self, rows: int, masks: Array | None) -> Distribution:
        """Every allowed action alike."""
        if not isinstance(self.space, Box):
            return self._categorical(self._padded(np.zeros((rows, self._values)), -np.inf), masks)
        if not self.space.is_bounded() or self.dtype.kind != "f" or (self.space.low == self.space.high).any():
            raise InputError(f"epsilon needs a Box of floats between finite bounds, not {self.space}.")
        return Uniform(self.space.low, self.space.high)

    def _numbers(self, returned: Any, rows: int, width: int, what: str) -> Array:
        try:
            values = as_array(returned).astype(float)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"the policy returned {brief(returned)}, not an array of {what}") from None
        if values.shape[:1] != (rows,) or values.size != rows * width:
            needed = (rows, *self.shape) if what == "actions" else (rows, int(width))
            raise InputError(
                f"for a batch of {rows} observations the policy returned {what} of shape {values.shape}, "
                f"but {self.space} needs {needed}. If they are not {what}, say what they are in `output`"
            )
        if not _all(np.isfinite(values)) and not (what in ("logits", "q_values") and _all(values < np.inf)):
            raise InputError(f"the policy's {what} hold NaN or infinity")
        return values.reshape(rows, width)

    def _padded(self, flat: Array, filler: Any) -> Array:
        """The values of all parts in one row, rearranged to a row for each part."""
        if len(self.sizes) == 1:
            return flat[:, None, :]
        exists = np.arange(self.sizes.max()) < self.sizes[:, None]
        padded = np.full((len(flat), *exists.shape), filler, flat.dtype)
        padded[:, exists] = flat
        return padded

    def _scores(self, returned: Any, rows: int) -> Array:
        is_probs = self.output == "probs"
        if self._is_binary:
            ones = self._numbers(returned, rows, len(self.sizes), self.output)
            values = np.stack([1 - ones if is_probs else np.zeros_like(ones), ones], axis=2)
        else:
            flat = self._numbers(returned, rows, self._values, self.output)
            values = self._padded(flat, 0.0 if is_probs else -np.inf)
        if not is_probs:
            return values
        wrong = (values < 0).any(axis=2) | (np.abs(values.sum(axis=2) - 1) > _SUM_TOLERANCE)
        if wrong.any():
            raise InputError(
                f"the policy's probs {brief(values[wrong][0].tolist())} are negative or do not sum to 1. "
                "If they are logits or Q-values, say so in `output`"
            )
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(values))

    def _allowed(self, masks: Array) -> Array:
        flat = masks.reshape(len(masks), -1)
        if flat.shape[1] != self._values:
            raise InputError(
                f"the action mask has {flat.shape[1]} entries, but {self.space} needs {self._values}"
            )
        allowed = self._padded(flat, False)
        if not allowed.any(axis=2).all():
            raise InputError("the action mask is all zero, so it allows no action")
        return allowed

    def _categorical(self, scores: Array, masks: Array | None) -> Categorical:
        if masks is not None:
            scores = np.where(self._allowed(masks), scores, -np.inf)
        if not _all(possible := scores > -np.inf) and not _all(possible.any(axis=2)):
            raise InputError("the policy gives no probability to any allowed action")
        return Categorical(scores, self.starts, self.shape, self.dtype)

    def _gaussian(self, returned: Any, rows: int) -> Gaussian:
        assert isinstance(self.space, Box)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise InputError("a Gaussian policy must return a pair: means and standard deviations")
        width, std = self.space.low.size, as_array(returned[1])
        if std.shape == (width,):  # The actions may be a matrix.
            std = std.reshape(self.shape)
        if std.shape in ((), (1,), self.shape, (1, *self.shape)):
            std = np.full((rows, *self.shape), std)
        mean = self._numbers(returned[0], rows, width, "means").reshape(rows, *self.shape)
        std = self._numbers(std, rows, width, "standard deviations").reshape(mean.shape)
        if not _all(std > 0):
            raise InputError(f"the policy returned the standard deviation {std.min():g}. Is it a logarithm?")
        return Gaussian(mean, std, self.space.low, self.space.high, self.output == "squashed_gaussian")

    def _certain(self, returned: Any, rows: int, masks: Array | None) -> Certain:
        values = self._numbers(returned, rows, math.prod(self.shape), "actions")
        if isinstance(self.space, Box):
            values = values.reshape(rows, *self.shape).clip(self.space.low, self.space.high)
            return Certain((values if self.dtype.kind == "f" else values.round()).astype(self.dtype))
        indices = values - self.starts
        wrong = ((indices % 1 != 0) | (indices < 0) | (indices >= self.sizes)).any(axis=1)
        if wrong.any():
            raise InputError(f"the policy chose {values[wrong][0].squeeze()}, which is not in {self.space}")
        if (
            masks is not None
            and not np.take_along_axis(self._allowed(masks), indices.astype(int)[..., None], 2).all()
        ):
            raise InputError("the policy chose a masked action. To allow that, set `env.action_masks: false`")
        return Certain(values.reshape(rows, *self.shape).astype(self.dtype))
