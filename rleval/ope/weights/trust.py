"""Diagnostics of importance weights, and the reasons not to trust them, each with what would help."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from rleval.ope.estimators import WeightedSteps
from rleval.ope.trust import MIN_EFFECTIVE_EPISODES, NEARER
from rleval.spaces.trees import Array

_MIN_IN_TAIL = 5
MEAN_WEIGHT_TOLERANCE = 0.05
UNSEEN_ACTIONS_PER_EPISODE = 0.001
HEAVIEST_TAIL, LARGEST_SHARE = 0.7, 0.05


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
    if len(np.unique(excess.astype(np.float32))) < _MIN_IN_TAIL:
        return math.nan
    points = 30 + int(math.sqrt(len(excess)))
    with np.errstate(all="ignore"):
        rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (
            3 * np.quantile(excess, 0.25)
        )
        shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
        rate = special.softmax(len(excess) * (np.log(-rates / shapes) - shapes - 1)) @ rates
        return float(np.log1p(-rate * excess).mean())


def weight_doubts(
    steps: WeightedSteps, figures: WeightFigures, where_certain: Array, advice: str
) -> Iterator[str]:
    """`where_certain` are the log-ratios of steps at which the behaviour policy had no other choice."""
    episodes = len(steps.rows.lengths)
    if -np.expm1(where_certain).sum() / episodes > UNSEEN_ACTIONS_PER_EPISODE:
        yield (
            "The log gives its actions probability 1 where the target would also take others, so it says "
            "nothing about those. Collect in mode sample or with epsilon, and log the probability under that."
        )
    if figures.ess < MIN_EFFECTIVE_EPISODES - 1e-6:
        yield (
            f"The effective sample size is {figures.ess:.1f} of {episodes} episodes, below "
            f"{MIN_EFFECTIVE_EPISODES}. {advice}"
        )
        return
    share = 1 / steps.relative_weights.sum()
    if figures.weight_tail > HEAVIEST_TAIL and share > LARGEST_SHARE:
        yield (
            f"The weights have a heavy tail (shape {figures.weight_tail:.2f}), and one episode carries "
            f"{share:.0%} of them, so larger ones are still to come. {NEARER}"
        )
    # Right probabilities on a log that covers the target's actions make the weights average 1.
    mean = figures.mean_weight
    error = figures.max_weight * steps.relative_weights.std(ddof=1) / math.sqrt(episodes)
    if not math.isfinite(mean) or abs(mean - 1) > max(3 * error, MEAN_WEIGHT_TOLERANCE):
        yield (
            f"The weights average {mean:.3g}, not 1: the target takes actions that the log lacks, or the "
            "logged probabilities are wrong."
        )


def unnormalised_doubts(figures: WeightFigures) -> Iterator[str]:
    """Whatever the cause, chance included, a plain mean of weighted values is off by about that factor."""
    if abs(figures.mean_weight - 1) > 2 * MEAN_WEIGHT_TOLERANCE:
        yield f"The weights average {figures.mean_weight:.2f}, which scales this estimate. Use `wis`."
