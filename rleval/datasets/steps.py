"""Where each episode lies in an array that has a row per step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rleval.spaces.trees import Array


@dataclass(frozen=True, eq=False)
class Steps:
    """One episode after another."""

    lengths: Array

    @cached_property
    def starts(self) -> Array:
        """Each episode's first step."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @property
    def lasts(self) -> Array:
        return np.asarray(self.starts + self.lengths - 1)

    @cached_property
    def episode(self) -> Array:
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)

    @cached_property
    def time(self) -> Array:
        starts = np.repeat(self.starts.astype(np.int32), self.lengths)
        return np.asarray(np.arange(len(starts), dtype=np.int32) - starts)

    def discounted(self, rewards: Array, gamma: float) -> Array:
        """gamma^t r_it"""
        found: Array = (gamma ** np.arange(self.lengths.max(), dtype=float))[self.time]
        found *= rewards
        return found

    def totals(self, by_step: Array) -> Array:
        """By episode."""
        return np.add.reduceat(by_step, self.starts)


def ranges_of(starts: Array, sizes: Array) -> Array:
    """The numbers from each start on, as many as its size."""
    found = np.repeat((starts - np.cumsum(sizes) + sizes).astype(np.int32), sizes)
    found += np.arange(len(found), dtype=np.int32)
    return found
