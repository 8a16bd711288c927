"""From a pilot's episodes: what a gate will play, and the smallest change that it can see."""

import math
import time
from dataclasses import dataclass
from statistics import NormalDist, median_high

import numpy as np
from typing_extensions import TypedDict

from rleval.config.checks import Criterion, RequirementConfig
from rleval.config.gate import GateConfig
from rleval.errors import InputError
from rleval.metrics.statistics import difference, interval, is_share
from rleval.results import CheckRow, name_of
from rleval.spaces.trees import Array
from rleval.verdict.checks import compared
from rleval.verdict.comparison import look
from rleval.verdict.match import Match
from rleval.verdict.sequential import Played, Who, decide, players
from rleval.workers.shared import shared_workers

POWER = 0.9
_NIGHTS, _SURE = 200, 0.99
_PILOT, _WARM_UP = 30, 2
_ONE_ERROR = NormalDist().cdf(1) - NormalDist().cdf(-1)

_Pilot = dict[tuple[Who, str | None], Played]


class PlannedCheck(TypedDict):
    kind: str
    name: str
    episodes: int
    """At the end of the median night."""
    smallest_change: float
    """A gain, a loss beyond the margin, or room within a limit that `max_episodes` shows with `POWER`."""


@dataclass(frozen=True)
class Plan:
    pilot: int
    """The episodes that each policy played in each variant."""
    differences: list[str]
    """The comparisons in which the pilot shows a difference. The others are planned for none."""
    episodes: int
    """Of all policies and variants together, on the median night."""
    seconds: float
    most_episodes: int
    """If no check is settled before the last look."""
    most_seconds: float
    checks: list[PlannedCheck]


def pilot_size(gate: GateConfig) -> int:
    return min(max(_PILOT, *(each.summed_by.fewest for each in gate.checks)), gate.max_episodes)


def plan(match: Match, size: int) -> Plan:
    """Nights are drawn from the pilot's episodes, and go through the gate itself.

    With no champion, the candidate stands for a later one of equal worth that shares no luck with it.
    """
    gate, confidence, generator = match.gate, match.settings.confidence, np.random.default_rng(0)
    pilot, seconds = _played(match, size)
    changes = [_smallest_change(match, check, pilot) for check in gate.checks]
    is_paired, (pilot, differences) = match.champion is not None, _without_chance_gains(match, pilot)

    def night() -> tuple[list[CheckRow], dict[tuple[Who, str | None], int]]:
        mine, theirs = generator.integers(size, size=(2, gate.max_episodes))
        played = {}

        def play(who: Who, variant: str | None, count: int) -> Played:
            played[who, variant] = count
            drawn = (mine if is_paired or who == "candidate" else theirs)[:count]
            found = pilot[who, variant]
            return found._replace(scores={name: each[drawn] for name, each in found.scores.items()})

        return decide(gate, confidence, play).checks, played

    checks, played = zip(*(night() for _ in range(_NIGHTS)), strict=True)
    return Plan(
        pilot=size,
        differences=differences,
        episodes=median_high([sum(each.values()) for each in played]),
        seconds=float(np.median([sum(seconds[key] * each[key] for key in each) for each in played])),
        most_episodes=len(pilot) * gate.max_episodes,
        most_seconds=sum(seconds.values()) * gate.max_episodes,
        checks=[
            PlannedCheck(
                kind=rows[0]["kind"],
                name=name_of(rows[0]),
                episodes=median_high([row["episodes"] for row in rows]),
                smallest_change=change,
            )
            for change, rows in zip(changes, zip(*checks, strict=True), strict=True)
        ],
    )


def _without_chance_gains(match: Match, pilot: _Pilot) -> tuple[_Pilot, list[str]]:
    """Drawn 2,000 times, a pilot's luck would pass for a sure gain. So the champion is moved up or down.

    Also names the comparisons whose gain is more than luck, and is kept.
    """
    shifts: dict[tuple[str, str | None, str | None], float] = {}
    shown = []
    for check in (match.gate, *match.gate.guards):
        mine, theirs = (pilot[who, check.played_in].scores_for(check) for who in players(check))
        verdict = look(mine.ravel(), theirs.ravel(), check, _SURE, for_skew=True, counts=(len(mine),) * 2)
        key = check.metric, check.played_in, check.against
        if verdict.low > 0 or verdict.high < 0:
            shifts[key] = 0
            shown.append(name_of(compared(check, verdict)))
        shifts.setdefault(key, verdict.candidate - verdict.baseline)
    moved = dict(pilot)
    for (metric, variant, opponent), shift in shifts.items():
        if opponent is not None:
            continue
        scores = (champion := moved["champion", variant]).scores
        # The pool's shift gives way to each opponent's own, unless the gain over the whole pool is real.
        by_game = [shift and shifts.get((metric, variant, each), shift) for each in champion.opponents]
        shifted = scores[metric] + np.array(by_game or shift)
        moved["champion", variant] = champion._replace(scores={**scores, metric: shifted})
    return moved, shown


def _played(match: Match, size: int) -> tuple[_Pilot, dict[tuple[Who, str | None], float]]:
    """Also gives the seconds that an episode takes, once the workers have started."""
    pilot: _Pilot = {}
    seconds: dict[tuple[Who, str | None], float] = {}
    with shared_workers(match.settings):
        for check in match.gate.checks:
            for who in players(check):
                if (key := (who, check.played_in)) in pilot:
                    continue
                if who == "champion" and match.champion is None:
                    pilot[key], seconds[key] = pilot["candidate", key[1]], seconds["candidate", key[1]]
                    continue
                match.play(*key, _WARM_UP)
                del match.results[key]
                started = time.perf_counter()
                pilot[key] = match.play(*key, size)
                seconds[key] = (time.perf_counter() - started) / size
    return pilot, seconds


def _smallest_change(match: Match, check: Criterion | RequirementConfig, pilot: _Pilot) -> float:
    """NaN where the pilot shows no spread, since a rare event may be all that there is to see."""
    gate, confidence, statistic = match.gate, match.settings.confidence, check.summed_by
    scores: list[Array] = [pilot[who, check.played_in].scores_for(check) for who in players(check)]
    if not np.isfinite(scores).all():
        raise InputError(f"Some of the pilot's episodes have no finite {check.metric}. Give it a `default`.")
    size, is_paired = len(scores[0]), match.champion is not None
    scores = [each.ravel() for each in scores]
    if isinstance(check, RequirementConfig):
        level = gate.requirement_level(confidence)
        # Near its limit, a rate has that limit's spread.
        if statistic.kind == "mean" and is_share(scores[0]):
            limit = min(check.limits[1], 1 - check.limits[0], 1)
            return (
                _times_error(level) * math.sqrt(max(limit * (1 - limit), 0) / gate.max_episodes) or math.nan
            )
        found = interval(statistic, scores[0], check.direction, _ONE_ERROR, size)
    else:
        level, sizes = gate.comparison_level(confidence), [size] * (2 - is_paired)
        found = difference(
            statistic,
            scores[0],
            scores[1],
            check.direction,
            _ONE_ERROR,
            paired=is_paired,
            sizes=sizes,
            for_skew=False,
        )
    error = (found.high - found.low) / 2 * math.sqrt(size / gate.max_episodes)
    return _times_error(level) * error or math.nan


def _times_error(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2) + NormalDist().inv_cdf(POWER)
