"""One look at two sets of scores."""

import math
from dataclasses import dataclass
from typing import Any, Literal, assert_never

import numpy as np
import pandas as pd
from scipy import special

from rleval.config.base import checked_options
from rleval.config.gate import Comparison, Criterion, Direction
from rleval.datasets import Dataset
from rleval.errors import InputError, brief, not_allowed
from rleval.metrics import EvaluationResult, measure
from rleval.trees import Array

Outcome = Literal["better", "regressed", "no_worse", "inconclusive"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    difference: float
    """The candidate's mean less the baseline's, turned so that above 0 is better in either direction."""
    low: float
    high: float
    probability_of_improvement: float
    """How often a candidate's episode beats the baseline's. A tie counts half."""
    n: int
    """The number of pairs or, unpaired, of the candidate's episodes."""
    unseen_rate: float
    """A failure this rare could well have missed all `n` episodes: about 3/n."""
    candidate: float
    baseline: float
    margin: float
    metric: str
    direction: Direction


@checked_options
def compare(
    candidate: Any,
    baseline: Any,
    *,
    metric: str = "return",
    direction: Direction = "max",
    margin: float | str = 0.0,
    confidence: float = 0.95,
    paired: bool = True,
) -> Verdict:
    """Compare evaluation results or datasets, paired by seed, or arrays of scores, paired by position.

    The outcome is the first that holds: `better` if low > 0, `regressed` if high < -margin, `no_worse`
    if low >= -margin, or else `inconclusive`. A margin such as "5%" is of the baseline's absolute mean.
    """
    settings = Comparison.of_options(
        metric=metric, direction=direction, margin=margin, confidence=confidence, paired=paired
    )
    mine, my_seeds = _scores(candidate, metric, "candidate")
    theirs, their_seeds = _scores(baseline, metric, "baseline")
    if settings.paired:
        if len(mine) != len(theirs):
            raise InputError(
                f"{len(mine)} scores cannot be paired with {len(theirs)}. Compare them unpaired."
            )
        if my_seeds is not None and their_seeds is not None:
            if my_seeds.hasnans or their_seeds.hasnans or sorted(my_seeds) != sorted(their_seeds):
                raise InputError(
                    "The two do not have the same seeds, so their episodes cannot be paired. Evaluate both "
                    "with one seed, or compare them unpaired."
                )
            mine = mine[np.argsort(my_seeds.to_numpy(), kind="stable")]
            theirs = theirs[np.argsort(their_seeds.to_numpy(), kind="stable")]
    return look(mine, theirs, settings, settings.confidence, paired=settings.paired)


def _scores(source: Any, metric: str, who: str) -> tuple[Array, "pd.Series[Any] | None"]:
    if isinstance(source, Dataset):
        source = measure(source)
    seeds = None
    if isinstance(source, EvaluationResult):
        if metric not in source.summary.index:
            raise InputError(f"metric: {not_allowed(metric, source.summary.index)}")
        source, seeds = source.episodes[metric], source.episodes["seed"]
    try:
        scores = np.asarray(source, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"The {who} is {brief(source)}, not an evaluation result or an array of scores."
        ) from None
    if scores.ndim != 1 or not scores.size:
        raise InputError(f"The {who} needs one score per episode, but has an array of shape {scores.shape}.")
    if undefined := int((~np.isfinite(scores)).sum()):
        raise InputError(
            f"The {who} has no finite {metric} in {undefined} of {scores.size} episodes, and leaving those "
            "out could flatter it. Give the metric a `default`."
        )
    return scores, seeds


def sign_of(direction: Direction) -> int:
    match direction:
        case "max":
            return 1
        case "min":
            return -1
        case _:
            assert_never(direction)


def outcome_of(low: float, high: float, margin: float) -> Outcome:
    if low > 0:
        return "better"
    if high < -margin:
        return "regressed"
    return "no_worse" if low >= -margin else "inconclusive"


def unseen_rate(episodes: int) -> float:
    return float(1 - 0.05 ** (1 / episodes))


def look(
    candidate: Array,
    baseline: Array,
    criterion: Criterion,
    confidence: float,
    *,
    paired: bool = True,
    for_skew: bool = False,
) -> Verdict:
    """Student's interval on the paired differences, or Welch's. `for_skew` widens it towards a long tail."""
    mine, theirs = (sign_of(criterion.direction) * scores for scores in (candidate, baseline))
    if paired:
        difference, samples = float((mine - theirs).mean()), [mine - theirs]
        improvement = (np.sign(mine - theirs).mean() + 1) / 2
    else:
        difference, samples = float(mine.mean() - theirs.mean()), [mine, theirs]
        ordered = np.sort(theirs)
        ranks = ordered.searchsorted(mine, "left") + ordered.searchsorted(mine, "right")
        improvement = ranks.mean() / (2 * len(theirs))
    half = 0.0 if paired and np.array_equal(mine, theirs) else _half_width(samples, confidence)
    low, high, margin = difference - half, difference + half, criterion.margin_for(float(baseline.mean()))
    if for_skew and half > 0:
        further = _skew_allowance(mine - theirs, confidence)
        low, high = low + min(further, 0), high + max(further, 0)
    return Verdict(
        outcome=outcome_of(low, high, margin),
        difference=difference + 0.0,
        low=low + 0.0,
        high=high + 0.0,
        probability_of_improvement=float(improvement),
        n=len(mine),
        unseen_rate=unseen_rate(len(mine)),
        candidate=float(candidate.mean()),
        baseline=float(baseline.mean()),
        margin=margin,
        metric=criterion.metric,
        direction=criterion.direction,
    )


def _skew_allowance(gains: Array, confidence: float) -> float:
    """How far skewness moves the ends of a mean's interval: the first Cornish-Fisher term (Johnson, 1978)."""
    centred, z = gains - gains.mean(), special.ndtri((1 + confidence) / 2)
    return float((centred**3).mean() / (centred**2).mean() * (2 * z**2 + 1) / (6 * len(gains)))


def _half_width(samples: list[Array], confidence: float) -> float:
    if min(map(len, samples)) < 2:
        return math.nan
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not variances.any():
        return 0.0
    freedom = 1 / ((variances / variances.sum()) ** 2 / [len(sample) - 1 for sample in samples]).sum()
    return float(special.stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variances.sum()))
