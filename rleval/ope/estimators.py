"""Importance sampling (Precup, Sutton and Singh, 2000), and doubly robust (Thomas and Brunskill, 2016).

w_it is the product of episode i's ratios up to step t, and w_i is its last one. Weights stay
logarithms until they have been divided by the largest that they are summed with.

Each estimator takes `counts`, with a row per resample and a column per episode, and gives a value per
row. A row of ones gives the estimate itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from rleval.config.fields import Estimator
from rleval.trees import Array

_BAND_CELLS = 2_000_000


@dataclass(frozen=True)
class WeightedSteps:
    """The steps of all episodes, one episode after another."""

    lengths: Array
    log_ratios: Array
    rewards: Array
    gamma: float

    def paying(self, rewards: Array, gamma: float) -> "WeightedSteps":
        """The same weights on other rewards."""
        other = WeightedSteps(self.lengths, self.log_ratios, rewards, gamma)
        vars(other).update({name: getattr(self, name) for name in ("episode", "time", "log_weights")})
        return other

    @property
    def overlaps(self) -> bool:
        return bool(np.isfinite(self.final_log_weights).any())

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @cached_property
    def episode(self) -> Array:
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)

    @cached_property
    def time(self) -> Array:
        return np.asarray(np.arange(len(self.rewards)) - self.starts[self.episode], np.int32)

    @cached_property
    def log_weights(self) -> Array:
        """log w_it"""
        return np.concatenate([np.cumsum(part) for part in np.split(self.log_ratios, self.starts[1:])])

    @cached_property
    def final_log_weights(self) -> Array:
        """log w_i"""
        return np.asarray(self.log_weights[self.starts + self.lengths - 1])

    @cached_property
    def discounted(self) -> Array:
        """gamma^t r_it"""
        return np.asarray(
            self.rewards * (self.gamma ** np.arange(self.lengths.max(), dtype=float))[self.time]
        )

    @cached_property
    def returns(self) -> Array:
        """G_i = sum_t gamma^t r_it"""
        return np.add.reduceat(self.discounted, self.starts)

    @cached_property
    def relative_weights(self) -> Array:
        """w_i / max_j w_j"""
        return np.asarray(np.exp(self.final_log_weights - self.final_log_weights.max()))

    @property
    def effective_sample_size(self) -> float:
        """(sum_i w_i)^2 / sum_i w_i^2"""
        return float(self.relative_weights.sum() ** 2 / (self.relative_weights**2).sum())


Estimate = Callable[[Array], Array]


def _mean_of_products(log_weights: Array, values: Array, episode: Array) -> Estimate:
    """1/n sum w x. It is infinite only where the true result is beyond a float."""
    if log_weights.max() < 500:  # Nothing overflows, and plain products round least.
        largest, per_episode = 0.0, np.bincount(episode, np.exp(log_weights) * values)
    else:
        with np.errstate(divide="ignore"):
            log_sizes = log_weights + np.log(np.abs(values))
        largest = max(log_sizes.max(), -1e300)
        per_episode = np.bincount(episode, np.sign(values) * np.exp(log_sizes - largest))

    def estimate(counts: Array) -> Array:
        scaled = counts @ per_episode / len(per_episode)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(scaled * np.exp(largest))

    return estimate


def ordinary(steps: WeightedSteps) -> Estimate:
    """1/n sum_i w_i G_i"""
    return _mean_of_products(steps.final_log_weights, steps.returns, np.arange(len(steps.lengths)))


def per_decision(steps: WeightedSteps) -> Estimate:
    """1/n sum_i sum_t gamma^t w_it r_it"""
    return _mean_of_products(steps.log_weights, steps.discounted, steps.episode)


def share_of(weights: Array, values: Array) -> Estimate:
    """(sum_i w_i x_i) / (sum_i w_i)"""
    products = weights * np.where(weights > 0, values, 0)

    def estimate(counts: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(counts @ products / (counts @ weights))

    return estimate


def mean_of(values: Array) -> Estimate:
    return lambda counts: np.asarray(counts @ values / len(values))


def linearised(value: float, influence: Array) -> Estimate:
    """A value that each further copy of one of the first episodes moves by its influence."""
    return lambda counts: np.asarray(value + (counts[:, : len(influence)] - 1) @ influence)


def weighted(steps: WeightedSteps) -> Estimate:
    """(sum_i w_i G_i) / (sum_i w_i)"""
    return share_of(steps.relative_weights, steps.returns)


def weighted_per_decision(steps: WeightedSteps, unweighted: float = np.nan) -> Estimate:
    """sum_t gamma^t (sum_i w_it r_it) / (sum_i w_it); an ended episode keeps its last weight.

    A time at which every weight is 0 counts as `unweighted`.
    """
    episodes, horizon = len(steps.lengths), int(steps.lengths.max())
    scale, ending_scale = (
        _largest(steps.log_weights, steps.time),
        _largest(steps.final_log_weights, steps.lengths),
    )
    finals = np.exp(steps.final_log_weights - ending_scale[steps.lengths])
    ending = sparse.csr_array((finals, (steps.lengths, np.arange(episodes))), shape=(horizon + 1, episodes))
    bands = list(_bands(steps, scale))

    def estimate(counts: Array) -> Array:
        by_episode = np.ascontiguousarray(counts.T)
        running, earned = np.concatenate([band @ by_episode[alive] for alive, band in bands], axis=1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            log_ended = np.logaddexp.accumulate(np.log(ending @ by_episode) + ending_scale[:, None])
            total = running + np.exp(log_ended[:horizon] - scale[:, None])
            return np.asarray(np.where(total == 0, unweighted, earned / total).sum(axis=0))

    return estimate


def _largest(log_weights: Array, time: Array) -> Array:
    largest = np.full(time.max() + 1, -1e300)
    np.maximum.at(largest, time, log_weights)
    return largest


def _bands(steps: WeightedSteps, scale: Array) -> Iterator[tuple[Array, Array]]:
    """Stretches of time, each with its episodes and two time-by-episode matrices: w / scale, and w r / scale.

    A stretch ends when a third of its episodes have, so the matrices are dense and hold little padding.
    """
    start = 0
    while (alive := np.flatnonzero(steps.lengths > start)).size:
        stop = int(np.quantile(steps.lengths[alive], 1 / 3, method="lower"))
        stop = min(stop, start + max(1, _BAND_CELLS // len(alive)))
        time = np.arange(start, stop)[:, None]
        rows = steps.starts[alive] + np.minimum(time, steps.lengths[alive] - 1)
        weights = np.exp(
            np.where(time < steps.lengths[alive], steps.log_weights[rows] - scale[time], -np.inf)
        )
        yield alive, np.array([weights, weights * steps.discounted[rows]])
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
