"""Doubly robust estimators (Thomas and Brunskill, 2016): a model's value, corrected by importance weights."""

import numpy as np

from rleval.ope.estimators import DoublyRobust, WeightedSteps
from rleval.ope.intervals import Estimate, mean_of
from rleval.ope.weights.importance_sampling import per_decision, weighted_per_decision
from rleval.spaces.trees import Array


def doubly_robust(residuals: WeightedSteps, first_values: Array) -> Estimate:
    """1/n sum_i (V(s_i0) + sum_t gamma^t w_it d_it), on the residuals d = r + gamma V(s') - Q(s, a)."""
    start, correction = mean_of(first_values), per_decision(residuals)
    return lambda counts: np.asarray(start(counts) + correction(counts))


def weighted_doubly_robust(residuals: WeightedSteps, first_values: Array) -> Estimate:
    """The same with weights that sum to 1 at each time. Once all are 0, the model stands uncorrected."""
    start, correction = mean_of(first_values), weighted_per_decision(residuals, unweighted=0.0)
    return lambda counts: np.asarray(start(counts) + correction(counts))


DR = DoublyRobust(doubly_robust, preference=4)
WDR = DoublyRobust(weighted_doubly_robust, preference=7)
