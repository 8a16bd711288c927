"""From a table of scores to one score for each training run, and a word on all that is missing."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd

from rleval.datasets.recoding import comparable
from rleval.errors import InputError, brief, nearest
from rleval.spaces.trees import Array
from rleval.verdict.methods.settings import MethodSettings, Role

RUN = ["method", "task", "run"]
FAILED, ABSENT = "no score", "no row"

_MOST_NAMED, _MOST_CELLS, _LARGEST = 8, 10**7, 1e100
_NO_NUMBER = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_LIKE_A_STEP = re.compile("step|iter|epoch|frame|checkpoint")
_SAME_LENGTH = 0.95


@dataclass(frozen=True)
class Scores:
    runs: pd.DataFrame
    """A row for each run, sorted: method, task, run, score (NaN if it has none), episodes, step."""
    history: pd.DataFrame
    """The same for each step of each run. Its scores are normalised too."""
    notes: list[str]

    @classmethod
    def of(cls, table: Any, settings: MethodSettings) -> "Scores":
        rows, notes = _rows(table, settings.columns or {})
        if settings.normalize:
            rows["score"] = _normalized(rows, settings.normalize)
        grouped = rows.groupby([*RUN, "step"], dropna=False)["score"]
        points = pd.DataFrame({"score": grouped.mean(), "episodes": grouped.count(), "rows": grouped.size()})
        points = points.reset_index()
        runs = points.drop_duplicates(RUN, keep="last").reset_index(drop=True)  # No step sorts last.
        if len(partly := points[(points["episodes"] > 0) & (points["episodes"] < points["rows"])]):
            notes.append(f"Episodes with no score are left out of their run's mean: {runs_named(partly)}.")
        history = points[points["step"].notna()]
        if history.duplicated(RUN).any():
            notes += _of_steps(runs, history)
        return cls(runs[[*RUN, "score", "episodes", "step"]], history, notes)

    def tasks_by_method(self) -> dict[str, set[str]]:
        """The tasks on which each method has a score."""
        found: dict[str, set[str]] = {method: set() for method in self.runs["method"]}
        for method, task, score in zip(
            *(self.runs[each] for each in ("method", "task", "score")), strict=True
        ):
            if not np.isnan(score):
                found[method].add(task)
        return found

    def missing(self) -> pd.DataFrame:
        """Runs with no score, and those that a task lacks although most of the method's tasks have them."""
        found = []
        by_method: dict[str, dict[str, set[str]]] = {}
        for method, task, run, score in zip(*(self.runs[each] for each in [*RUN, "score"]), strict=True):
            by_method.setdefault(method, {}).setdefault(run, set()).add(task)
            found += [(method, task, run, FAILED)] if np.isnan(score) else []
        for method, runs in by_method.items():
            tasks = set[str]().union(*runs.values())
            most = len(tasks) / 2
            found += [
                (method, task, run, ABSENT)
                for run, has in runs.items()
                if len(has) > most
                for task in tasks - has
            ]
        return pd.DataFrame(sorted(found), columns=[*RUN, "why"])


def matrix(rows: pd.DataFrame, method: str, tasks: Sequence[str], values: Array | None = None) -> Array:
    """One method's scores, or other `values` of the rows, by run and task."""
    columns = pd.Index(tasks).get_indexer(pd.Index(rows["task"]))
    chosen = (rows["method"] == method).to_numpy() & (columns >= 0)
    places, names = pd.factorize(rows["run"].to_numpy()[chosen], sort=True)
    if max(len(names), len(tasks)) * len(tasks) > _MOST_CELLS:
        raise InputError(
            f"{method!r} has {len(names)} names of runs on {len(tasks)} tasks, which is too many. "
            "Does `run` name training runs, and not episodes?"
        )
    scores = np.full((len(names), len(tasks)), np.nan)
    scores[places, columns[chosen]] = (rows["score"].to_numpy() if values is None else values)[chosen]
    return scores


def named(names: Iterable[str]) -> str:
    listed = list(dict.fromkeys(names))
    rest = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def runs_named(rows: pd.DataFrame) -> str:
    return named(f"{method}/{task}/{run}" for method, task, run in rows[RUN].to_numpy())


def _rows(table: Any, columns: Mapping[Role, str]) -> tuple[pd.DataFrame, list[str]]:
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"scores: {brief(table)} is not allowed. Expected a DataFrame with method, task, run and score."
        )
    if any(name is not None and name not in table for name in table.index.names):
        table = table.reset_index(allow_duplicates=True)
    places = {role: _place(table, role, columns.get(role)) for role in get_args(Role)}
    if table.empty:
        raise InputError("The table of scores has no rows.")
    found = {role: table.iloc[:, place] for role, place in places.items() if place is not None}
    cells = {role: (_names if role in RUN else _numbers)(column) for role, column in found.items()}
    rows = pd.DataFrame({"step": np.nan} | cells)
    if "step" in found:
        return rows, []
    suspects = [
        f"The column {label!r} changes within a run, and those rows are averaged as its episodes. "
        "If it counts training, name it as the column `step`, so that only the last counts."
        for label, column in table.items()
        if _LIKE_A_STEP.search(comparable(label))
        and not any(label == each.name for each in found.values())
        and rows.assign(step=column.astype(str).to_numpy()).groupby(RUN)["step"].nunique().max() > 1
    ]
    return rows, suspects


def _place(table: pd.DataFrame, role: Role, given: str | None) -> int | None:
    wanted, labels = given or role, list(map(str, table.columns))
    places = [place for place, label in enumerate(labels) if comparable(label) == comparable(wanted)]
    if len(places) > 1:
        raise InputError(f"The table of scores has {len(places)} columns named {wanted!r}.")
    if not places and (given or role != "step"):
        raise InputError(
            f"The table of scores has no column {wanted!r}.{nearest(wanted, labels, 0.7)} "
            f"It has {named(labels)}. Name yours in `columns`, or with --column {role}=NAME."
        )
    return next(iter(places), None)


def _names(column: "pd.Series[Any]") -> Array:
    try:
        codes, values = pd.factorize(column)
    except TypeError:
        raise InputError(f"The column {column.name!r} holds lists or mappings. Expected names.") from None
    texts = [
        str(int(each) if isinstance(each, float) and each.is_integer() else each).strip() for each in values
    ]
    names = np.array([*texts, ""], object)[codes]
    if (empty := names == "").any():
        raise InputError(f"Row {column.index[empty.argmax()]} of the scores has no {column.name!r}.")
    return np.asarray(names)


def _numbers(column: "pd.Series[Any]") -> Array:
    if column.dtype.kind in "fiub":
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        numbers = np.array([_number(cell) for cell in column], float)
    if (wrong := np.abs(numbers) > _LARGEST).any():
        row, cell = column.index[wrong][0], column[wrong].tolist()[0]
        raise InputError(
            f"Row {row} of the scores: the {column.name!r} {brief(cell)} is not a finite number. "
            "For a run that has no score, leave the cell empty."
        )
    return np.asarray(numbers)


def _number(cell: Any) -> float:
    """Infinite for what is no number."""
    if cell is None or cell is pd.NA or (isinstance(cell, str) and cell.strip().lower() in _NO_NUMBER):
        return np.nan
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.inf


def _normalized(rows: pd.DataFrame, scales: Mapping[str, tuple[float, float]]) -> Array:
    codes, tasks = pd.factorize(rows["task"])
    if lacking := [task for task in tasks if task not in scales]:
        hint = nearest(lacking[0], set(scales) - set(tasks))
        raise InputError(
            f"normalize: there is no [low, high] for {named(lacking)}.{hint} "
            "Give every task one, or none: [0, 1] leaves a task's scores as they are."
        )
    low, high = np.array([scales[task] for task in tasks])[codes].T
    return np.asarray((rows["score"].to_numpy() - low) / (high - low))


def _of_steps(runs: pd.DataFrame, history: pd.DataFrame) -> Iterator[str]:
    runs = runs[runs["score"].notna()]
    short = runs[runs["step"] < _SAME_LENGTH * runs.groupby("task")["step"].transform("max")]
    if len(short):
        yield f"A run counts with its last step, and these end sooner than others: {runs_named(short)}."
    if len(gaps := history[history["score"].isna()].merge(runs[RUN])):
        yield f"Where a step has no score, the curve takes the one before: {runs_named(gaps)}."
    found = runs[RUN].merge(history.dropna()[RUN].drop_duplicates(), how="left", indicator=True)
    stepless = found[(found["_merge"] == "left_only") & found["method"].isin(history["method"])]
    if len(stepless):
        yield f"A method has no learning curve if a run has no steps: {runs_named(stepless)}."
