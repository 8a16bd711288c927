"""What a table of scores says of each method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd

from rleval.config.base import checked_options
from rleval.config.statistics import Direction
from rleval.metrics.statistics import Interval, sign_of
from rleval.results import jsonable
from rleval.runtime import notices
from rleval.spaces.trees import Array
from rleval.verdict.methods import intervals
from rleval.verdict.methods.settings import Aggregate, MethodSettings
from rleval.verdict.methods.table import RUN, Scores, matrix, named, runs_named

VERSION = 1
ENDS = list(Interval._fields)
MOST_POINTS = 60
"""Of a profile or a curve."""


@dataclass(frozen=True, eq=False)
class MethodSummary:
    """What `summarize_methods` returns: each method's figures, with intervals over its training runs.

    Example:
        >>> import pandas as pd, rleval
        >>> scores = pd.DataFrame({"method": "ppo", "task": "hop", "run": [1, 2, 3], "score": [4, 5, 9]})
        >>> rleval.summarize_methods(scores).by_task.round(1).to_dict("records")
        [{'value': 6.0, 'low': -0.6, 'high': 12.6, 'runs': 3}]
    """

    _scores: Scores = field(repr=False)
    settings: MethodSettings = field(repr=False)
    """The options that it was made with."""
    tasks: list[str]
    """The tasks that the aggregates, profiles and curves are over."""
    missing: pd.DataFrame = field(repr=False)
    """A row for each run that is left out: method, task, run, why."""
    notes: list[str]
    """What is missing or doubtful in the table. Each is a warning too."""

    @property
    def statistic(self) -> Aggregate:
        """The aggregate that is compared, and that the curves show."""
        return self.settings.statistic

    @property
    def direction(self) -> Direction:
        """`max` if a higher score is better, and `min` if a lower one is."""
        return self.settings.direction

    @property
    def runs(self) -> pd.DataFrame:
        """A row for each training run: method, task, run, score (normalised), episodes, step."""
        return self._scores.runs.copy()

    @cached_property
    def _matrices(self) -> dict[str, Array]:
        """Of the methods that have all `tasks`."""
        return {
            method: matrix(self._scores.runs, method, self.tasks)
            for method, has in self._scores.tasks_by_method().items()
            if self.tasks and has >= set(self.tasks)
        }

    @cached_property
    def aggregates(self) -> pd.DataFrame:
        """By (method, statistic): value, low, high, for iqm, mean, median and optimality_gap."""
        rows = [
            (
                method,
                name,
                *intervals.of_aggregate(scores, self.settings.model_copy(update={"statistic": name})),
            )
            for method, scores in self._matrices.items()
            for name in get_args(Aggregate)
        ]
        return pd.DataFrame(rows, columns=["method", "statistic", *ENDS]).set_index(["method", "statistic"])

    @cached_property
    def by_task(self) -> pd.DataFrame:
        """By (method, task): the mean of the runs in the task's own units as value, low, high, and runs."""
        rows, settings = [], self.settings.model_copy(update={"statistic": "mean"})
        for (method, task), runs in self._scores.runs.groupby(["method", "task"]):
            low, high = (settings.normalize or {}).get(str(task), (0, 1))
            scores = low + (high - low) * runs["score"].dropna().to_numpy()[:, None]
            found = intervals.of_aggregate(scores, settings) if len(scores) else [math.nan] * 3
            rows.append((method, task, *found, len(scores)))
        return pd.DataFrame(rows, columns=["method", "task", *ENDS, "runs"]).set_index(["method", "task"])

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """By (method, threshold): the share of runs that do better than the threshold as value, low, high."""
        sign, rows = sign_of(self.direction), []
        seen = np.unique(np.concatenate([[], *(each[~np.isnan(each)] for each in self._matrices.values())]))
        for method, scores in self._matrices.items():
            for threshold in _thinned(seen):
                better = np.where(np.isnan(scores), np.nan, sign * scores > sign * threshold)
                rows.append((method, threshold, *intervals.of_share([better], self.settings)))
        return pd.DataFrame(rows, columns=["method", "threshold", *ENDS]).set_index(["method", "threshold"])

    @cached_property
    def curves(self) -> pd.DataFrame:
        """By (method, step): `statistic` of the runs' latest scores as value, low, high. It needs `step`."""
        rows = [(method, *point) for method in self._matrices for point in self._curve(method)]
        return pd.DataFrame(rows, columns=["method", "step", *ENDS]).set_index(["method", "step"])

    def _curve(self, method: str) -> Iterator[tuple[float, ...]]:
        """It has the same runs at every step: those of the aggregates. So it starts when all have a score."""
        runs, history = self._scores.runs, self._scores.history
        runs = runs[(runs["method"] == method) & runs["task"].isin(self.tasks) & runs["score"].notna()]
        points = history.dropna(subset="score").merge(runs[RUN].assign(place=range(len(runs))), on=RUN)
        if points["place"].nunique() < len(runs):
            return
        start = points.groupby("place")["step"].min().max()
        steps = np.unique(points["step"][points["step"] >= start])
        for step in _thinned(steps) if len(steps) > 1 else ():
            latest = points[points["step"] <= step].groupby("place")["score"].last().to_numpy()
            yield step, *intervals.of_aggregate(matrix(runs, method, self.tasks, latest), self.settings)

    def to_json(self) -> dict[str, Any]:
        """All figures as plain values, and each table as a list of rows. Undefined figures are None."""
        tables = {
            name: getattr(self, name).reset_index()
            for name in ("aggregates", "by_task", "profiles", "curves")
        }
        tables |= {"runs": self.runs, "missing": self.missing}
        options = self.settings.model_dump(
            include={"statistic", "direction", "confidence", "normalize", "shared_seeds"}
        )
        rows = {name: table.to_dict("records") for name, table in tables.items()}
        return dict(
            jsonable({"version": VERSION, **options, "tasks": self.tasks, "notes": self.notes, **rows})
        )


def _thinned(values: Array) -> Array:
    return values[np.linspace(0, len(values) - 1, min(len(values), MOST_POINTS)).round().astype(int)]


def summary_of(scores: Scores, settings: MethodSettings, methods: Sequence[str] = ()) -> MethodSummary:
    """Over the tasks that `methods` share, or that all do."""
    has, missing = scores.tasks_by_method(), scores.missing()
    methods = methods or [method for method in has if has[method]] or list(has)
    shared = set.intersection(*(has[method] for method in methods))
    notes = list(scores.notes)
    for why, runs in missing.groupby("why") if len(missing) else ():
        notes.append(f"Runs with {why} are left out: {runs_named(runs)}.")
    listed = set(scores.runs["task"][scores.runs["method"].isin(methods)])
    for method in has:
        if method in methods and (lacking := sorted(listed - has[method])):
            notes.append(f"{method} has no score on {named(lacking)}, so no method's aggregates count that.")
        elif lacking := sorted(shared - has[method]):
            notes.append(f"{method} has no score on {named(lacking)}, so it has no aggregates.")
    for note in notes:
        notices.warn(note)
    return MethodSummary(scores, settings, sorted(shared), missing, notes)


@checked_options
def summarize_methods(
    scores: pd.DataFrame,
    *,
    statistic: Aggregate = "iqm",
    direction: Direction = "max",
    confidence: float = 0.95,
    normalize: Mapping[str, Sequence[float]] | None = None,
    shared_seeds: bool = True,
    columns: Mapping[str, str] | None = None,
) -> MethodSummary:
    """Give each method's aggregates, profile and learning curve, with no verdict.

    Args:
        scores: As for `compare_methods`.
        statistic: The aggregate that the learning curves show.
        direction: `"max"` if a higher score is better, and `"min"` if a lower one is.
        confidence: The level of the two-sided intervals.
        normalize: `[low, high]` by task: the scores that count as 0 and as 1.
        shared_seeds: Whether runs of one name on several tasks may have their luck in common.
        columns: The table's own names, as in `{"method": "algo", "run": "seed"}`.

    Returns:
        The figures. Aggregates are over the tasks that every method has.

    Example:
        >>> import pandas as pd, rleval
        >>> scores = pd.DataFrame({"method": "ppo", "task": "hop", "run": range(4), "score": [0, 5, 6, 7]})
        >>> float(rleval.summarize_methods(scores).aggregates.loc[("ppo", "iqm"), "value"])
        5.5
    """
    settings = MethodSettings.of_options(
        statistic=statistic,
        direction=direction,
        confidence=confidence,
        normalize=normalize,
        shared_seeds=shared_seeds,
        columns=columns,
    )
    return summary_of(Scores.of(scores, settings), settings)
