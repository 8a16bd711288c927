"""One look at each kind of check, and the outcome that all the checks give together."""

import math
from collections.abc import Sequence
from typing import Literal, cast

from rleval.config.checks import Check, Criterion, RequirementConfig
from rleval.config.gate import GateConfig
from rleval.metrics.statistics import Interval
from rleval.results import CheckRow, GateOutcome, name_of
from rleval.verdict.comparison import Verdict


def _kind(check: Check) -> Literal["main", "guard", "requirement"]:
    if isinstance(check, RequirementConfig):
        return "requirement"
    return "main" if isinstance(check, GateConfig) else "guard"


def _of_opponent(check: Check, row: CheckRow) -> CheckRow:
    if check.against is not None:
        row["opponent"] = check.against
    return row


def compared(check: Check, verdict: Verdict) -> CheckRow:
    row = CheckRow(
        kind=_kind(check),
        metric=verdict.metric,
        statistic=verdict.statistic,
        variant=check.played_in,
        value=verdict.difference,
        low=verdict.low,
        high=verdict.high,
        outcome=verdict.outcome,
        episodes=verdict.n,
        direction=verdict.direction,
        candidate=verdict.candidate,
        champion=verdict.baseline,
        margin=verdict.margin,
        at_least=None,
        at_most=None,
        probability_of_improvement=verdict.probability_of_improvement,
        reason=verdict.reason,
    )
    return _of_opponent(check, row)


def alone(check: Criterion | RequirementConfig, found: Interval, episodes: int, reason: str = "") -> CheckRow:
    """A requirement, or a check that has nothing to compare: no champion, or no finite scores."""
    outcome, at_least, at_most = "first", None, None
    if isinstance(check, RequirementConfig):
        (low, high), at_least, at_most = check.limits, check.at_least, check.at_most
        is_inside, is_outside = low <= found.low and found.high <= high, found.high < low or found.low > high
        outcome = "holds" if is_inside else "fails" if is_outside else "not_shown"
    elif math.isnan(found.value):
        outcome = "inconclusive"
    row = CheckRow(
        kind=_kind(check),
        metric=check.metric,
        statistic=str(check.summed_by),
        variant=check.played_in,
        value=found.value,
        low=found.low,
        high=found.high,
        outcome=outcome,
        episodes=episodes,
        direction=check.direction,
        candidate=found.value,
        champion=None,
        margin=None,
        at_least=at_least,
        at_most=at_most,
        probability_of_improvement=None,
        reason=reason,
    )
    return _of_opponent(check, row)


def combined(checks: Sequence[CheckRow]) -> tuple[GateOutcome, str, CheckRow | None]:
    """The outcome, its reason, and the check that the candidate lost on.

    A guard or a requirement must be shown to hold. Not having been seen to fail is not enough.
    """
    main, *others = checks

    def having(outcome: str) -> tuple[list[CheckRow], str]:
        found = [each for each in others if each["outcome"] == outcome]
        return found, ", ".join(map(name_of, found))

    def with_reasons(text: str, rows: Sequence[CheckRow]) -> str:
        return " ".join(filter(None, [text, *dict.fromkeys(each["reason"] for each in rows)]))

    broken, names = having("regressed")
    if broken or main["outcome"] == "regressed":
        lost_on = main if main["outcome"] == "regressed" else broken[0]
        if lost_to := [each for each in broken if "opponent" in each]:  # It tells more than the pool's mean.
            lost_on = min(lost_to, key=lambda each: each["value"])
        return "regressed", f"The guard on {names} failed." if broken else "", lost_on
    failed, names = having("fails")
    if failed:
        return "blocked", f"The requirement on {names} fails.", failed[0]
    if undefined := [each for each in checks if math.isnan(each["value"])]:
        is_required = any(each["outcome"] == "not_shown" for each in others)
        return "blocked" if is_required else "inconclusive", with_reasons("", undefined), None
    unmet, names = having("not_shown")
    if unmet:
        return "blocked", with_reasons(f"The requirement on {names} is not shown to hold.", unmet), unmet[0]
    unproven, names = having("inconclusive")
    if main["outcome"] == "inconclusive":
        return "inconclusive", with_reasons("", [main, *unproven]), main
    if unproven:
        margin = "an `opponent_margin`" if "opponent" in unproven[0] else "a margin"
        advice = "" if any(each["reason"] for each in unproven) else f" Give it {margin}, or more episodes."
        reason = with_reasons(f"The guard on {names} is not shown to hold.{advice}", unproven)
        return "inconclusive", reason, unproven[0]
    return cast(GateOutcome, main["outcome"]), "", None
