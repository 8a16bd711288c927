"""What the report shows beyond a run's result: single episodes, earlier runs, and changed settings."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.config.checks import Criterion
from rleval.metrics.statistics import sign_of
from rleval.metrics.units import GAME_COLUMNS, has_opponents
from rleval.report.cells import Table, number
from rleval.results import Night

_WORST_SHOWN = 5
_LONGEST_VALUE = 200

Change = tuple[str, str, str]
"""A setting, its value before, and its value now."""


@dataclass(frozen=True)
class Review:
    criterion: Criterion
    returns: dict[str, "pd.Series[float]"]
    """By checkpoint."""
    episodes: pd.DataFrame | None
    """Those of the best checkpoint: the gate's, if it played."""
    champion: pd.DataFrame | None
    """The champion's, on the same seeds."""
    nights: list[Night]
    changes: list[Change] | None
    """None if there is no earlier run."""
    videos: list[Path]
    can_replay: bool = True

    @property
    def gains(self) -> "pd.Series[float] | None":
        """By episode, how much better than the champion the candidate did."""
        if self.episodes is None or self.champion is None:
            return None
        metric = self.criterion.metric
        return (self.episodes[metric] - self.champion[metric]) * sign_of(self.criterion.direction)

    def worst(self, run_id: str, name: str | None) -> Table | None:
        if self.episodes is None:
            return None
        metric = self.criterion.metric
        champion = [] if self.champion is None else [self.champion[metric]]
        games = GAME_COLUMNS if has_opponents(self.episodes) else ()
        rows = [
            [
                str(episode),
                str(self.episodes["seed"][episode]),
                *(str(self.episodes[name][episode]) for name in games),
                number(self.episodes[metric][episode]),
                *(number(scores[episode]) for scores in champion),
                str(self.episodes["length"][episode]),
                "terminated" if self.episodes["terminated"][episode] else "truncated",
                f"rleval replay {run_id} --episode {episode}" if self.can_replay else "-",
            ]
            for episode in ranked(self.episodes, self.criterion).index[:_WORST_SHOWN]
        ]
        header = [
            "episode",
            "seed",
            *games,
            metric,
            *["champion"] * len(champion),
            "steps",
            "end",
            "to replay it",
        ]
        return Table(f"The worst episodes of {name}", header, rows)


def ranked(episodes: pd.DataFrame, criterion: Criterion) -> pd.DataFrame:
    """The episodes that have a value of the metric, worst first."""
    known = episodes.dropna(subset=criterion.metric)
    return known.sort_values(criterion.metric, ascending=sign_of(criterion.direction) > 0, kind="stable")


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[Change]:
    return list(_changes(before, now, ""))


def _changes(before: Any, now: Any, path: str) -> Iterator[Change]:
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for key in dict.fromkeys([*now, *before]):
            yield from _changes(before.get(key), now.get(key), f"{path}.{key}" if path else str(key))
    elif (old := json.dumps(before)) != (new := json.dumps(now)):
        yield path, _shortened(old), _shortened(new)


def _shortened(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
