"""From the returns of every pair to payoffs, ratings and rings.

All pairs meet the same seeds, so the seed is the unit: each figure is a mean of one number for each seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from rleval.config.statistics import Statistic
from rleval.metrics.statistics import difference
from rleval.spaces.trees import Array

_MEAN = Statistic.of("mean")


@dataclass(frozen=True)
class Standings:
    """Each method gives an array whose last axis holds a value, and the low and high end of its interval."""

    returns: Array
    """By player, opponent and seed: the player's return, as a mean over the seats."""
    is_exact: Array
    """By player and opponent: whether their games had no luck, so that one seed tells all."""
    independent: int
    """How many of the seeds count."""
    confidence: float

    @cached_property
    def _leads(self) -> Array:
        """By how much the player's return is above what the opponent gets against it."""
        return np.asarray(self.returns - self.returns.transpose(1, 0, 2))

    def payoffs(self) -> Array:
        return self._intervals(self.returns, *self._limits(self.returns), self.confidence)

    def ratings(self) -> Array:
        """The least-squares fit of `lead(i, j) = rating(i) - rating(j)`, with a mean of 0 (Massey, 1997).

        Where all pairs have met, that is a player's mean lead over all players, itself included.
        """
        worst, best = (each * ~np.eye(len(each), dtype=bool) for each in self._limits(self._leads))
        return self._intervals(self._leads.mean(1), worst.mean(1), best.mean(1), self.confidence)

    def beats(self) -> Array:
        """Whether the row is shown to lead the column. All these claims hold together with the confidence."""
        pairs = len(self.returns) * (len(self.returns) - 1) // 2
        level = 1 - (1 - self.confidence) / max(pairs, 1)
        return np.asarray(self._intervals(self._leads, *self._limits(self._leads), level)[..., 1] > 0)

    def _limits(self, values: Array) -> tuple[Array, Array]:
        """The least and the most that a further seed might give a pair: what either of the two has had.

        A pair that has always drawn has shown no such range, and gets that of the whole league.
        """
        least, most, mean = values.min(2), values.max(2), values.mean(2)
        least, most = np.minimum(least, least.T), np.maximum(most, most.T)
        has_range = (least < most) | np.eye(len(values), dtype=bool)
        least, most = np.where(has_range, least, least.min()), np.where(has_range, most, most.max())
        return np.where(self.is_exact, mean, least), np.where(self.is_exact, mean, most)

    def _intervals(self, values: Array, worst: Array, best: Array, level: float) -> Array:
        found = np.empty((*worst.shape, 3))
        for at in np.ndindex(worst.shape):
            found[at] = self._interval(values[at], float(worst[at]), float(best[at]), level)
        return found + 0.0

    def _interval(self, values: Array, worst: float, best: float, level: float) -> tuple[Any, Any, Any]:
        """Student's, widened for skew, and for a result at either limit that is too rare to have shown.

        So a player that has won every game is not taken to win all others.
        """
        value = values.mean()
        if worst == best:
            return value, value, value
        sizes, nothing = [self.independent], np.zeros_like(values)
        _, low, high = difference(
            _MEAN, values, nothing, "max", level, paired=True, sizes=sizes, for_skew=True
        )
        unseen = 1 - ((1 - level) / 2) ** (1 / self.independent)
        below, above = value - unseen * (value - worst), value + unseen * (best - value)
        return value, np.minimum(low, below), np.maximum(high, above)


def rings(beats: Array) -> list[list[int]]:
    """For each win that is part of a ring, the shortest such ring. Each player in it beats the next.

    There are thus no more rings than pairs. They come shortest first, and start at their lowest player.
    """
    _, before = shortest_path(beats.astype(float), unweighted=True, return_predecessors=True)
    found = set()
    for winner, loser in np.argwhere(beats).tolist():
        if before[loser, winner] >= 0:
            ring = [winner]
            while ring[0] != loser:
                ring.insert(0, int(before[loser, ring[0]]))
            start = ring.index(min(ring))
            found.add((*ring[start:], *ring[:start]))
    return [list(ring) for ring in sorted(found, key=lambda ring: (len(ring), ring))]


def ring_in_words(ring: Sequence[str]) -> str:
    return f"{ring[0]} beats {', which beats '.join([*ring[1:], ring[0]])}"
