"""Intervals from resampling whole episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rleval.ope import bundles
from rleval.ope.estimators import Estimate
from rleval.spaces.trees import Array

RESAMPLES = 2000
_CELLS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Uncertain:
    """A value, and what it is in each resample. Those of one log and seed share their resamples."""

    value: float
    resampled: Array
    allowance: float = 0.0
    """The half-width, at 95%, of an error that resampling does not show."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """What the true value cannot lie beyond."""

    def __sub__(self, other: "Uncertain") -> "Uncertain":
        with np.errstate(invalid="ignore"):
            resampled = self.resampled - other.resampled
        return Uncertain(self.value - other.value, resampled, math.hypot(self.allowance, other.allowance))

    def covering(self, other: "Uncertain", confidence: float) -> "Uncertain":
        """With an allowance that takes in the other's interval."""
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


UNDEFINED = Uncertain(math.nan, np.full(RESAMPLES, np.nan))


def resample(estimates: Sequence[Estimate], episodes: int, seed: int, longest: int = 1) -> list[Uncertain]:
    """One episode gives a value, but no resamples. An estimate may need `longest` cells for each resample."""
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, 0)))
    drawn = bundles.count(episodes)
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
