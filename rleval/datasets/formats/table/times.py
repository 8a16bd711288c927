"""When each row of a table was logged."""

import re
import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from rleval.datasets.failures import Failure
from rleval.datasets.formats.table.cells import numbers as numbers_in
from rleval.datasets.formats.table.cells import value_of
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.formats.table.sheets import Column
from rleval.datasets.spans import Spans
from rleval.errors import InputError, brief
from rleval.spaces.trees import Array

_BAD_GUESS = re.compile(r"^%Y.?%d|[ap]m$", re.IGNORECASE)
"""The day between the year and the month, or `am` taken for mere text."""


def of(table: Table) -> Array | None:
    """Numbers that rise with the time: of the column named in `columns`, a `timestamp`, or a `time` of dates.

    A column that the user did not name is passed over if it cannot be read.
    """
    if "time" not in table.columns:
        found = [_unnamed(table, "timestamp", numbers=True), _unnamed(table, "time", numbers=False)]
        return next((times for times in found if times is not None), None)
    column = named(table)
    times, is_valid, _ = _parsed(column)
    require_valid(table, column, is_valid)
    return times


def named(table: Table) -> Column:
    if len(columns := table.find("time")) > 1:
        raise InputError("columns.time must name one column.")
    return columns[0]


def require_valid(table: Table, column: Column, is_valid: Array) -> None:
    if not is_valid.all():
        cell = column[row := int(is_valid.argmin())]
        raise InputError(
            f"{table.place(row)}: {column.name} is {'empty' if value_of(cell) is None else brief(cell)}. It "
            "must be a number, or a time such as 2026-03-01T12:00:00."
        )


def counting_down(table: Table, spans: Spans) -> Iterator[Failure]:
    """Numbers under `time` may be a duration or a countdown, so the rows are never sorted by them unasked."""
    if (times := _unnamed(table, "time", numbers=True)) is None:
        return
    changes = np.diff(times[spans.rows])[spans.has_next[:-1]]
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
    times, is_valid, is_number = _parsed(table.all[table.names.index(name)])
    return times if is_valid.all() and (numbers or not is_number) else None


def _parsed(column: Column) -> tuple[Array, Array, bool]:
    """The times, which of them could be read, and whether they were numbers."""
    if (values := as_numbers(column)) is not None:
        return values, ~np.isnan(values), True
    found = as_dates(column)
    times, is_valid = max(found, key=lambda each: each[1].sum())
    for other, is_also_valid in found:  # 01/02/2026 will do if it gives one order either way.
        if is_also_valid.all():
            is_valid = is_valid & (np.argsort(times, kind="stable") == np.argsort(other, kind="stable"))
    return times, is_valid, False


def as_numbers(column: Column) -> Array | None:
    """None unless the first cell is a number. NaN for a cell that is not."""

    def of_piece(piece: "pd.Series[Any]") -> Array:
        if (values := numbers_in(piece)) is not None and values.ndim == 1:
            return values.astype(float)
        return np.array([each if _is_number(each) else np.nan for each in map(value_of, piece)], float)

    if not _is_number(value_of(column[0])):
        return None
    return np.concatenate([of_piece(piece) for _, piece in column.pieces()])


def _is_number(value: Any) -> bool:
    return type(value) is not bool and isinstance(value, Real) and -1e30 < cast(float, value) < 1e30


def as_dates(column: Column) -> list[tuple[Array, Array]]:
    """For each way to read the column: microseconds since 1970 in UTC, and which rows it could read."""
    found = [_dates(column, "ISO8601")]
    if not found[0][1].all():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            forms = {guess_datetime_format(str(column[0]), dayfirst=each): None for each in (False, True)}
        found += [_dates(column, form) for form in forms if form and not _BAD_GUESS.search(form)]
    return found


def _dates(column: Column, form: str) -> tuple[Array, Array]:
    found = []
    for _, piece in column.pieces():
        cells = piece if piece.dtype.kind == "M" else piece.astype(str)
        dates = pd.to_datetime(cells, errors="coerce", utc=True, format=form)
        found.append(dates.dt.tz_localize(None).to_numpy("datetime64[us]"))
    times = np.concatenate(found)
    return times.view(np.int64), ~np.isnat(times)
