"""Where each episode lies in an array that has a row per step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rleval.spaces.trees import Array


@dataclass(frozen=True, eq=False)
class Steps:
    """One episode after another. Where each has one step, as a bandit's do, rows are not copied."""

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
        if len(rewards) == len(self.lengths):
            return np.asarray(rewards, float)
        found: Array = (gamma ** np.arange(self.lengths.max(), dtype=float))[self.time]
        found *= rewards
        return found

    def totals(self, by_step: Array) -> Array:
        """By episode."""
        return by_step if len(by_step) == len(self.lengths) else np.add.reduceat(by_step, self.starts)

    def at_ends(self, by_step: Array) -> Array:
        return by_step if len(by_step) == len(self.lengths) else by_step[self.lasts]


def ranges_of(starts: Array, sizes: Array) -> Array:
    """The numbers from each start on, as many as its size."""
    found = np.repeat((starts - np.cumsum(sizes) + sizes).astype(np.int32), sizes)
    found += np.arange(len(found), dtype=np.int32)
    return found
