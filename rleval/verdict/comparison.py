"""One look at two sets of scores."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, assert_never, cast

import numpy as np
from scipy import special

from rleval.config.base import checked_options
from rleval.config.gate import Comparison, Criterion, Direction, Term
from rleval.config.metrics import Measuring
from rleval.datasets import Dataset
from rleval.metrics.result import EvaluationResult, measured
from rleval.results import VerdictRow
from rleval.spaces.trees import Array
from rleval.verdict.comparable import Side, independent, pairs_of, require_comparable

Outcome = Literal["better", "regressed", "no_worse", "inconclusive"]


@dataclass(frozen=True)
class Verdict:
    """What `compare` returns: the outcome, and the figures that it rests on.

    Example:
        >>> import rleval
        >>> verdict = rleval.compare([3, 5, 4, 6] * 5, [1, 2, 3, 4] * 5)
        >>> verdict.outcome, verdict.candidate, verdict.baseline, verdict.difference, verdict.n
        ('better', 4.5, 2.5, 2.0, 20)
    """

    outcome: Outcome
    """`better`, `no_worse`, `inconclusive` or `regressed`."""
    difference: float
    """The candidate's mean less the baseline's, turned so that above 0 is better in either direction."""
    low: float
    """The lower end of the difference's interval."""
    high: float
    """Its upper end."""
    probability_of_improvement: float
    """How often a candidate's episode beats the baseline's. A tie counts half."""
    n: int
    """The number of pairs or, unpaired, of the candidate's episodes."""
    unseen_rate: float
    """A failure this rare could well have missed all `n` episodes: about 3/n."""
    candidate: float
    """The candidate's mean."""
    baseline: float
    """The baseline's mean."""
    margin: float
    """How much worse still counts as no worse, in the metric's units."""
    metric: str
    """The name of what was compared."""
    direction: Direction
    """`max` if more of the metric is better, and `min` if less is."""
    reason: str = ""
    """What the interval does not show, such as that there were too few episodes."""

    def row(self) -> VerdictRow:
        """The verdict as a dict."""
        return cast(VerdictRow, asdict(self))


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
    allow_different: Sequence[Term] = (),
) -> Verdict:
    """Compare results, datasets or rows of `episodes`, paired by seed, or arrays, paired by position.

    The outcome is the first that holds: `better` if low > 0, `regressed` if high < -margin, `no_worse`
    if low >= -margin, or else `inconclusive`, as it is with too few episodes. A margin such as "5%" is of
    the baseline's absolute mean. Two that differ in their `env`, `wrappers`, `mode`, `limit`, `gamma` or the
    definition of the `metric` are refused, unless `allow_different` names that.
    """
    settings = Comparison.of_options(
        metric=metric,
        direction=direction,
        margin=margin,
        confidence=confidence,
        paired=paired,
        allow_different=allow_different,
    )
    mine = Side.of(_measured_like(candidate, baseline), metric, "candidate")
    theirs = Side.of(_measured_like(baseline, candidate), metric, "baseline")
    require_comparable(mine, theirs, metric, settings.allow_different)
    scores = mine.scores, theirs.scores
    if settings.paired:
        my_places, their_places = pairs_of(mine, theirs)
        scores = mine.scores[my_places], theirs.scores[their_places]
    counts = independent(mine, theirs)
    verdict = look(*scores, settings, settings.confidence, paired=settings.paired, counts=counts)
    if all(np.isin(each, (0, 1)).all() for each in scores) and verdict.low == verdict.high != 0:
        verdict = _if_enough(verdict, min(counts), _fewest(settings.confidence, 1 / 2))
    return with_copies_as_one(verdict, mine, theirs)


def _measured_like(source: Any, other: Any) -> Any:
    """A dataset is measured as the result that it is compared with was."""
    if not isinstance(source, Dataset):
        return source
    return measured(source, (other.measuring if isinstance(other, EvaluationResult) else None) or Measuring())


def with_copies_as_one(verdict: Verdict, *sides: Side) -> Verdict:
    """An env that obeys its seed, and showed no luck, gives a verdict with no spread from one episode."""
    if all(each.is_one_episode and each.origin.luck == "none" for each in sides):
        return replace(verdict, n=1, reason="All the episodes are the same, so they count as one.")
    return verdict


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
    counts: tuple[int, int] | None = None,
) -> Verdict:
    """Student's interval on the paired differences, or Welch's. `for_skew` widens it towards a long tail.

    `counts` are each side's independent episodes, where some are copies.
    """
    sizes = list(counts or (len(candidate), len(baseline)))
    sizes = [max(sizes)] if paired else sizes
    mine, theirs = (sign_of(criterion.direction) * scores for scores in (candidate, baseline))
    if paired:
        difference, samples = float((mine - theirs).mean()), [mine - theirs]
        improvement = (np.sign(mine - theirs).mean() + 1) / 2
    else:
        difference, samples = float(mine.mean() - theirs.mean()), [mine, theirs]
        ordered = np.sort(theirs)
        ranks = ordered.searchsorted(mine, "left") + ordered.searchsorted(mine, "right")
        improvement = ranks.mean() / (2 * len(theirs))
    half = 0.0 if paired and np.array_equal(mine, theirs) else _half_width(samples, sizes, confidence)
    low, high, margin = difference - half, difference + half, criterion.margin_for(float(baseline.mean()))
    if for_skew and half > 0:
        further = _skew_allowance(mine - theirs, confidence)
        low, high = low + min(further, 0), high + max(further, 0)
    verdict = Verdict(
        outcome=outcome_of(low, high, margin),
        difference=difference + 0.0,
        low=low + 0.0,
        high=high + 0.0,
        probability_of_improvement=float(improvement),
        n=sizes[0],
        unseen_rate=unseen_rate(sizes[0]),
        candidate=float(candidate.mean()),
        baseline=float(baseline.mean()),
        margin=margin,
        metric=criterion.metric,
        direction=criterion.direction,
    )
    if paired and np.array_equal(mine, theirs):
        return verdict
    return _if_enough(verdict, min(sizes), _fewest(confidence, 1 / 4))


def _fewest(confidence: float, chance: float) -> int:
    """The episodes at which one of two equal policies seldom wins them all, with `chance` of winning each.

    Policies that succeed half the time have a chance of 1/4. If all results are 0 on one side and 1 on the
    other, there is no spread to go by, and only the sign test's 1/2 is safe.
    """
    return max(math.ceil(math.log((1 - confidence) / 2, chance)), 2)


def _if_enough(verdict: Verdict, episodes: int, fewest: int) -> Verdict:
    if episodes >= fewest:
        return verdict
    reason = (
        f"Too few pairs or episodes: a verdict needs {fewest} that are independent, and there are {episodes}."
    )
    if verdict.low == verdict.high:
        verdict = replace(verdict, low=math.nan, high=math.nan)
    return replace(verdict, outcome="inconclusive", reason=reason)


def _skew_allowance(gains: Array, confidence: float) -> float:
    """How far skewness moves the ends of a mean's interval: the first Cornish-Fisher term (Johnson, 1978)."""
    centred, z = gains - gains.mean(), special.ndtri((1 + confidence) / 2)
    return float((centred**3).mean() / (centred**2).mean() * (2 * z**2 + 1) / (6 * len(gains)))


def _half_width(samples: list[Array], sizes: list[int], confidence: float) -> float:
    if min(sizes) < 2:
        return math.nan
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    if not variances.any():
        return 0.0
    freedom = 1 / ((variances / variances.sum()) ** 2 / (np.array(sizes) - 1)).sum()
    return float(special.stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variances.sum()))
