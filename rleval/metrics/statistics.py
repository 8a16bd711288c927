"""Statistics of a metric's values, and intervals for one of them and for the difference of two."""

import math
from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np
from scipy import special

from rleval.config.statistics import Direction, Statistic
from rleval.spaces.trees import Array


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def sign_of(direction: Direction) -> int:
    match direction:
        case "max":
            return 1
        case "min":
            return -1
        case _:
            assert_never(direction)


def is_share(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def value_of(statistic: Statistic, values: Array, direction: Direction) -> float:
    """A quantile is counted from below in either direction. The CVaR is the mean of the worst share."""
    match statistic.kind:
        case "mean":
            return float(values.mean())
        case "median" | "quantile":
            return float(np.quantile(values, _level(statistic)))
        case "iqm":
            cut = len(values) // 4
            return float(np.sort(values)[cut : len(values) - cut].mean())
        case "cvar":
            sign, count = sign_of(direction), statistic.share * len(values)
            worst_first = np.sort(sign * values)
            weights = np.clip(count - np.arange(len(values)), 0, 1)  # The last one may count in part.
            return sign * float(worst_first[0] + weights @ (worst_first - worst_first[0]) / count) + 0.0
        case _:
            assert_never(statistic.kind)


def interval(
    statistic: Statistic, values: Array, direction: Direction, confidence: float, n: int | None = None
) -> Interval:
    """For one set of episodes, `n` of them independent. A share gets Clopper and Pearson's exact interval."""
    value, n = value_of(statistic, values, direction), n or len(values)
    if statistic.kind in ("median", "quantile"):
        bounds = _between_bounds(values, _level(statistic), confidence, n)
        return Interval(value, min(float(bounds[0]), value), max(float(bounds[-1]), value))
    if statistic.kind == "mean" and is_share(values):
        return Interval(value, *_exact(value, n, confidence))
    if statistic.kind == "cvar" and is_share(values):  # It follows from the share of the worse value.
        ends = np.array(_exact(float((values == (direction == "min")).mean()), n, confidence))
        bad = np.minimum(ends / statistic.share, 1)
        return Interval(value, *sorted((bad if direction == "min" else 1 - bad).tolist()))
    return _student(statistic, value, [_influence(statistic, values, direction)], [n], confidence, True)


def difference(
    statistic: Statistic,
    one: Array,
    other: Array,
    direction: Direction,
    confidence: float,
    *,
    paired: bool,
    sizes: Sequence[int],
    for_skew: bool,
) -> Interval:
    """The statistic of `one` less that of `other`. `sizes` counts the independent pairs, or each side.

    `for_skew` widens the interval of paired means towards a long tail. That of a CVaR always is.
    """
    if statistic.kind == "mean" and paired:
        return _student(statistic, float((one - other).mean()), [one - other], sizes, confidence, for_skew)
    value = value_of(statistic, one, direction) - value_of(statistic, other, direction)
    if statistic.kind in ("median", "quantile"):
        return _of_quantiles(_level(statistic), value, one, other, confidence, paired, sizes)
    mine, theirs = (_influence(statistic, each, direction) for each in (one, other))
    samples = [mine - theirs] if paired else [mine, -theirs]
    return _student(statistic, value, samples, sizes, confidence, statistic.kind == "cvar")


def _exact(share: float, n: int, confidence: float) -> tuple[float, float]:
    hits, tail = share * n, (1 - confidence) / 2
    low = special.betaincinv(hits, n - hits + 1, tail) if share > 0 else 0
    high = special.betaincinv(hits + 1, n - hits, 1 - tail) if share < 1 else 1
    return float(low), float(high)


def _level(statistic: Statistic) -> float:
    return 0.5 if statistic.kind == "median" else statistic.share


def _kept(statistic: Statistic) -> float:
    """The share of the episodes that is averaged."""
    return 0.5 if statistic.kind == "iqm" else statistic.share


def _influence(statistic: Statistic, values: Array, direction: Direction) -> Array:
    """Numbers whose mean varies as the statistic does: the winsorised values, scaled (Yuen, 1974).

    Each cut lies a standard error further out than the statistic's. Among ties it would otherwise hide that
    another sample could put it past a jump, such as that from failure to success.
    """
    if statistic.kind == "mean":
        return values
    cut = 0.75 if statistic.kind == "iqm" else statistic.share
    further = min(cut + math.sqrt(cut * (1 - cut) / len(values)), 1)
    low, high = (
        np.quantile(values, 1 - further, method="lower"),
        np.quantile(values, further, method="higher"),
    )
    if statistic.kind == "cvar":
        low, high = (-np.inf, high) if direction == "max" else (low, np.inf)
    return np.asarray(np.clip(values, low, high) / _kept(statistic))


def _student(
    statistic: Statistic,
    value: float,
    samples: Sequence[Array],
    sizes: Sequence[int],
    confidence: float,
    for_skew: bool,
) -> Interval:
    """Around the sum of the samples' means, with Welch's degrees of freedom."""
    counted = np.array(sizes) * _kept(statistic)
    if counted.min() < 2 or min(sizes) < statistic.fewest:
        return Interval(value, math.nan, math.nan)
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    if not variances.any():
        return Interval(value, value, value)
    freedom = 1 / ((variances / variances.sum()) ** 2 / (counted - 1)).sum()
    half = float(special.stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variances.sum()))
    further = _skew_allowance(samples, confidence) if for_skew else 0.0
    if statistic.kind == "cvar":  # The few episodes of a tail show less skew than it has.
        further *= 2
    return Interval(value, value - half + min(further, 0), value + half + max(further, 0))


def _skew_allowance(samples: Sequence[Array], confidence: float) -> float:
    """How far skewness moves the ends of a mean's interval: the first Cornish-Fisher term (Johnson, 1978)."""
    second, third = (
        sum(((each - each.mean()) ** power).mean() / len(each) ** (power - 1) for each in samples)
        for power in (2, 3)
    )
    z = special.ndtri((1 + confidence) / 2)
    return float(third / second * (2 * z**2 + 1) / 6)


def _between_bounds(values: Array, level: float, confidence: float, n: int) -> Array:
    """The sorted values from a quantile's lower bound to its upper. These hold for any distribution.

    A bound that so few episodes do not give is infinite.
    """
    ordered = np.sort(values)[np.linspace(0, len(values) - 1, n).round().astype(int)]
    at_most, tail = special.bdtr(np.arange(n + 1), n, level), (1 - confidence) / 2
    first, last = at_most.searchsorted(tail, "right"), at_most.searchsorted(1 - tail) + 1
    return np.concatenate([[-np.inf], ordered, [np.inf]])[first : last + 1]


def _of_quantiles(
    level: float,
    value: float,
    one: Array,
    other: Array,
    confidence: float,
    paired: bool,
    sizes: Sequence[int],
) -> Interval:
    """Each side's own interval, joined by how the sides go together (MOVER: Zou and Donner, 2008).

    A quantile moves in steps, so pairing is trusted only down to the widest step within those intervals.
    """
    mine = _between_bounds(one, level, confidence, sizes[0])
    theirs = _between_bounds(other, level, confidence, sizes[-1])
    if paired and np.ptp(one - other) == 0 and np.isfinite(mine).all():
        return Interval(value, value, value)
    here, there = np.quantile(one, level), np.quantile(other, level)
    below = one <= here, other <= there
    together = float(np.corrcoef(*below)[0, 1]) if paired and not any(map(np.all, below)) else 0.0
    step = max(np.diff(mine).max(), np.diff(theirs).max())

    def reach(a: float, b: float) -> float:
        if math.isinf(step):
            return abs(a) + abs(b)
        joined = math.sqrt(max(a**2 + b**2 - 2 * together * a * b, 0))
        return float(min(joined + step, max(joined, math.hypot(a, b))))

    down, up = reach(here - mine[0], theirs[-1] - there), reach(mine[-1] - here, there - theirs[0])
    return Interval(value, float(value - down), float(value + up))
