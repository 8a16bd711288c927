"""Importance sampling, as in Precup, Sutton and Singh (2000).

w_it is the product of episode i's ratios up to step t, and w_i is its last one. Weights stay
logarithms until they have been divided by the largest that they are summed with.

Each estimator takes `counts`, with a row per resample and a column per episode, and gives a value per
row. A row of ones gives the estimate itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from rleval.config.fields import Estimator
from rleval.trees import Array


@dataclass(frozen=True)
class WeightedSteps:
    """The steps of all episodes, one episode after another."""

    lengths: Array
    log_ratios: Array
    rewards: Array
    gamma: float

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @cached_property
    def episode(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def time(self) -> Array:
        return np.asarray(np.arange(len(self.rewards)) - self.starts[self.episode])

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
        return np.asarray(self.rewards * self.gamma ** self.time.astype(float))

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
    with np.errstate(divide="ignore"):
        log_sizes = log_weights + np.log(np.abs(values))
    largest = max(log_sizes.max(), -1e300)
    per_episode = np.bincount(episode, np.sign(values) * np.exp(log_sizes - largest))
    if largest < 600:  # Nothing overflows, and plain products round least.
        per_episode = np.bincount(episode, np.exp(np.where(values == 0, 0, log_weights)) * values)
        largest = 0.0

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


def weighted(steps: WeightedSteps) -> Estimate:
    """(sum_i w_i G_i) / (sum_i w_i)"""
    weights = steps.relative_weights

    def estimate(counts: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray(counts @ (weights * steps.returns) / (counts @ weights))

    return estimate


def weighted_per_decision(steps: WeightedSteps) -> Estimate:
    """sum_t gamma^t (sum_i w_it r_it) / (sum_i w_it); an ended episode keeps its last weight."""
    episodes, horizon = len(steps.lengths), int(steps.lengths.max())

    def by_time(
        log_weights: Array, episode: Array, time: Array, factor: Array | float
    ) -> tuple[Array, sparse.csr_array]:
        """The largest log-weight at each time, and a time-by-episode matrix of the weights over it."""
        largest = np.full(horizon + 1, -1e300)
        np.maximum.at(largest, time, log_weights)
        values = np.exp(log_weights - largest[time]) * factor
        return largest[:, None], sparse.csr_array((values, (time, episode)), shape=(horizon + 1, episodes))

    scale, running = by_time(steps.log_weights, steps.episode, steps.time, 1.0)
    _, earned = by_time(steps.log_weights, steps.episode, steps.time, steps.discounted)
    ending_scale, ending = by_time(steps.final_log_weights, np.arange(episodes), steps.lengths, 1.0)

    def estimate(counts: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            log_ended = np.logaddexp.accumulate(np.log(ending @ counts.T) + ending_scale)
            total = running @ counts.T + np.exp(log_ended - scale)
            return np.asarray(((earned @ counts.T) / total)[:horizon].sum(axis=0))

    return estimate


ESTIMATORS: dict[Estimator, Callable[[WeightedSteps], Estimate]] = {
    "is": ordinary,
    "wis": weighted,
    "pdis": per_decision,
    "wpdis": weighted_per_decision,
}
