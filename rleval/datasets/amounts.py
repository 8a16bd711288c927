"""Amounts of data, in episodes or in timesteps."""

from collections.abc import Sequence

import numpy as np

from rleval.config.fields import Unit
from rleval.runtime import notices
from rleval.spaces.trees import Array


def draw(amounts: Sequence[int] | Array, duration: int | None, unit: Unit, seed: int) -> Array:
    """The indices of episodes, drawn without replacement until their amounts reach the duration."""
    if duration is None:
        return np.arange(len(amounts))
    order = np.random.default_rng(seed).permutation(len(amounts))
    reached = np.cumsum(np.asarray(amounts)[order])
    if reached[-1] < duration:
        notices.warn(
            f"`duration` asks for {duration} {unit}, but the dataset has {reached[-1]}. All were used."
        )
    return np.sort(order[: np.searchsorted(reached, min(duration, int(reached[-1]))) + 1])
