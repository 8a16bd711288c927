"""Importance sampling (Precup, Sutton and Singh, 2000).

w_it is the product of episode i's ratios up to step t, and w_i is its last one. Weights stay
logarithms until they have been divided by the largest that they are summed with.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from rleval.datasets.steps import Steps
from rleval.ope.estimators import ImportanceSampling, WeightedSteps
from rleval.ope.intervals import Estimate, block_of_each, mean_of, weighted_mean_of
from rleval.spaces.trees import Array

_BAND_CELLS = 2_000_000
_STEPS_AT_ONCE = 2**18
_SAFE_EXPONENT = 500
_NO_WEIGHT = -1e300
"""Stands for log 0 where it is subtracted."""


def _mean_of_products(log_weights: Array, values: Array, totals: Callable[[Array], Array]) -> Estimate:
    """1/n sum w x. It is infinite only where the true result is beyond a float."""
    if log_weights.max() < _SAFE_EXPONENT:  # Nothing overflows, and plain products round least.
        largest, per_episode = 0.0, totals(np.exp(log_weights) * values)
    else:
        with np.errstate(divide="ignore"):
            log_sizes = log_weights + np.log(np.abs(values))
        largest = max(log_sizes.max(), _NO_WEIGHT)
        per_episode = totals(np.sign(values) * np.exp(log_sizes - largest))
    scaled = mean_of(per_episode)

    def estimate(counts: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(scaled(counts) * np.exp(largest))

    return estimate


def ordinary(steps: WeightedSteps) -> Estimate:
    """1/n sum_i w_i G_i"""
    return _mean_of_products(steps.final_log_weights, steps.returns, np.asarray)


def per_decision(steps: WeightedSteps) -> Estimate:
    """1/n sum_i sum_t gamma^t w_it r_it"""
    return _mean_of_products(steps.log_weights, steps.discounted, steps.rows.totals)


def weighted(steps: WeightedSteps) -> Estimate:
    """(sum_i w_i G_i) / (sum_i w_i)"""
    return weighted_mean_of(steps.relative_weights, steps.returns)


def weighted_per_decision(steps: WeightedSteps, unweighted: float = np.nan) -> Estimate:
    """sum_t gamma^t (sum_i w_it r_it) / (sum_i w_it); an ended episode keeps its last weight.

    A time at which every weight is 0 counts as `unweighted`.
    """
    block = block_of_each(len(steps.rows.lengths))
    lengths = np.zeros(block[-1] + 1, int)
    np.maximum.at(lengths, block, steps.rows.lengths)
    order = np.argsort(-lengths, kind="stable")
    place, lengths = np.argsort(order).astype(np.int32)[block], lengths[order]
    scale, log_ended = _largest(steps.log_weights, steps.rows.time), _log_ended(steps, place)
    bands = list(_bands(_sums_by_block(steps, scale, place, lengths), lengths))

    def estimate(counts: Array) -> Array:
        by_place = counts.T[order]
        running, earned = np.concatenate([band @ by_place[: band.shape[2]] for band in bands], axis=1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            total = running + np.exp(log_ended(by_place) - scale[:, None])
            return np.asarray(np.where(total == 0, unweighted, earned / total).sum(axis=0))

    return estimate


def _log_ended(steps: WeightedSteps, place: Array) -> Callable[[Array], Array]:
    """From counts by block and resample: for each time, log sum_i w_i over the episodes that have ended."""
    lengths = steps.rows.lengths
    scale = _largest(steps.final_log_weights, lengths)
    if is_narrow := bool((scale[scale > _NO_WEIGHT] > scale.max() - _SAFE_EXPONENT).all()):
        scale[:] = scale.max()  # One scale serves all times, and plain sums are much quicker.
    ending = sparse.csr_array(shape := (len(scale), place.max() + 1))
    for part in _parts(len(lengths)):
        finals = np.exp(steps.final_log_weights[part] - scale[lengths[part]])
        ending = ending + sparse.csr_array((finals, (lengths[part], place[part])), shape)
    ending = ending[:-1]

    def log_ended(counts: Array) -> Array:
        if is_narrow:
            return np.asarray(np.log((ending @ counts).cumsum(axis=0)) + scale[0])
        return np.logaddexp.accumulate(np.log(ending @ counts) + scale[:-1, None])

    return log_ended


def _parts(rows: int) -> Iterator[slice]:
    return (slice(start, start + _STEPS_AT_ONCE) for start in range(0, rows, _STEPS_AT_ONCE))


def _largest(log_weights: Array, time: Array) -> Array:
    largest = np.full(time.max() + 1, _NO_WEIGHT)
    np.maximum.at(largest, time, log_weights)
    return largest


def _sums_by_block(steps: WeightedSteps, scale: Array, place: Array, lengths: Array) -> Array:
    """Two rows, w / scale and w r / scale, summed by block and time. `place` ranks each episode's block."""
    firsts, sums = Steps(lengths).starts, np.zeros((2, lengths.sum()))
    for part in _parts(len(steps.rewards)):
        time = steps.rows.time[part]
        cells, weights = (
            firsts[place[steps.rows.episode[part]]] + time,
            np.exp(steps.log_weights[part] - scale[time]),
        )
        np.add.at(sums[0], cells, weights)
        np.add.at(sums[1], cells, weights * steps.discounted[part])
    return sums


def _bands(rows: Array, lengths: Array) -> Iterator[Array]:
    """The rows as time-by-block matrices, for one stretch of time after another. The longest come first.

    A stretch ends when a third of its blocks have, so the matrices are dense and hold little padding.
    """
    start, firsts = 0, Steps(lengths).starts
    while alive := int((lengths > start).sum()):
        stop = min(lengths[alive * 2 // 3], start + _BAND_CELLS // alive)
        time = np.arange(start, stop)[:, None]
        cells = firsts[:alive] + np.minimum(time, lengths[:alive] - 1)
        yield np.where(time < lengths[:alive], rows.take(cells, axis=1), 0)
        start = stop


IS = ImportanceSampling(ordinary, preference=2)
WIS = ImportanceSampling(weighted, preference=5, is_self_normalized=True)
PDIS = ImportanceSampling(per_decision, preference=3)
WPDIS = ImportanceSampling(weighted_per_decision, preference=6, is_self_normalized=True)
