"""The aggregates of Agarwal et al. (2021), and how much each run moves them.

Scores are a matrix of runs by tasks, with NaN where a task lacks a run. Every task weighs the same, however
many runs it has. On a full matrix the values are rliable's.
"""

from typing import assert_never

import numpy as np

from rleval.config.statistics import Direction
from rleval.spaces.trees import Array
from rleval.verdict.methods.settings import Aggregate

_DRAWS = 400
_ROUNDING = 1e-9


def counts_of(scores: Array) -> Array:
    """The runs of each task."""
    return np.asarray((~np.isnan(scores)).sum(axis=-2))


def task_means(scores: Array) -> Array:
    return np.asarray(np.nansum(scores, axis=-2) / counts_of(scores))


def aggregate(statistic: Aggregate, scores: Array, direction: Direction) -> Array:
    """Of one matrix, or of each in a stack of them."""
    match statistic:
        case "iqm":
            ordered, upto = _ordered(scores)
            cut = trimmed_share(counts_of(scores))[..., None]
            weights = np.diff(np.clip(upto, cut, 1 - cut), prepend=cut)
            weights[weights < _ROUNDING] = 0
            middle = np.take_along_axis(ordered, weights.argmax(axis=-1)[..., None], -1)
            return np.asarray(middle[..., 0] + np.average(ordered - middle, axis=-1, weights=weights))
        case "mean":
            return np.asarray(task_means(scores).mean(axis=-1))
        case "median":
            return np.asarray(np.median(task_means(scores), axis=-1))
        case "optimality_gap":
            return aggregate("mean", shortfalls(scores, direction), direction)
        case _:
            assert_never(statistic)


def shortfalls(scores: Array, direction: Direction) -> Array:
    """How far each run is from the good end of the normalised scale: 1, or 0 if less is better."""
    return np.asarray(np.maximum(1 - scores if direction == "max" else scores, 0))


def trimmed_share(counts: Array) -> Array:
    """What the IQM drops at each end: a quarter of the runs, rounded down."""
    total = counts.sum(axis=-1)
    return np.asarray(total // 4 / total)


def _ordered(scores: Array) -> tuple[Array, Array]:
    """The scores from the lowest up, and the share of all weight up to and with each."""
    weights = ~np.isnan(scores) / counts_of(scores)[..., None, :] / scores.shape[-1]
    flat, weights = (each.reshape(*scores.shape[:-2], -1) for each in (scores, weights))
    order = flat.argsort(axis=-1)
    ordered, weights = (np.take_along_axis(each, order, -1) for each in (flat, weights))
    return np.nan_to_num(ordered), weights.cumsum(axis=-1)


def kept_range(scores: Array, cut: float) -> tuple[float, float]:
    """The lowest and the highest score that are left when the share `cut` is dropped at each end."""
    ordered, upto = _ordered(scores)
    first, last = upto.searchsorted([cut + _ROUNDING, 1 - cut - _ROUNDING])
    return float(ordered[first]), float(ordered[last])


def influence(
    statistic: Aggregate, scores: Array, direction: Direction, cut: float, kept: tuple[float, float]
) -> Array:
    """A matrix like `scores`, whose mean varies from one experiment to the next as the aggregate does.

    For the IQM that is the scores clipped to `kept`, over the share that `cut` leaves (Yuen, 1974).
    """
    match statistic:
        case "iqm":
            return np.asarray(np.clip(scores, *kept) / (1 - 2 * cut) if cut else scores)
        case "mean":
            return scores
        case "median":
            return np.asarray(scores * _median_weights(scores))
        case "optimality_gap":
            return shortfalls(scores, direction)
        case _:
            assert_never(statistic)


def _median_weights(scores: Array) -> Array:
    """How often each task is in the middle when the tasks' means are shaken by their standard errors.

    They are scaled so that the weighted mean varies as much as the shaken median does about the real one.
    """
    means, counts, tasks = task_means(scores), counts_of(scores), scores.shape[1]
    if tasks <= 2 or counts.min() < 2:
        return np.ones(tasks)
    errors = np.sqrt(task_means((scores - means) ** 2) / (counts - 1))
    noise = np.random.default_rng(0).standard_normal((_DRAWS, tasks))
    shaken = means + errors * (noise - noise.mean(axis=0)) / noise.std(axis=0)
    middle = shaken.argsort(axis=1)[:, [(tasks - 1) // 2, tasks // 2]]
    weights = np.bincount(middle.ravel(), minlength=tasks) / middle.size
    linear = np.linalg.norm(weights * errors)
    actual = np.sqrt(((np.take_along_axis(shaken, middle, 1).mean(axis=1) - np.median(means)) ** 2).mean())
    return np.asarray(tasks * weights * (max(actual / linear, 1) if linear else 1))


def at_counts(statistic: Aggregate, scores: Array, direction: Direction, counts: Array) -> float:
    """What the aggregate comes to on average with only `counts` runs of each task.

    The IQM and the median drift with the number of runs, so two methods are alike only at equal numbers.
    """
    have = counts_of(scores)
    if statistic in ("mean", "optimality_gap") or (counts == have).all():
        return float(aggregate(statistic, scores, direction))
    packed = np.sort(scores, axis=0)[: have.max()]
    draws = int(np.clip(2e6 // packed.size, 20, _DRAWS))
    lots = np.where(np.isnan(packed), np.inf, np.random.default_rng(0).random((draws, *packed.shape)))
    drawn = np.take_along_axis(packed[None], lots.argsort(axis=1)[:, : counts.max()], 1)
    drawn[:, np.arange(counts.max())[:, None] >= counts] = np.nan
    values = aggregate(statistic, drawn, direction)
    return float(values[0] + (values - values[0]).mean())


def wins(scores: Array, others: Array) -> Array:
    """For each run, the share of the other method's runs on its task that it beats. A tie counts half."""
    shares = np.full(scores.shape, np.nan)
    for task, (mine, theirs) in enumerate(zip(scores.T, others.T, strict=True)):
        ordered = np.sort(theirs[~np.isnan(theirs)])
        ranks = ordered.searchsorted(mine, "left") + ordered.searchsorted(mine, "right")
        shares[:, task] = ranks / (2 * len(ordered))
    return np.where(np.isnan(scores), np.nan, shares)
