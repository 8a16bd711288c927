"""Reasons not to trust importance weights."""

from collections.abc import Iterator

import numpy as np

from rleval.ope.estimators import WeightedSteps
from rleval.trees import Array

MIN_EFFECTIVE_EPISODES = 30
MEAN_WEIGHT_TOLERANCE = 0.05
UNSEEN_ACTIONS_PER_EPISODE = 0.001


def weight_doubts(steps: WeightedSteps, is_certain: Array) -> Iterator[str]:
    """`is_certain` marks the steps where the behaviour policy would have taken no other action."""
    unseen = -np.expm1(steps.log_ratios[is_certain]).sum() / len(steps.lengths)
    if unseen > UNSEEN_ACTIONS_PER_EPISODE:
        yield (
            "The log gives its actions probability 1 where the target would also take others, so it says "
            "nothing about those. Collect in mode sample or with epsilon, and log the probability under that."
        )
    episodes, effective = len(steps.lengths), steps.effective_sample_size
    if effective < MIN_EFFECTIVE_EPISODES - 1e-6:
        yield (
            f"The effective sample size is {effective:.1f} of {episodes} episodes, below "
            f"{MIN_EFFECTIVE_EPISODES}. More episodes, a behaviour policy nearer the target, or a shorter "
            "horizon would help."
        )
        return
    # Right probabilities on a log that covers the target's actions make the weights average 1.
    with np.errstate(over="ignore"):
        largest = np.exp(steps.final_log_weights.max())
    mean = largest * steps.relative_weights.mean()
    error = largest * steps.relative_weights.std(ddof=1) / np.sqrt(episodes)
    if not np.isfinite(mean) or abs(mean - 1) > max(3 * error, MEAN_WEIGHT_TOLERANCE):
        yield (
            f"The weights average {mean:.3g}, not 1: the target takes actions that the log lacks, or the "
            "logged probabilities are wrong."
        )
