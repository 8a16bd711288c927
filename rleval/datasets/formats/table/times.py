"""When each row of a table was logged."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from rleval.datasets.checks.row_order import Span
from rleval.datasets.failures import Failure
from rleval.datasets.formats.table.columns import Table, value_of
from rleval.errors import InputError, brief
from rleval.spaces.trees import Array


def of(table: Table) -> Array | None:
    """Numbers that rise with the time: of the column named in `columns`, a `timestamp`, or a `time` of dates.

    A column that the user did not name is passed over if it cannot be read.
    """
    if "time" not in table.columns:
        found = [_unnamed(table, "timestamp", numbers=True), _unnamed(table, "time", numbers=False)]
        return next((times for times in found if times is not None), None)
    columns = table.find("time")
    if len(columns) > 1:
        raise InputError("columns.time must name one column.")
    times, is_valid, _ = _parsed(columns[0])
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise InputError(
            f"{table.place(row)}: {columns[0].name} is {brief(columns[0].iloc[row])}. It must be a number, "
            "or a time such as 2026-03-01T12:00:00."
        )
    return times


def counting_down(table: Table, spans: list[Span]) -> Iterator[Failure]:
    """Numbers under `time` may be a duration or a countdown, so the rows are never sorted by them unasked."""
    if (times := _unnamed(table, "time", numbers=True)) is None:
        return
    changes = np.concatenate([np.diff(times[span.rows]) for span in spans])
    if (changes < 0).sum() >= 10 and not (changes > 0).any():
        yield Failure(
            "time_runs_forward",
            "episodes",
            "`time` falls from each row to the next. If the rows run from the newest to the oldest, "
            "name it in `columns`: {time: time}. If it counts down, add a column `step`.",
        )


def _unnamed(table: Table, name: str, *, numbers: bool) -> Array | None:
    if table.names.count(name) != 1 or name in table.mapped:
        return None
    times, is_valid, is_number = _parsed(table.frame.iloc[:, table.names.index(name)])
    return times if is_valid.all() and (numbers or not is_number) else None


def _parsed(column: "pd.Series[Any]") -> tuple[Array, Array, bool]:
    """The times, which of them could be read, and whether they were numbers."""
    if type(value_of(column.iloc[0])) in (int, float) or column.dtype.kind in "iuf":
        values = pd.to_numeric(column.map(lambda cell: cell if np.isscalar(cell) else None), errors="coerce")
        return values.to_numpy(float, na_value=np.nan), values.notna().to_numpy(), True
    cells = column if column.dtype.kind == "M" else column.astype(str)
    found = [_dates(cells, "ISO8601")]
    if not found[0][1].all():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            forms = [guess_datetime_format(str(cells.iloc[0]), dayfirst=each) for each in (False, True)]
        found += [_dates(cells, form) for form in forms if form]
    times, is_valid = max(found, key=lambda each: each[1].sum())
    for other, is_also_valid in found:  # 01/02/2026 will do if it gives one order either way.
        if is_also_valid.all():
            is_valid = is_valid & (np.argsort(times, kind="stable") == np.argsort(other, kind="stable"))
    return times, is_valid, False


def _dates(cells: "pd.Series[Any]", form: str) -> tuple[Array, Array]:
    dates = pd.to_datetime(cells, errors="coerce", utc=True, format=form)
    return dates.dt.tz_localize(None).to_numpy().astype(np.int64), dates.notna().to_numpy()
