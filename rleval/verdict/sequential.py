"""The gate's looks: each check asks for more episodes until it is settled, or one stops the candidate."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from rleval.config.checks import Check, Criterion, GuardConfig, RequirementConfig
from rleval.config.gate import GateConfig
from rleval.config.gate_problems import share_problem
from rleval.config.looks import unseen_rate
from rleval.metrics.statistics import Interval, interval, is_share
from rleval.results import CheckRow, GateResult
from rleval.spaces.trees import Array
from rleval.verdict.checks import alone, combined, compared
from rleval.verdict.comparison import COUNT_AS_ONE, Verdict, look

Who = Literal["candidate", "champion"]


class Played(NamedTuple):
    """One policy's episodes so far, in one variant."""

    scores: Mapping[str, Array]
    """By metric, a score for each episode. Against opponents, a row of games for each seed."""
    independent: int | None = None
    """How many of them count, if the env repeats its luck."""
    is_exact: bool = False
    """Whether the env obeys its seed and has shown no luck, so that all the episodes are one."""
    opponents: Sequence[str] = ()
    """Against whom each game of a seed is."""

    def scores_for(self, check: Check) -> Array:
        """A score or a row of them for each seed. Only for a mean can a seed's games be averaged first.

        Any other statistic is of all the games, and its interval counts only the seeds.
        """
        scores = self.scores[check.metric]
        if check.against is not None:
            scores = scores[:, [each == check.against for each in self.opponents]]
        if scores.ndim == 1 or check.statistic != "mean":
            return scores
        is_rate = isinstance(check, RequirementConfig) and is_share(scores)
        return scores if is_rate else np.asarray(scores.mean(axis=1))


Play = Callable[[Who, str | None, int], Played]
"""Gives a policy's first n episodes in a variant, or in the env itself for None."""


def players(check: Criterion | RequirementConfig, has_champion: bool = True) -> tuple[Who, ...]:
    return ("candidate", "champion") if has_champion and isinstance(check, Criterion) else ("candidate",)


def decide(gate: GateConfig, confidence: float, play: Play, *, has_champion: bool = True) -> GateResult:
    """Episode i is the same for both policies, so their first n are pairs whoever has played more."""
    checks = [each for each in gate.checks if has_champion or not isinstance(each, GuardConfig)]
    judge, wanting = _Judge(gate, confidence, has_champion, {}), checks
    for size in gate.look_sizes:
        for key in dict.fromkeys(
            (who, each.played_in) for each in wanting for who in players(each, has_champion)
        ):
            judge.played[key] = play(*key, size)
        found = list(map(judge.look_at, checks))
        rows = [each.row for each in found]
        if any(each.stops for each in found):
            break
        wanting = [check for check, each in zip(checks, found, strict=True) if each.wants_more]
        if not wanting:
            break
    outcome, reason, lost_on = combined(rows)
    verdicts = [each.verdict.row() for each in found if each.verdict and found[0].verdict]
    looks = gate.look_sizes.index(size) + 1
    result = GateResult(outcome, reason, verdicts=verdicts, looks=looks, checks=rows, lost_on=lost_on)
    has_passed = outcome == "better" or (outcome == "first" and gate.requirements)
    fewest = min(each.seen for each in found if each.seen) if has_passed else 0
    if fewest and (rate := unseen_rate(fewest)) > (gate.unseen_rate or 1):
        reason = f"{fewest} episodes cannot exclude a failure in {rate:.1%} of episodes. {reason}".strip()
        return replace(result, reason=reason, unseen_rate=rate)
    return result


class _Look(NamedTuple):
    row: CheckRow
    verdict: Verdict | None = None
    has_seen_too_little: bool = False
    """Whether a pass must wait for it, because a rare failure may not have shown yet."""
    seen: int = 0
    """The episodes in which such a failure could have shown."""

    @property
    def stops(self) -> bool:
        return math.isnan(self.row["value"]) or self.row["outcome"] in ("regressed", "fails")

    @property
    def wants_more(self) -> bool:
        outcome = self.row["outcome"]
        may_yet_be_better = self.row["kind"] == "main" and outcome == "no_worse" and self.row["high"] > 0
        return outcome in ("inconclusive", "not_shown") or may_yet_be_better or self.has_seen_too_little


@dataclass(frozen=True)
class _Judge:
    gate: GateConfig
    confidence: float
    has_champion: bool
    played: dict[tuple[Who, str | None], Played]

    def look_at(self, check: Criterion | RequirementConfig) -> _Look:
        """On all the episodes that there are for it, whichever check asked for them."""
        sides = {who: self.played[who, check.played_in] for who in players(check, self.has_champion)}
        size = min(len(each.scores[check.metric]) for each in sides.values())
        scores = {who: each.scores_for(check)[:size] for who, each in sides.items()}
        counts = [min(size, each.independent or size) for each in sides.values()]
        is_exact = all(each.is_exact for each in sides.values())
        for who, values in scores.items():
            if undefined := int((~np.isfinite(values)).reshape(size, -1).any(axis=1).sum()):
                lack = f"The {who} has no finite {check.metric} in {undefined} of {size} episodes."
                nothing = Interval(math.nan, math.nan, math.nan)
                return _Look(alone(check, nothing, size, f"{lack} Give that metric a `default`."))
        if len(sides) == 2 and isinstance(check, Criterion):
            return self._against_champion(check, scores["candidate"], scores["champion"], counts, is_exact)
        return self._alone(check, scores["candidate"], counts[0], is_exact)

    def _against_champion(
        self, check: Criterion, mine: Array, theirs: Array, counts: list[int], is_exact: bool
    ) -> _Look:
        level, size = self.gate.comparison_level(self.confidence), len(mine)
        verdict = look(
            mine.ravel(), theirs.ravel(), check, level, for_skew=True, counts=(counts[0], counts[1])
        )
        is_short = size < self.gate.fewest_to_promote
        # No difference in any pair says little of a rare event, unless the margin of a share covers it.
        if check is not self.gate and check.against is None and verdict.low == verdict.high == 0:
            kind, share = check.summed_by
            if is_share(mine) and kind in ("mean", "cvar"):
                is_short |= unseen_rate(size) / share > verdict.margin
            else:
                is_short |= kind == "mean"
        if is_exact:
            verdict = replace(verdict, n=1, reason=COUNT_AS_ONE)
        return _Look(compared(check, verdict), verdict, is_short, max(counts))

    def _alone(self, check: Criterion | RequirementConfig, values: Array, n: int, is_exact: bool) -> _Look:
        level = self.gate.requirement_level(self.confidence)
        found = interval(check.summed_by, values.ravel(), check.direction, level, n)
        if not isinstance(check, RequirementConfig):
            return _Look(alone(check, found, 1 if is_exact else n))
        is_rate = check.statistic == "mean" and is_share(values) and min(map(abs, check.limits)) <= 1
        row = alone(check, found, n)
        if row["outcome"] == "not_shown":
            if n < len(values):
                row["reason"] = f"Only {n} of the {len(values)} episodes are independent."
            elif is_rate and (problem := share_problem(self.gate, check, self.confidence)):
                row["reason"] = f"As it is set, {problem}"
        return _Look(row, None, len(values) < self.gate.fewest_to_promote, n)
