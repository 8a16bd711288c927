"""Rules are found on one half of the pairs, and count only if the other half confirms them."""

import math
from dataclasses import dataclass

import numpy as np

from rleval.config.checks import Comparison
from rleval.metrics.statistics import sign_of
from rleval.spaces.trees import Array
from rleval.verdict.comparison import Verdict, compare
from rleval.verdict.explanation.features import Starts
from rleval.verdict.explanation.rules import Rule
from rleval.verdict.explanation.search import FEWEST_PAIRS, proposals

FEWEST_TO_SEARCH = 4 * FEWEST_PAIRS
_ROUNDING = 1e-6
"""Of the scores. Rewards are often float32, so an even loss is not exactly even."""
_MOST_SHUFFLES = 20_000


@dataclass(frozen=True)
class Segment:
    rule: Rule
    verdict: Verdict
    """Of the confirming pairs for which the rule holds."""
    share: float


def halves(pairs: int) -> tuple[Array, Array]:
    """The rows that search and those that confirm. The same pairs always give the same answer."""
    order = np.random.default_rng(0).permutation(pairs)
    return np.sort(order[: pairs // 2]), np.sort(order[pairs // 2 :])


def confirmed_segments(starts: Starts, mine: Array, theirs: Array, settings: Comparison) -> list[Segment]:
    """Worst first.

    Rules are tested in the order in which they were found, until one fails. That holds the chance of any
    false rule at the level of a single test, however many were tried.
    """
    if len(mine) < FEWEST_TO_SEARCH or not starts.features:
        return []
    gains, (searching, confirming) = sign_of(settings.direction) * (mine - theirs), halves(len(mine))
    values, found = starts.values[confirming], []
    unexplained = np.ones(len(confirming), bool)
    for rule in proposals(starts, searching, gains):
        holds = rule.holds(values)
        inside, rest = confirming[holds & unexplained], confirming[~holds & unexplained]
        if min(len(inside), len(rest)) < FEWEST_PAIRS:
            break
        rounding = _ROUNDING * max(float(np.abs(theirs[each]).mean()) for each in (inside, rest))
        if not _stands_out(gains[inside], gains[rest], rounding, settings.confidence):
            break
        # Where it overlaps an earlier rule, it must be worse without that rule's pairs too.
        alone, verdict = (verdict_on(each, mine, theirs, settings) for each in (inside, confirming[holds]))
        if {alone.outcome, verdict.outcome} != {"regressed"} or alone.difference > -rounding:
            break
        found.append(Segment(rule, verdict, float(holds.mean())))
        unexplained &= ~holds
    return sorted(found, key=lambda each: each.verdict.difference)


def verdict_on(rows: Array, mine: Array, theirs: Array, settings: Comparison) -> Verdict:
    return compare(mine[rows], theirs[rows], direction=settings.direction, confidence=settings.confidence)


def _stands_out(inside: Array, rest: Array, rounding: float, confidence: float) -> bool:
    """Whether the mean gain inside is below that of the rest, by two tests that must both agree.

    Welch's holds where the spread depends on the start, and the permutation test where gains are far from
    normal, as those of a 0/1 metric are.
    """
    if compare(inside, rest, paired=False, margin=rounding, confidence=confidence).outcome != "regressed":
        return False
    level, generator = (1 - confidence) / 2, np.random.default_rng(0)
    shuffles, gains = min(math.ceil(10 / level), _MOST_SHUFFLES), np.concatenate([inside, rest])
    seen = inside.sum() + 1e-9 * np.abs(inside).sum()
    as_low = sum(generator.choice(gains, len(inside), replace=False).sum() <= seen for _ in range(shuffles))
    return bool(as_low + 1 <= max(level * (shuffles + 1), 1))
