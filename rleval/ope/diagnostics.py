"""Figures that describe importance weights."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from rleval.ope.estimators import WeightedSteps
from rleval.spaces.trees import Array

_LEAST_IN_TAIL = 5


class WeightFigures(NamedTuple):
    """Of the episodes' final weights."""

    ess: float = math.nan
    mean_weight: float = math.nan
    max_weight: float = math.nan
    weight_tail: float = math.nan


def weight_figures(steps: WeightedSteps) -> WeightFigures:
    if not steps.overlaps:
        return WeightFigures(0.0, 0.0, 0.0)
    with np.errstate(over="ignore"):
        largest = float(np.exp(steps.final_log_weights.max()))
    weights = steps.relative_weights
    return WeightFigures(
        steps.effective_sample_size, largest * float(weights.mean()), largest, tail_shape(weights)
    )


def tail_shape(weights: Array) -> float:
    """The shape k of a generalised Pareto law for the largest weights (Zhang and Stephens, 2009).

    Above 0.5 their variance is infinite, and above 0.7 no practical amount of data gives a reliable mean
    (Vehtari et al., 2024). NaN where the largest are too few, or take only a few values.
    """
    size = int(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    largest = np.sort(weights)[-size - 1 :]
    excess = (largest - largest[0])[largest > largest[0] * (1 + 1e-4)]
    if len(np.unique(excess.astype(np.float32))) < _LEAST_IN_TAIL:
        return math.nan
    points = 30 + int(math.sqrt(len(excess)))
    with np.errstate(all="ignore"):
        rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (
            3 * np.quantile(excess, 0.25)
        )
        shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
        rate = special.softmax(len(excess) * (np.log(-rates / shapes) - shapes - 1)) @ rates
        return float(np.log1p(-rate * excess).mean())
