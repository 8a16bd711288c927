"""One metric over many episodes: its mean, with the doubt about it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from rleval.config.statistics import Direction, Statistic
from rleval.metrics.statistics import Interval, interval, is_share
from rleval.spaces.trees import Array


class Summary(NamedTuple):
    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    std: float = math.nan
    min: float = math.nan
    max: float = math.nan
    n: int = 0
    missing: int = 0


def summarise(
    values: Array,
    confidence: float,
    *,
    may_be_share: bool = True,
    independent: int | None = None,
    units: Array | None = None,
) -> Summary:
    """NaN counts as missing. The interval is Student's or, for a share, Wilson's.

    Where some episodes are copies of others, `n` is at most the `independent` ones. Those that have the
    same number in `units` count as one.
    """
    known = values[~np.isnan(values)]
    n, missing = known.size, values.size - known.size
    if not n:
        return Summary(missing=missing)
    units = None if units is None else units[~np.isnan(values)]
    n = min(n if units is None else len(np.unique(units)), independent or n)
    with np.errstate(invalid="ignore", over="ignore"):
        mean, std = float(known.mean()), float(known.std(ddof=1)) if n > 1 else math.nan
        spread = std if units is None or n < 2 else _spread_of_units(known - mean, units)
    quantile = (1 + confidence) / 2
    if may_be_share and is_share(known):
        low, high = _wilson(mean, n, float(special.ndtri(quantile)))
    else:
        half = float(special.stdtrit(n - 1, quantile)) * spread / math.sqrt(n)
        low, high = mean - half, mean + half
    return Summary(mean, low, high, std, float(known.min()), float(known.max()), n, missing)


def _spread_of_units(deviations: Array, units: Array) -> float:
    """That of the units' means, each weighted by its episodes that have a value."""
    sums = np.bincount(np.unique(units, return_inverse=True)[1], deviations)
    return float(sums.std(ddof=1) * len(sums) / len(deviations))


def further(
    values: Array,
    statistics: Iterable[Statistic],
    confidence: float,
    independent: int | None,
    units: Array | None = None,
) -> dict[str, float]:
    """Each statistic and its interval. A summary knows no direction, so it has the CVaR of both tails."""
    known, figures = values[~np.isnan(values)], dict[str, float]()
    for statistic in statistics:
        tails: dict[str, Direction] = {str(statistic): "max"}
        if statistic.kind == "cvar":
            tails[column_of(statistic, "min")] = "min"
        for name, direction in tails.items():
            found = Interval(math.nan, math.nan, math.nan)
            if known.size and np.isfinite(known).all():
                n = known.size if units is None else len(np.unique(units[~np.isnan(values)]))
                found = interval(statistic, known, direction, confidence, min(n, independent or n))
            figures |= dict(zip((name, f"{name}_low", f"{name}_high"), found, strict=True))
    return figures


def column_of(statistic: Statistic, direction: Direction) -> str:
    return f"upper_{statistic}" if (statistic.kind, direction) == ("cvar", "min") else str(statistic)


def _wilson(share: float, n: int, z: float) -> tuple[float, float]:
    """Stays inside [0, 1], and keeps a width when no episode, or every one, succeeded."""
    centre = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return centre - half if share > 0 else 0.0, centre + half if share < 1 else 1.0
