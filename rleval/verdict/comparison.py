"""One look at two sets of scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, cast

import numpy as np

from rleval.config.base import checked_options
from rleval.config.checks import Comparison, Criterion, Term
from rleval.config.looks import unseen_rate
from rleval.config.metrics import Measuring
from rleval.config.statistics import Direction
from rleval.datasets import Dataset
from rleval.metrics.result import EvaluationResult, measured
from rleval.metrics.statistics import difference, is_share, sign_of, value_of
from rleval.metrics.units import unit_means
from rleval.results import VerdictRow
from rleval.spaces.trees import Array
from rleval.verdict.comparable import Side, independent, pairs_of, require_comparable

Outcome = Literal["better", "regressed", "no_worse", "inconclusive"]

COUNT_AS_ONE = "All the episodes are the same, so they count as one."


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
    """The candidate's statistic less the baseline's, turned so that above 0 is better in either direction."""
    low: float
    """The lower end of the difference's interval."""
    high: float
    """Its upper end."""
    probability_of_improvement: float
    """How often a candidate's episode beats the baseline's. A tie counts half."""
    n: int
    """The number of pairs or, unpaired, of the candidate's episodes. Games of one seed count as one."""
    unseen_rate: float
    """A failure this rare could well have missed all `n` episodes: about 3/n."""
    candidate: float
    """The candidate's own `statistic`."""
    baseline: float
    """The baseline's."""
    margin: float
    """How much worse still counts as no worse, in the metric's units."""
    metric: str
    """The name of what was compared."""
    direction: Direction
    """`max` if more of the metric is better, and `min` if less is."""
    reason: str = ""
    """What the interval does not show, such as that there were too few episodes."""
    statistic: str = "mean"
    """What `candidate` and `baseline` are of the metric, such as `median` or `cvar_0.05`."""

    def row(self) -> VerdictRow:
        """The verdict as a dict."""
        return cast(VerdictRow, asdict(self))


@checked_options
def compare(
    candidate: Any,
    baseline: Any,
    *,
    metric: str = "return",
    statistic: str | Mapping[str, float] = "mean",
    direction: Direction = "max",
    margin: float | str = 0.0,
    confidence: float = 0.95,
    paired: bool = True,
    allow_different: Sequence[Term] = (),
) -> Verdict:
    """Say whether the candidate's episodes are better than the baseline's, and how sure that is.

    Args:
        candidate: A result, a dataset or rows of `episodes`, which are paired by seed, or an array of scores,
            which are paired by position.
        baseline: The same, for the policy that it is compared with.
        metric: The metric that is compared.
        statistic: `"mean"`, `"median"`, `"iqm"`, `{"quantile": 0.05}`, or `{"cvar": 0.05}` for the mean of
            the worst 5% of the episodes.
        direction: `"max"` if a higher value is better, and `"min"` if a lower one is.
        margin: How much worse still counts as no worse: a number, or a percentage such as `"5%"` of the
            baseline's absolute value.
        confidence: The level of the two-sided interval.
        paired: Whether both met the same episodes.
        allow_different: Two that differ in their `env`, `wrappers`, `mode`, `limit`, `gamma` or the
            definition of the `metric` are refused, unless this names that.

    Returns:
        The verdict. Its `outcome` is the first that holds: `better` if `low > 0`, `regressed` if
        `high < -margin`, `no_worse` if `low >= -margin`, or else `inconclusive`, as with too few episodes.

    Example:
        >>> import numpy as np, rleval
        >>> steady, risky = np.full(400, 10), np.resize([15] * 19 + [-20], 400)
        >>> rleval.compare(risky, steady).outcome
        'better'
        >>> rleval.compare(risky, steady, statistic={"cvar": 0.1}).outcome
        'regressed'
    """
    settings = Comparison.of_options(
        metric=metric,
        statistic=statistic,
        direction=direction,
        margin=margin,
        confidence=confidence,
        paired=paired,
        allow_different=allow_different,
    )
    mine = Side.of(measured_like(candidate, baseline), metric, "candidate")
    theirs = Side.of(measured_like(baseline, candidate), metric, "baseline")
    require_comparable(mine, theirs, metric, settings.allow_different)
    scores, units = (mine.scores, theirs.scores), (mine.units, theirs.units)
    if settings.paired:
        my_places, their_places = pairs_of(mine, theirs)
        scores = mine.scores[my_places], theirs.scores[their_places]
        shared = _shared_units(mine, my_places, theirs, their_places)
        units = shared, shared
    counts = independent(mine, theirs)
    if settings.paired and units[0] is not None:
        counts = min(counts[0], seeds := len(np.unique(units[0]))), min(counts[1], seeds)
    if settings.statistic == "mean":  # Any other is of all the games, and its interval counts the seeds.
        scores = unit_means(scores[0], units[0]), unit_means(scores[1], units[1])
    verdict = look(*scores, settings, settings.confidence, paired=settings.paired, counts=counts)
    if all(map(is_share, scores)) and verdict.low == verdict.high != 0:
        verdict = _if_enough(verdict, min(counts), fewest_needed(settings.confidence, 1 / 2))
    # An env that obeys its seed, and showed no luck, gives a verdict with no spread from one episode.
    if all(each.is_one_episode and each.origin.luck == "none" for each in (mine, theirs)):
        return replace(verdict, n=1, reason=COUNT_AS_ONE)
    return verdict


def _shared_units(mine: Side, my_places: Array, theirs: Side, their_places: Array) -> Array | None:
    """Of the pairs. A bare array of scores has those of the table that it is paired with."""
    if mine.units is not None:
        return np.asarray(mine.units[my_places])
    return None if theirs.units is None else np.asarray(theirs.units[their_places])


def measured_like(source: Any, other: Any) -> Any:
    """A dataset is measured as the result that it is compared with was."""
    if not isinstance(source, Dataset):
        return source
    return measured(source, (other.measuring if isinstance(other, EvaluationResult) else None) or Measuring())


def outcome_of(low: float, high: float, margin: float) -> Outcome:
    if low > 0:
        return "better"
    if high < -margin:
        return "regressed"
    return "no_worse" if low >= -margin else "inconclusive"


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
    """`counts` are each side's independent episodes, where some are copies."""
    sizes = list(counts or (len(candidate), len(baseline)))
    sizes = [max(sizes)] if paired else sizes
    statistic, direction, sign = criterion.summed_by, criterion.direction, sign_of(criterion.direction)
    mine, theirs = sign * candidate, sign * baseline
    if paired:
        improvement = (np.sign(mine - theirs).mean() + 1) / 2
    else:
        ordered = np.sort(theirs)
        ranks = ordered.searchsorted(mine, "left") + ordered.searchsorted(mine, "right")
        improvement = ranks.mean() / (2 * len(theirs))
    is_same, (gain, low, high) = paired and np.array_equal(mine, theirs), (0.0, 0.0, 0.0)
    if not is_same:
        pair = (candidate, baseline) if sign > 0 else (baseline, candidate)
        gain, low, high = difference(
            statistic, *pair, direction, confidence, paired=paired, sizes=sizes[::sign], for_skew=for_skew
        )
    values = [value_of(statistic, each, direction) for each in (candidate, baseline)]
    margin = criterion.margin_for(values[1])
    verdict = Verdict(
        outcome=outcome_of(low, high, margin),
        difference=gain + 0.0,
        low=low + 0.0,
        high=high + 0.0,
        probability_of_improvement=float(improvement),
        n=sizes[0],
        unseen_rate=unseen_rate(sizes[0]),
        candidate=values[0],
        baseline=values[1],
        margin=margin,
        metric=criterion.metric,
        direction=direction,
        statistic=str(statistic),
    )
    if is_same:
        return verdict
    return _if_enough(verdict, min(sizes), max(fewest_needed(confidence, 1 / 4), statistic.fewest))


def fewest_needed(confidence: float, chance: float) -> int:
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
