"""Several looks at a growing set of paired episodes, with the error rate held across them (Pocock, 1977)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import assert_never

import numpy as np
from scipy import optimize, special

from rleval.config.gate import GateConfig
from rleval.spaces.trees import Array
from rleval.verdict.comparison import Outcome, Verdict, look

Scores = Mapping[str, Array]
"""By metric, a score for each episode so far."""

_GRID = 601


@dataclass(frozen=True)
class Conclusion:
    outcome: Outcome
    verdicts: list[Verdict]
    """For the gate's metric, and then for each guard."""
    looks: int
    reason: str = ""


def look_sizes(gate: GateConfig) -> tuple[int, ...]:
    """The episodes double from look to look, but for a last step that would add less than a half."""
    sizes = [gate.first_look]
    while sizes[-1] < gate.max_episodes:
        sizes.append(2 * sizes[-1] if 3 * sizes[-1] <= gate.max_episodes else gate.max_episodes)
    return tuple(sizes)


@cache
def confidence_per_look(sizes: tuple[int, ...], confidence: float) -> float:
    """The level at which all the looks' intervals together hold the truth with `confidence`."""
    if len(sizes) == 1:
        return confidence
    alone, bonferroni = (-float(special.ndtri((1 - confidence) / (2 * count))) for count in (1, len(sizes)))
    if _staying_inside(sizes, alone) >= confidence or _staying_inside(sizes, bonferroni) <= confidence:
        bound = bonferroni  # The grid cannot resolve this level, or looks this close together.
    else:
        bound = optimize.brentq(lambda bound: _staying_inside(sizes, bound) - confidence, alone, bonferroni)
    return float(1 - 2 * special.ndtr(-bound))


def _staying_inside(sizes: tuple[int, ...], bound: float) -> float:
    """The chance that a sum of standard normal steps is within `bound` standard errors of 0 at every look."""
    places, masses = np.zeros(1), np.ones(1)
    for before, size in pairwise((0, *sizes)):
        edges = np.linspace(-bound, bound, _GRID) * np.sqrt(size)
        masses = masses @ np.diff(special.ndtr((edges - places[:, None]) / np.sqrt(size - before)))
        places = (edges[1:] + edges[:-1]) / 2
    return float(masses.sum())


def decide(
    gate: GateConfig,
    confidence: float,
    play: Callable[[int], tuple[Scores, Scores]],
    counts: Callable[[], tuple[int, int] | None] = lambda: None,
) -> Conclusion:
    """Look until the outcome is settled. `play(n)` gives the candidate's and champion's first n scores.

    `counts()` then gives how many of them are independent.
    """
    sizes, criteria = look_sizes(gate), [gate, *gate.guards]
    level = confidence_per_look(sizes, 1 - (1 - confidence) / len(criteria))
    for looks, size in enumerate(sizes, start=1):
        mine, theirs = play(size)
        for (who, scores), name in product(
            (("candidate", mine), ("champion", theirs)), (each.metric for each in criteria)
        ):
            if undefined := int((~np.isfinite(scores[name])).sum()):
                reason = f"The {who} has no finite {name} in {undefined} of {size} episodes."
                return Conclusion("inconclusive", [], looks, f"{reason} Give that metric a `default`.")
        verdicts = [
            look(mine[each.metric], theirs[each.metric], each, level, for_skew=True, counts=counts())
            for each in criteria
        ]
        conclusion = combined(verdicts, looks)
        if not _is_open(conclusion, mine):
            break
    return conclusion


def _is_open(conclusion: Conclusion, scores: Scores) -> bool:
    main, *guards = conclusion.verdicts
    match conclusion.outcome:
        case "inconclusive":
            return True
        case "regressed":
            return False
        case "no_worse":
            return main.high > 0  # It may yet turn out better.
        case "better":
            return any(_has_seen_too_little(guard, scores[guard.metric]) for guard in guards)
        case _:
            assert_never(conclusion.outcome)


def _has_seen_too_little(guard: Verdict, scores: Array) -> bool:
    """No difference in any pair says little of a rare event, unless the margin of a share covers it."""
    is_covered = np.isin(scores, (0, 1)).all() and guard.unseen_rate <= guard.margin
    return guard.low == guard.high == 0 and not is_covered


def combined(verdicts: list[Verdict], looks: int) -> Conclusion:
    """A guard must be shown to hold. Not having been seen to fail is not enough."""
    main, *guards = verdicts
    if broken := [guard.metric for guard in guards if guard.outcome == "regressed"]:
        return Conclusion("regressed", verdicts, looks, f"The guard on {', '.join(broken)} failed.")
    unproven = [guard.metric for guard in guards if guard.outcome == "inconclusive"]
    if unproven and main.outcome in ("better", "no_worse"):
        reason = (
            f"The guard on {', '.join(unproven)} is not shown to hold. Give it a margin, or more episodes."
        )
        return Conclusion("inconclusive", verdicts, looks, reason)
    return Conclusion(main.outcome, verdicts, looks, main.reason)
