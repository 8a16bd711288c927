"""Intervals from resampling whole episodes."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from rleval.ope.estimators import Estimate

RESAMPLES = 2000
_CELLS_AT_ONCE = 4_000_000

Key = TypeVar("Key")


def intervals(
    estimates: Mapping[Key, Estimate], episodes: int, horizon: int, confidence: float, seed: int
) -> dict[Key, tuple[float, float]]:
    """Percentile intervals, all from the same resamples.

    A resample with no value could have had any, so it counts against both ends. Where there are more
    of those than a tail holds, or only one episode, there is no interval.
    """
    if episodes < 2:
        return dict.fromkeys(estimates, (np.nan, np.nan))
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, 0)))
    at_once = max(1, _CELLS_AT_ONCE // max(episodes, horizon))
    found: dict[Key, list[float]] = {name: [] for name in estimates}
    for done in range(0, RESAMPLES, at_once):
        drawn = generator.integers(episodes, size=(min(at_once, RESAMPLES - done), episodes))
        counts = np.array([np.bincount(row, minlength=episodes) for row in drawn], dtype=float)
        for name, estimate in estimates.items():
            found[name] += estimate(counts).tolist()
    tail = (1 - confidence) / 2
    result = {}
    for name, values in found.items():
        undefined = np.isnan(values)
        low = float(np.quantile(np.where(undefined, -np.inf, values), tail, method="lower"))
        high = float(np.quantile(np.where(undefined, np.inf, values), 1 - tail, method="higher"))
        result[name] = (low, high) if np.isfinite([low, high]).all() else (np.nan, np.nan)
    return result
