"""Student intervals over training runs. The tasks are fixed: only the runs would differ another time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from rleval.metrics.statistics import Interval
from rleval.spaces.trees import Array
from rleval.verdict.methods import aggregates
from rleval.verdict.methods.aggregates import counts_of, task_means
from rleval.verdict.methods.settings import MethodSettings

_POWER, MOST_RUNS = 0.8, 1000


class Spread(NamedTuple):
    """The variance of one method's aggregate, its degrees of freedom, and the runs a task behind it."""

    variance: float
    freedom: float
    runs: float

    def at(self, runs: int) -> "Spread":
        """What to expect of at least that many runs."""
        if runs <= self.runs:
            return self
        return Spread(self.variance * self.runs / runs, self.freedom * (runs - 1) / (self.runs - 1), runs)


def spreads(influence: Array, shared_seeds: bool) -> list[Spread]:
    """Of the mean of a matrix: with all runs independent and, for `shared_seeds`, with each row as one unit.

    The second is the cluster variance of Bell and McCaffrey (2002), with their degrees of freedom. There are
    none if a task has one run.
    """
    counts, tasks = counts_of(influence), influence.shape[1]
    if counts.min() < 2:
        return []
    shifted = influence - np.nanmin(influence, axis=0)  # Equal scores then have a spread of exactly 0.
    parts = np.nan_to_num(shifted - task_means(shifted)) / np.sqrt(counts * (counts - 1)) / tasks
    by_task, runs = (parts**2).sum(axis=0), float(1 / (1 / counts).mean())
    shares = (by_task / by_task.sum() if by_task.any() else np.full(tasks, 1 / tasks)) / (counts - 1)
    found = [Spread(float(by_task.sum()), float(1 / (shares**2 @ (counts - 1))), runs)]
    if shared_seeds and tasks > 1:
        present = (~np.isnan(influence)).astype(float)
        both = present.T @ present
        overlap = both * (1 - 1 / counts - 1 / counts[:, None]) + both**2 / np.outer(counts, counts)
        found.append(
            Spread(float((parts.sum(axis=1) ** 2).sum()), float(1 / (shares @ overlap @ shares)), runs)
        )
    return found


def reach(sides: Sequence[Sequence[Spread]], confidence: float, power: float = 0.5) -> float:
    """Half the interval of one method's aggregate, or of the difference of two: the widest of the spreads'.

    Two methods get the wider of Welch's interval and the pooled one. Welch's alone trusts three runs that
    happen to agree, although the other method's ten show that runs can fail. With `power`, it is the distance
    that such an interval would show that often.
    """
    halves = []
    for each in zip(*sides, strict=False):
        variances, freedoms, runs = np.array(each).T
        if not (total := variances.sum()):
            halves.append(0.0)
            continue
        # Welch's degrees of freedom run high just when the method with fewer runs shows too little spread.
        welch = total, min(1 / ((variances / total) ** 2 / freedoms).sum(), 2 * freedoms.min())
        pooled = np.average(variances * runs, weights=runs - 1) * (1 / runs).sum(), freedoms.sum()
        halves += [
            math.sqrt(variance) * special.stdtrit(freedom, [(1 + confidence) / 2, power]).sum()
            for variance, freedom in (welch, pooled)
        ]
    return float(max(halves, default=math.nan))


def runs_to_show(distance: float, sides: Sequence[Sequence[Spread]], confidence: float) -> int | None:
    """The runs a task with which four experiments in five would show a difference of that size."""

    def is_enough(runs: int) -> bool:
        return reach([[each.at(runs) for each in side] for side in sides], confidence, _POWER) <= distance

    if not is_enough(MOST_RUNS):
        return None
    too_few, enough = 1, MOST_RUNS
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if is_enough(middle) else (middle, enough)
    return enough


def _wider(cut: float, counts: Array) -> float:
    """A standard error less than the share that the IQM trims.

    One failed run in five is trimmed, but shows that another five could well hold two.
    """
    return max(cut - math.sqrt(cut * (1 - cut) / counts.sum()), 0)


def of_aggregate(scores: Array, settings: MethodSettings) -> Interval:
    """For one method. The IQM's scores are clipped further out than it trims."""
    statistic, direction, counts = settings.statistic, settings.direction, counts_of(scores)
    value, cut = (
        float(aggregates.aggregate(statistic, scores, direction)),
        float(aggregates.trimmed_share(counts)),
    )
    kept = aggregates.kept_range(scores, _wider(cut, counts))
    influence = aggregates.influence(statistic, scores, direction, cut, kept)
    half = reach([spreads(influence, settings.shared_seeds)], settings.confidence)
    least = 0 if statistic == "optimality_gap" else -math.inf
    return Interval(value, float(np.maximum(value - half, least)), value + half)


def of_share(sides: Sequence[Array], settings: MethodSettings) -> Interval:
    """The mean of the first matrix of shares. It is never surer than a share that all those runs agree on."""
    value = float(task_means(sides[0]).mean())
    unseen = 1 - ((1 - settings.confidence) / 2) ** (1 / min(counts_of(each).sum() for each in sides))
    half = np.maximum(
        reach([spreads(each, settings.shared_seeds) for each in sides], settings.confidence), unseen
    )
    return Interval(value, *np.clip([value - half, value + half], 0, 1).tolist())


def _kept_by_either(pair: Sequence[Array], cut: float) -> tuple[float, float]:
    ends = [end for each in pair for end in aggregates.kept_range(each, cut)]
    return min(ends), max(ends)


class Difference(NamedTuple):
    """One method's aggregate less another's."""

    value: float
    alike: float
    """The same at equal numbers of runs."""
    sides: list[list[Spread]]

    @classmethod
    def of(cls, one: Array, other: Array, settings: MethodSettings) -> "Difference":
        """The IQM's scores are clipped to what either keeps: where one's runs lie, the other's could.

        It is never surer than the mean of scores that are clipped further out, in which failed runs show.
        """
        statistic, direction, pair = settings.statistic, settings.direction, (one, other)
        counts = np.minimum(counts_of(one), counts_of(other))
        values = [float(aggregates.aggregate(statistic, each, direction)) for each in pair]
        alike = [aggregates.at_counts(statistic, each, direction, counts) for each in pair]
        cut = float(aggregates.trimmed_share(counts))
        kept, wider = (_kept_by_either(pair, share) for share in (cut, _wider(cut, counts)))
        sides = []
        for each in pair:
            moves = [aggregates.influence(statistic, each, direction, cut, kept)]
            moves += [np.clip(each, *wider)] if statistic == "iqm" else []
            sides.append([spread for move in moves for spread in spreads(move, settings.shared_seeds)])
        return cls(values[0] - values[1], alike[0] - alike[1], sides)

    def interval(self, confidence: float) -> Interval:
        """It reaches out from both `value` and `alike`."""
        half, (low, high) = reach(self.sides, confidence), sorted([self.value, self.alike])
        return Interval(self.value + 0.0, low - half + 0.0, high + half + 0.0)
