"""Which episodes of a table start between `since` and `until`. That needs real times, not just an order."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from rleval.config import moments
from rleval.config.dataset import Reading
from rleval.datasets.formats.table import times
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.formats.table.sheets import Column
from rleval.datasets.paging import arrays
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.spans import Spans
from rleval.errors import InputError, brief
from rleval.spaces.trees import Array

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_EARLIEST = datetime(1990, 1, 1, tzinfo=UTC)
_ZONE = r"(?:\d:\d\d|\dT\d\d).*(?:[Zz]|[-+]\d\d(?::?\d\d)?|[A-Z]{3,5})(?: \d{4})?\s*$"


class EmptyWindowError(InputError):
    """No episode starts in the window."""


@dataclass(frozen=True)
class Window:
    source: str
    logged: Rows
    """When each row was logged, in microseconds since 1970."""
    ends: dict[str, datetime]

    @classmethod
    def of(cls, table: Table, reading: Reading) -> "Window | None":
        texts = {"since": reading.since, "until": reading.until}
        if not (ends := {name: moments.time_of(text) for name, text in texts.items() if text}):
            return None
        column = _column(table)
        if (numbers := times.as_numbers(column)) is not None:
            return cls(table.source, arrays.stored(_of_epoch(table, column, numbers)), ends)
        logged = _of_dates(table, column)
        if not _has_zones(table, column) and any(each.utcoffset() for each in ends.values()):
            raise InputError(
                f"{table.source}: the times in {column.name} have no zone, but `since` or `until` has one. "
                "Leave it out, and give the time as the log's clock showed it."
            )
        return cls(table.source, arrays.stored(logged), ends)

    def holds(self, spans: Spans) -> Array:
        """Whether each episode starts inside. Going by its end would favour short ones or long ones."""
        starts = self.logged[spans.first_rows]
        is_inside = np.ones(len(starts), bool)
        for name, end in self.ends.items():
            is_inside &= (starts >= (end - _EPOCH) // _MICROSECOND) == (name == "since")
        if not is_inside.any():
            asked = " and ".join(f"{name} {end.isoformat()}" for name, end in self.ends.items())
            first, last = (
                np.datetime64(int(each), "us").astype("M8[s]") for each in (starts.min(), starts.max())
            )
            raise EmptyWindowError(
                f"{self.source}: no episode starts in the window {asked}. Its first starts at {first}Z, and "
                f"its last at {last}Z."
            )
        return is_inside


def _column(table: Table) -> Column:
    if "time" in table.columns:
        return times.named(table)
    for name in ("timestamp", "time"):
        if table.names.count(name) == 1 and name not in table.mapped:
            return table.all[table.names.index(name)]
    raise InputError(
        f"{table.source} has no column 'time' or 'timestamp', which `since` and `until` need. Name yours in "
        f"`columns`: {{time: ...}}. ({', '.join(str(each.name) for each in table.all)})"
    )


def _of_epoch(table: Table, column: Column, numbers: Array) -> Array:
    """The units lie a thousand times apart, so at most one of them gives a recent date."""
    times.require_valid(table, column, ~np.isnan(numbers))
    earliest, latest = _EARLIEST.timestamp(), (datetime.now(UTC) + timedelta(days=366)).timestamp()
    per_second = next((each for each in (1e3, 1e6, 1e9) if earliest <= numbers[0] / each <= latest), 1.0)
    if (is_wrong := (numbers < earliest * per_second) | (numbers > latest * per_second)).any():
        row = int(is_wrong.argmax())
        raise InputError(
            f"{table.place(row)}: {column.name} is {brief(column[row])}, which is no date from 1990 to a "
            "year from now. For `since` and `until`, numbers must count seconds, milli-, micro- or "
            "nanoseconds since 1970, all in one unit. Or write times such as 2026-03-01T12:00:00."
        )
    return np.floor(numbers * (1e6 / per_second) if per_second < 1e9 else numbers / 1e3).astype(np.int64)


def _of_dates(table: Table, column: Column) -> Array:
    readings = times.as_dates(column)
    logged, is_valid = max(readings, key=lambda each: each[1].sum())
    times.require_valid(table, column, is_valid)
    for other, is_also_valid in readings:
        if is_also_valid.all() and (differs := other != logged).any():
            row = int(differs.argmax())
            raise InputError(
                f"{table.place(row)}: {column.name} is {brief(column[row])}, in which the day or the month "
                "may come first. For `since` and `until`, write dates such as 2026-03-01."
            )
    return logged


def _has_zones(table: Table, column: Column) -> bool:
    found = np.concatenate(
        [
            np.full(len(piece), piece.dt.tz is not None)
            if piece.dtype.kind == "M"
            else piece.astype(str).str.contains(_ZONE).to_numpy(bool)
            for _, piece in column.pieces()
        ]
    )
    if (differs := found != found[0]).any():
        row = int(differs.argmax())
        raise InputError(
            f"{table.place(row)}: {column.name} is {brief(str(column[row]))}, but in the first row "
            f"{brief(str(column[0]))}. For `since` and `until`, all times need a zone, or none."
        )
    return bool(found[0])
