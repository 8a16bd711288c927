"""Importance sampling (Precup, Sutton and Singh, 2000), and doubly robust (Thomas and Brunskill, 2016).

w_it is the product of episode i's ratios up to step t, and w_i is its last one. Weights stay
logarithms until they have been divided by the largest that they are summed with.

Each estimator takes `counts`, with a row per resample and a column per bundle of episodes, and gives a
value per row. A row of ones gives the estimate itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from rleval.config.fields import Estimator
from rleval.ope import bundles
from rleval.ope.steps import Steps
from rleval.spaces.trees import Array

_BAND_CELLS = 2_000_000
_STEPS_AT_ONCE = 2**18
_SAFE_EXPONENT = 500
_NO_WEIGHT = -1e300
"""Stands for log 0 where it is subtracted."""


@dataclass(frozen=True)
class WeightedSteps:
    rows: Steps
    log_weights: Array
    """log w_it"""
    rewards: Array
    gamma: float

    @classmethod
    def of_ratios(cls, rows: Steps, log_ratios: Array, rewards: Array, gamma: float) -> "WeightedSteps":
        sums = np.empty(len(log_ratios))
        for start, stop in pairwise([*rows.starts.tolist(), len(sums)]):
            np.add.accumulate(log_ratios[start:stop], out=sums[start:stop])
        return cls(rows, sums, rewards, gamma)

    def paying(self, rewards: Array, gamma: float) -> "WeightedSteps":
        """The same weights on other rewards."""
        return replace(self, rewards=rewards, gamma=gamma)

    @property
    def overlaps(self) -> bool:
        return bool(np.isfinite(self.final_log_weights).any())

    @cached_property
    def final_log_weights(self) -> Array:
        """log w_i"""
        return np.asarray(self.log_weights[self.rows.lasts])

    @cached_property
    def discounted(self) -> Array:
        return self.rows.discounted(self.rewards, self.gamma)

    @cached_property
    def returns(self) -> Array:
        """G_i = sum_t gamma^t r_it"""
        return self.rows.totals(self.discounted)

    @cached_property
    def relative_weights(self) -> Array:
        """w_i / max_j w_j"""
        return np.asarray(np.exp(self.final_log_weights - self.final_log_weights.max()))

    @property
    def effective_sample_size(self) -> float:
        """(sum_i w_i)^2 / sum_i w_i^2"""
        return float(self.relative_weights.sum() ** 2 / (self.relative_weights**2).sum())


Estimate = Callable[[Array], Array]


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


def share_of(weights: Array, values: Array) -> Estimate:
    """(sum_i w_i x_i) / (sum_i w_i)"""
    products, totals = bundles.sums(weights * np.where(weights > 0, values, 0)), bundles.sums(weights)

    def estimate(counts: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(counts @ products / (counts @ totals))

    return estimate


def mean_of(values: Array) -> Estimate:
    return share_of(np.ones(len(values)), values)


def linearised(value: float, influence: Array, groups: Array) -> Estimate:
    """A value that each further copy of an episode moves by its influence.

    The episodes of one group have equal influences, sized so that their variances add up.
    """
    cells = bundles.of(len(groups)) + groups  # Both only ever rise, so this tells their pairs apart.
    by_bundle = bundles.sums(influence / np.sqrt(np.bincount(cells)[cells]))
    return lambda counts: np.asarray(value + (counts - 1) @ by_bundle)


def weighted(steps: WeightedSteps) -> Estimate:
    """(sum_i w_i G_i) / (sum_i w_i)"""
    return share_of(steps.relative_weights, steps.returns)


def weighted_per_decision(steps: WeightedSteps, unweighted: float = np.nan) -> Estimate:
    """sum_t gamma^t (sum_i w_it r_it) / (sum_i w_it); an ended episode keeps its last weight.

    A time at which every weight is 0 counts as `unweighted`.
    """
    bundle = bundles.of(len(steps.rows.lengths))
    lengths = np.zeros(bundle[-1] + 1, int)
    np.maximum.at(lengths, bundle, steps.rows.lengths)
    order = np.argsort(-lengths, kind="stable")
    place, lengths = np.argsort(order)[bundle], lengths[order]
    scale, log_ended = _largest(steps.log_weights, steps.rows.time), _log_ended(steps, place)
    bands = list(_bands(_bundled(steps, scale, place, lengths), lengths))

    def estimate(counts: Array) -> Array:
        by_place = counts.T[order]
        running, earned = np.concatenate([band @ by_place[: band.shape[2]] for band in bands], axis=1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            total = running + np.exp(log_ended(by_place) - scale[:, None])
            return np.asarray(np.where(total == 0, unweighted, earned / total).sum(axis=0))

    return estimate


def _log_ended(steps: WeightedSteps, place: Array) -> Callable[[Array], Array]:
    """From counts by bundle and resample: for each time, log sum_i w_i over the episodes that have ended."""
    lengths = steps.rows.lengths
    scale = _largest(steps.final_log_weights, lengths)
    if is_narrow := bool((scale[scale > _NO_WEIGHT] > scale.max() - _SAFE_EXPONENT).all()):
        scale[:] = scale.max()  # One scale serves all times, and plain sums are much quicker.
    finals = np.exp(steps.final_log_weights - scale[lengths])
    ending = sparse.csr_array((finals, (lengths, place)))[:-1]

    def log_ended(counts: Array) -> Array:
        if is_narrow:
            return np.asarray(np.log((ending @ counts).cumsum(axis=0)) + scale[0])
        return np.logaddexp.accumulate(np.log(ending @ counts) + scale[:-1, None])

    return log_ended


def _largest(log_weights: Array, time: Array) -> Array:
    largest = np.full(time.max() + 1, _NO_WEIGHT)
    np.maximum.at(largest, time, log_weights)
    return largest


def _bundled(steps: WeightedSteps, scale: Array, place: Array, lengths: Array) -> Array:
    """Two rows, w / scale and w r / scale, summed by bundle and time. `place` ranks each episode's bundle."""
    firsts, sums = Steps(lengths).starts[place], np.zeros((2, lengths.sum()))
    for start in range(0, len(steps.rewards), _STEPS_AT_ONCE):
        part = slice(start, start + _STEPS_AT_ONCE)
        time = steps.rows.time[part]
        cells, weights = (
            firsts[steps.rows.episode[part]] + time,
            np.exp(steps.log_weights[part] - scale[time]),
        )
        np.add.at(sums[0], cells, weights)
        np.add.at(sums[1], cells, weights * steps.discounted[part])
    return sums


def _bands(rows: Array, lengths: Array) -> Iterator[Array]:
    """The rows as time-by-bundle matrices, for one stretch of time after another. The longest come first.

    A stretch ends when a third of its bundles have, so the matrices are dense and hold little padding.
    """
    start, firsts = 0, Steps(lengths).starts
    while alive := int((lengths > start).sum()):
        stop = min(lengths[alive * 2 // 3], start + _BAND_CELLS // alive)
        time = np.arange(start, stop)[:, None]
        cells = firsts[:alive] + np.minimum(time, lengths[:alive] - 1)
        yield np.where(time < lengths[:alive], rows.take(cells, axis=1), 0)
        start = stop


def doubly_robust(residuals: WeightedSteps, first_values: Array) -> Estimate:
    """1/n sum_i (V(s_i0) + sum_t gamma^t w_it d_it), on the residuals d = r + gamma V(s') - Q(s, a)."""
    start, correction = mean_of(first_values), per_decision(residuals)
    return lambda counts: np.asarray(start(counts) + correction(counts))


def weighted_doubly_robust(residuals: WeightedSteps, first_values: Array) -> Estimate:
    """The same with weights that sum to 1 at each time. Once all are 0, the model stands uncorrected."""
    start, correction = mean_of(first_values), weighted_per_decision(residuals, unweighted=0.0)
    return lambda counts: np.asarray(start(counts) + correction(counts))


ESTIMATORS: dict[Estimator, Callable[[WeightedSteps], Estimate]] = {
    "is": ordinary,
    "wis": weighted,
    "pdis": per_decision,
    "wpdis": weighted_per_decision,
}
DOUBLY_ROBUST: dict[Estimator, Callable[[WeightedSteps, Array], Estimate]] = {
    "dr": doubly_robust,
    "wdr": weighted_doubly_robust,
}
