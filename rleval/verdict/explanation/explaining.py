"""`rleval.explain`"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from rleval.config.base import checked_options
from rleval.config.checks import Comparison, Term
from rleval.config.scenarios import NOISE_COLUMNS
from rleval.config.statistics import Direction
from rleval.datasets import Episode
from rleval.metrics.statistics import sign_of
from rleval.metrics.units import GAME_COLUMNS
from rleval.spaces.trees import Array
from rleval.verdict.comparable import Side, independent, pairs_of, require_comparable
from rleval.verdict.comparison import Verdict, measured_like
from rleval.verdict.explanation.features import Starts, starts_of
from rleval.verdict.explanation.parting import parting_of
from rleval.verdict.explanation.rules import Rule
from rleval.verdict.explanation.segments import FEWEST_TO_SEARCH, confirmed_segments, halves, verdict_on

_WORST_PAIRS = 10
_SEGMENT_COLUMNS = {"rule": str, "feature": str} | dict.fromkeys(
    ("share", "difference", "low", "high"), float
)


@dataclass(frozen=True)
class Evidence:
    """What the plots of the segments show: the confirming pairs, and the rules in the order of the table."""

    starts: Starts
    gains: Array
    rules: list[Rule]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `explain` returns: where the candidate does worse than the baseline.

    Example:
        >>> import rleval
        >>> why = rleval.explain([5, 1, 7], [5, 4, 6])
        >>> why.segments.empty, why.pairs["difference"].tolist()
        (True, [-3.0])
    """

    segments: pd.DataFrame
    """A row for each confirmed rule, worst first: the `rule` as text, its first `feature`, the `share` of the
    starts that it holds for, and the candidate's mean gain there as `difference`, from `low` to `high`. All
    figures come from the confirming half of the pairs."""
    elsewhere: Verdict | None
    """The comparison on the confirming pairs that no rule holds for. None if there is no segment."""
    pairs: pd.DataFrame
    """Up to ten pairs that the candidate lost, worst first, by its episode's number: the `seed`, the scores
    of `candidate` and `baseline`, the gain as `difference`, the `step` at which the two part, and the first
    `rule` that holds. They can be played again as `evaluate(scenarios=...)`."""
    metric: str
    """The metric that was compared."""
    n: int
    """The number of pairs. Half of them, rounded up, confirm."""
    notes: tuple[str, ...]
    """What could not be searched, and why."""
    evidence: Evidence | None = None
    """For a plot of the segments: the `gains` and `starts` of the confirming pairs, and the `rules`."""

    def __repr__(self) -> str:
        def shown(table: pd.DataFrame, *, index: bool) -> str:
            return table.to_string(index=index, float_format="{:.4g}".format)

        if self.elsewhere is None:
            lines = [f"No rule about the starts is confirmed for {self.metric}, in {self.n} pairs."]
        else:
            rest = self.elsewhere
            lines = [
                f"Starts with a worse {self.metric}, confirmed on {self.n - self.n // 2} of {self.n} pairs:",
                shown(self.segments.drop(columns="feature"), index=False),
                f"Elsewhere the difference is {rest.difference:.4g} [{rest.low:.4g}, {rest.high:.4g}].",
            ]
        worst = self.pairs.drop(columns=["rule", *NOISE_COLUMNS], errors="ignore").head(3)
        lost = (
            ["The worst pairs:", shown(worst, index=True)] if len(worst) else ["The candidate lost no pair."]
        )
        return "\n".join([*lines, *self.notes, *lost])


@checked_options
def explain(
    candidate: Any,
    baseline: Any,
    *,
    metric: str = "return",
    direction: Direction = "max",
    confidence: float = 0.95,
    allow_different: Sequence[Term] = (),
) -> Explanation:
    """Find the starts on which the candidate does worse, and the step at which its worst episodes go wrong.

    Short rules about the first observation and the reset info are searched on half of the pairs. One is
    named only if, on the other half, the candidate is worse than the baseline where it holds, and by more
    than where it does not. So a candidate that is evenly worse has no segment.

    Args:
        candidate: An evaluation result or a dataset. Rows of `episodes` and arrays of scores hold no starts,
            and give only the worst pairs.
        baseline: The same, from the same seeds. The two are paired, or refused, as by `compare`.
        metric: The metric that is compared.
        direction: Whether a higher or a lower value is better. A difference below 0 is a loss in either.
        confidence: The level of each interval. At 0.95, the chance of naming any rule where the start makes
            no difference is about 2.5% at most.
        allow_different: The conditions in which the two may differ, as for `compare`.

    Returns:
        An `Explanation`, with the confirmed rules in `segments` and the worst pairs in `pairs`.

    Example:
        >>> import rleval
        >>> def visit(seed, room, pay):
        ...     steps = {"observations": [room, 0], "actions": [0], "rewards": [pay]}
        ...     return rleval.Episode(**steps, terminated=True, seed=seed)
        >>> def played(pay):
        ...     return rleval.Dataset([visit(seed, seed % 5, pay[seed % 5]) for seed in range(100)])
        >>> why = rleval.explain(played([3, 3, 0, 3, 3]), played([3, 3, 3, 3, 3]))
        >>> why.segments[["rule", "difference"]].values.tolist()
        [['obs == 2', -3.0]]
    """
    settings = Comparison.of_options(
        metric=metric, direction=direction, confidence=confidence, allow_different=allow_different
    )
    sides = [
        Side.of(measured_like(candidate, baseline), metric, "candidate"),
        Side.of(measured_like(baseline, candidate), metric, "baseline"),
    ]
    require_comparable(sides[0], sides[1], metric, settings.allow_different)
    sides = _equally_long(sides)
    places = _without_repeats(sides[0], *pairs_of(*sides))
    mine, theirs = (side.scores[each] for side, each in zip(sides, places, strict=True))
    episodes = [_episodes(side, each) for side, each in zip(sides, places, strict=True)]
    starts, gains = starts_of(*episodes), sign_of(direction) * (mine - theirs)
    obstacle = _obstacle(starts, len(gains), has_copies=max(independent(*sides)) < len(sides[0].scores))
    if sides[0].units is not None:
        obstacle = "Games that share a seed cannot confirm each other, so no rule is looked for."
    segments = [] if obstacle else confirmed_segments(starts, mine, theirs, settings)
    rules = [each.rule for each in segments]
    rows = [
        (
            each.rule.text(starts),
            starts.features[each.rule.conditions[0].column].name,
            each.share,
            each.verdict.difference,
            each.verdict.low,
            each.verdict.high,
        )
        for each in segments
    ]
    labels = np.full(len(gains), None)
    for rule in reversed(rules):
        labels[rule.holds(starts.values)] = rule.text(starts)
    worst = np.argsort(gains, kind="stable")[: min(_WORST_PAIRS, int((gains < 0).sum()))]
    steps = [parting_of(*(side[row] for side in episodes)).step if all(episodes) else None for row in worst]
    pairs = _identities(sides[0], places[0][worst]).assign(
        candidate=mine[worst],
        baseline=theirs[worst],
        difference=gains[worst],
        step=pd.array(steps, "Int64"),
        rule=labels[worst],
    )
    elsewhere = evidence = None
    if segments:
        confirming = halves(len(gains))[1]
        elsewhere = verdict_on(confirming[pd.isna(labels[confirming])], mine, theirs, settings)
        evidence = Evidence(Starts(starts.features, starts.values[confirming]), gains[confirming], rules)
    table = pd.DataFrame(rows, columns=list(_SEGMENT_COLUMNS)).astype(_SEGMENT_COLUMNS)
    notes = (*starts.notes, *filter(None, [obstacle]))
    return Explanation(table, elsewhere, pairs, metric, len(gains), notes, evidence)


def _identities(side: Side, places: Array) -> pd.DataFrame:
    """What it takes to play these episodes again."""
    if side.table is None or "seed" not in side.table:
        return pd.DataFrame(
            {"seed": pd.array([None] * len(places), "Int64")}, pd.Index(places, name="episode")
        )
    further = (*NOISE_COLUMNS, *(() if side.units is None else GAME_COLUMNS))
    return side.table[["seed", *(each for each in further if each in side.table)]].iloc[places]


def _equally_long(sides: list[Side]) -> list[Side]:
    """At a gate, one side may have played on. Its first episodes are the pairs, as their seeds will show."""
    size, tables = min(len(each.scores) for each in sides), [each.table for each in sides]
    if any(table is None or "seed" not in table for table in tables):
        return sides
    return [
        replace(each, scores=each.scores[:size], table=cast(pd.DataFrame, each.table)[:size])
        for each in sides
    ]


def _without_repeats(mine: Side, my_places: Array, their_places: Array) -> tuple[Array, Array]:
    """A pair that was played twice would confirm itself. Under `native`, many pairs share a seed."""
    if (mine.origin.env or {}).get("vectorized") == "native":
        return my_places, their_places
    played = _identities(mine, my_places).assign(score=mine.scores[my_places])
    is_new = ~(played.duplicated() & played["seed"].notna()).to_numpy()
    return my_places[is_new], their_places[is_new]


def _episodes(side: Side, places: Array) -> list[Episode]:
    if side.dataset is None or side.table is None:
        return []
    return [side.dataset[number] for number in side.table.index[places].tolist()]


def _obstacle(starts: Starts, pairs: int, *, has_copies: bool) -> str | None:
    if not starts.features:
        return "No feature of the starts varies, so there is no rule to look for."
    if has_copies:
        return "Some episodes are copies of others, so one half of them cannot confirm the other."
    if pairs < FEWEST_TO_SEARCH:
        return f"A search for rules needs at least {FEWEST_TO_SEARCH} pairs."
    return None
