"""Bootstrap intervals, from resampling whole episodes.

A log of over 1,000 episodes is resampled in that many blocks of them, which is cheaper. Episodes are in a
random order, so the blocks are independent, and every estimator is a function of sums over episodes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rleval.spaces.trees import Array

RESAMPLES = 2000
_MAX_BLOCKS = 1000
"""With this many, the width of an interval varies by about 2% from one choice of blocks to another."""
_CELLS_AT_ONCE = 100_000

Estimate = Callable[[Array], Array]
"""From how often each resample (row) draws each block (column), to a value for each resample. A row of ones
gives the estimate itself. `mean_of` and `weighted_mean_of` make one from a value for each episode."""


def _block_edges(episodes: int) -> Array:
    """The blocks' sizes differ by one at most."""
    blocks = min(episodes, _MAX_BLOCKS)
    return -(np.arange(blocks + 1) * -episodes // blocks)


def block_of_each(episodes: int) -> Array:
    sizes = np.diff(_block_edges(episodes))
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def _block_sums(by_episode: Array) -> Array:
    return np.add.reduceat(by_episode, _block_edges(len(by_episode))[:-1], dtype=float)


def weighted_mean_of(weights: Array, values: Array) -> Estimate:
    """(sum_i w_i x_i) / (sum_i w_i)"""
    products = _block_sums(np.multiply(weights, values, out=np.zeros(len(values)), where=weights > 0))
    totals = _block_sums(weights)

    def estimate(counts: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(counts @ products / (counts @ totals))

    return estimate


def mean_of(values: Array) -> Estimate:
    return weighted_mean_of(np.broadcast_to(1.0, len(values)), values)


def linearised(value: float, influence: Array, groups: Array) -> Estimate:
    """A value that each further copy of an episode moves by its influence.

    The episodes of one group have equal influences, sized so that their variances add up.
    """
    cells = block_of_each(len(groups)) + groups  # Both only ever rise, so this tells their pairs apart.
    by_block = _block_sums(influence / np.sqrt(np.bincount(cells)[cells]))
    return lambda counts: np.asarray(value + (counts - 1) @ by_block)


@dataclass(frozen=True)
class Uncertain:
    """An estimate and its bootstrap values. One log and seed give the same resamples, so these subtract."""

    value: float
    resampled: Array
    allowance: float = 0.0
    """The half-width, at 95%, of an error that resampling does not show."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """What the true value cannot lie beyond."""
    shared: Array | None = None
    """The part of the allowance that is an error of the model, with a component for each variant of that.
    So it cancels in a difference as far as the variants show the two policies' errors to be alike."""

    def __sub__(self, other: "Uncertain") -> "Uncertain":
        with np.errstate(invalid="ignore"):
            resampled = self.resampled - other.resampled
        allowance = math.hypot(self.allowance, other.allowance)
        if self.shared is not None and other.shared is not None and self.shared.shape == other.shared.shape:
            allowance = math.sqrt(max(allowance**2 - 2 * float(self.shared @ other.shared), 0.0))
        return Uncertain(self.value - other.value, resampled, allowance)

    def covering(self, other: "Uncertain", confidence: float) -> "Uncertain":
        """Widened so that its interval contains the other's."""
        reach = float(np.abs(np.subtract(other.interval(confidence), self.value)).max())
        at_95 = reach * float(special.ndtri(0.025) / special.ndtri((1 - confidence) / 2))
        return replace(self, allowance=max(self.allowance, at_95))

    def interval(self, confidence: float) -> tuple[float, float]:
        """By percentiles, with the allowance added in quadrature.

        A resample with no value could have had any, so it counts against both ends. Where there are more
        of those than a tail holds, there is no interval.
        """
        tail, undefined = (1 - confidence) / 2, np.isnan(self.resampled)
        low = float(np.quantile(np.where(undefined, -np.inf, self.resampled), tail, method="lower"))
        high = float(np.quantile(np.where(undefined, np.inf, self.resampled), 1 - tail, method="higher"))
        if not np.isfinite([low, high, self.value, self.allowance]).all():
            return math.nan, math.nan
        if further := self.allowance * float(special.ndtri(tail) / special.ndtri(0.025)):
            low, high = (
                self.value - math.hypot(self.value - low, further),
                self.value + math.hypot(high - self.value, further),
            )
        return max(low, self.limits[0]), min(high, self.limits[1])


def sized(deviations: Array, length: float) -> Array:
    """A vector in the same direction, for `Uncertain.shared`."""
    return np.asarray(deviations * (length / (np.linalg.norm(deviations) or 1.0)))


UNDEFINED = Uncertain(math.nan, np.full(RESAMPLES, np.nan))


def resample(estimates: Sequence[Estimate], episodes: int, seed: int, longest: int = 1) -> list[Uncertain]:
    """Bootstrap all the estimates on the same resamples. `longest`, in steps, sizes the batches."""
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, 0)))
    drawn = min(episodes, _MAX_BLOCKS)
    widest = max(drawn, longest)
    at_once = max(_CELLS_AT_ONCE // widest, min(64, 80 * _CELLS_AT_ONCE // widest), 1)
    found = np.full((len(estimates), RESAMPLES), np.nan)
    for done in range(0, RESAMPLES if drawn > 1 else 0, at_once):
        rows = min(at_once, RESAMPLES - done)
        cells = generator.integers(drawn, size=(rows, drawn))
        cells += drawn * np.arange(rows)[:, None]
        counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(float)
        found[:, done : done + rows] = [estimate(counts) for estimate in estimates]
    whole = np.ones((1, drawn))
    return [Uncertain(float(each(whole)[0]), values) for each, values in zip(estimates, found, strict=True)]
