"""Files that hold a table, as programs and spreadsheets save them. Rows keep the file's own numbers."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rleval.datasets.formats import arrow, lines
from rleval.datasets.formats.table.sheets import Sheet
from rleval.datasets.recoding import comparable
from rleval.errors import InputError, explain
from rleval.runtime import notices

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_SUFFIXES)

_LINES_ABOVE_HEADER = 50
CELLS_AT_ONCE, RECORDS_AT_ONCE = 2**19, 2**13
_COMMA_NUMBER = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
_POINT_NUMBER = r"^[-+]?\d*\.\d+([eE][-+]?\d+)?$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[,.]\d{3}$"
_TEXT = pd.ArrowDtype(pa.string())


class File:
    """Read a few rows at a time. In a text file, the header is the first line that has `key_column`."""

    def __init__(
        self,
        path: Path,
        key_column: str,
        advice: str = "Name yours in `columns`: {reward: ...}.",
        *,
        prepare: Callable[[pd.DataFrame], pd.DataFrame] = lambda frame: frame,
        is_of_many: bool = False,
    ) -> None:
        self._path, self._prepare, self._is_of_many = path, prepare, is_of_many
        self._has_commas = False
        self.cut: dict[str, Any] | None = None
        """If the last row was left out: those of its cells that are whole."""
        if path.suffix.lower() == ".parquet":
            self.sheets = self._kept(_parquet(path))
        elif path.suffix.lower() in JSON_SUFFIXES:
            self.sheets = self._kept(self._records())
        else:
            try:
                with path.open(encoding="utf-8-sig") as file:
                    self.sheets = self._cells(lines.bounded(file, path), key_column, advice)
            except UnicodeDecodeError as error:
                raise InputError(
                    f"{path} is not UTF-8 text ({error.reason}). Save it as CSV in UTF-8."
                ) from error

    def _kept(self, frames: Iterable[pd.DataFrame]) -> list[Sheet]:
        filled = (frame for each in frames if not (frame := each.dropna(how="all")).empty)
        return [
            Sheet(self._prepare(frame), str(self._path), on_disk=self._is_of_many or place > 0)
            for place, frame in enumerate(filled)
        ]

    def _records(self) -> Iterator[pd.DataFrame]:
        found = lines.json_objects(self._path, "object", on_cut=lambda: setattr(self, "cut", {}))
        if not (records := dict(islice(found, RECORDS_AT_ONCE))):
            raise InputError(f"{self._path} has no rows.")
        while records:
            keys = dict.fromkeys(chain.from_iterable(records.values()))
            columns = {key: _typed([each.get(key) for each in records.values()]) for key in keys}
            yield pd.DataFrame(columns).set_axis(list(records)) if keys else pd.DataFrame()
            records = dict(islice(found, RECORDS_AT_ONCE))

    def _cells(self, text: Iterator[str], key_column: str, advice: str) -> list[Sheet]:
        for above, line in enumerate(islice(text, _LINES_ABOVE_HEADER), start=1):
            for separator in ",;\t|":
                try:
                    header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                except csv.Error:
                    continue
                if sum(map(bool, header)) > 1 and comparable(key_column) in map(comparable, header):
                    sheets = self._kept(self._rows_below(header, text, separator, above))
                    if self._has_commas or separator == ";":
                        self._refuse_thousands(sheets)
                    return self._kept(map(_with_decimal_points, sheets)) if self._has_commas else sheets
        raise InputError(f"{self._path} has no header with a column {key_column!r}. {advice}")

    def _rows_below(
        self, header: list[str], text: Iterable[str], separator: str, above: int
    ) -> Iterator[pd.DataFrame]:
        path, needed = self._path, max(place for place, name in enumerate(header, start=1) if name.strip())
        kept: list[str] = []
        numbers: list[int] = []
        earlier: list[str] = []
        latest, number, is_at_end = "", above, False

        def noted() -> Iterator[str]:
            nonlocal latest, is_at_end
            for latest in text:  # noqa: UP028
                yield latest
            is_at_end = True

        def is_whole(cells: list[str]) -> bool:
            """For a row that is not plainly so."""
            if not any(cells):
                return False
            if not latest.endswith("\n"):
                rows = chain(earlier, kept)
                lasts = [
                    row[-1].strip() for row in zip(*[rows] * needed, strict=True) if "".join(row).strip()
                ]
                if _is_short(cells, needed, lasts):
                    lines.warn_of_cut(f"{path}, row {number}")
                    self.cut = dict(zip(header, cells[:-1], strict=False))
                    return False
                if len(cells) == needed and _may_be_cut(latest, cells[-1], header[needed - 1], lasts):
                    notices.warn(
                        f"{path}, row {number} has no line break after it, so its last cell, "
                        f"{cells[-1] or None!r}, may be cut off. It was read as it stands. If it is whole, "
                        "add the line break."
                    )
            if len(cells) < needed or any(cells[len(header) :]):
                raise InputError(f"{path}, row {number}: {len(cells)} cells, but the header has {needed}.")
            return True

        reader = csv.reader(noted(), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                number = above + reader.line_num
                if (len(row) == needed and latest[-1] == "\n") or is_whole([each.strip() for each in row]):
                    kept += row[:needed]
                    numbers.append(number)
                    if len(kept) >= CELLS_AT_ONCE:
                        yield self._frame(kept, numbers, header[:needed])
                        earlier, kept, numbers = kept, [], []
        except csv.Error as error:
            is_last = above + reader.line_num == number + 1 and not latest.endswith("\n")
            if not (is_last and is_at_end):
                raise InputError(f"{path}, row {number + 1}: {error}. Are its quotes closed?") from error
            lines.warn_of_cut(f"{path}, row {number + 1}")
            self.cut = {}
        if kept:
            yield self._frame(kept, numbers, header[:needed])

    def _frame(self, texts: list[str], numbers: list[int], header: list[str]) -> pd.DataFrame:
        """`texts` has the cells of one row after those of another."""
        cells = pc.utf8_trim_whitespace(pa.array(texts, pa.string()))
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        with_commas = cells.filter(pc.match_substring(cells, ","))
        self._has_commas |= bool(pc.any(pc.match_substring_regex(with_commas, _COMMA_NUMBER)).as_py())
        columns = {
            place: pd.array(cells.take(np.arange(place, len(texts), len(header))), _TEXT)
            for place in range(len(header))
        }
        return pd.DataFrame(columns, index=np.array(numbers)).set_axis(header, axis=1)

    def _refuse_thousands(self, sheets: list[Sheet]) -> None:
        """Where semicolons separate the cells, a point may mark thousands too."""

        def numbers(pattern: str) -> Iterator["pd.Series[Any]"]:
            for frame in (sheet.frame() for sheet in sheets):
                found = (
                    each[each.str.match(pattern, na=False)] for _, each in frame.items() if _is_text(each)
                )
                yield from filter(len, found)

        pattern = _COMMA_NUMBER if self._has_commas else _POINT_NUMBER
        if (doubtful := next(numbers(pattern), None)) is not None and (
            all(each.str.match(_THOUSANDS).all() for each in numbers(pattern))
            or (self._has_commas and next(numbers(_POINT_NUMBER), None) is not None)
        ):
            raise InputError(
                f"{self._path}, row {doubtful.index[0]}: the {'comma' if self._has_commas else 'point'} in "
                f"{doubtful.iloc[0]!r} may mark decimals or thousands. Save the table with decimal points, "
                "commas between cells and no thousands marks."
            )


def _is_text(column: "pd.Series[Any]") -> bool:
    return bool(column.dtype == _TEXT)


def _with_decimal_points(sheet: Sheet) -> pd.DataFrame:
    frame = sheet.frame()
    for place, (_, column) in enumerate(list(frame.items())):
        if _is_text(column):
            is_number = column.str.match(_COMMA_NUMBER, na=False)
            frame.isetitem(place, column.mask(is_number, column.str.replace(",", ".")).array)
    return frame


def _typed(cells: list[Any]) -> "pd.Series[Any]":
    if (kinds := set(map(type, cells))) in ({float}, {int}, {bool}):
        with suppress(OverflowError):
            return pd.Series(np.array(cells, kinds.pop()))
    return pd.Series(np.fromiter(cells, object), dtype=object)


def _parquet(path: Path) -> Iterator[pd.DataFrame]:
    start = 0
    for table in arrow.pieces(path):
        try:
            frame = _of_arrow(table, start)
        except (pa.ArrowException, ValueError, LookupError, TypeError, OverflowError) as error:
            raise InputError(f"{path} cannot be read: {explain(error)}") from error
        yield frame.set_axis(pd.RangeIndex(start, start := start + len(frame)))


def _of_arrow(table: Any, start: int) -> pd.DataFrame:
    def as_it_is(kind: Any) -> pd.ArrowDtype | None:
        is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
        return (
            pd.ArrowDtype(kind) if is_list and re.match("u?int|float|double", str(kind.value_type)) else None
        )

    frame: pd.DataFrame = table.to_pandas(integer_object_nulls=True, types_mapper=as_it_is, use_threads=False)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict):  # A range is stored as its ends, and pandas takes it only whole.
            whole = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            frame.index = (
                part if len(part := whole[start : start + len(frame)]) == len(frame) else frame.index
            )
    frame = frame.reset_index(drop=frame.index.names == [None] or bool(set(frame.index.names) & set(frame)))
    for field in table.schema:
        if field.name in frame and pa.types.is_nested(field.type) and as_it_is(field.type) is None:
            frame[field.name] = pd.Series(arrow.cells(table[field.name]), dtype=object)
    return frame


def _is_short(cells: list[str], needed: int, above: list[str]) -> bool:
    """It lacks cells, or ends just before one that none of the rows just above leaves empty."""
    return len(cells) < needed or (not cells[needed - 1] and all(above))


def _may_be_cut(line: str, last_cell: str, column: str, above: list[str]) -> bool:
    """Many whole files end without a line break. A quote, a flag or a value seen before vouches for it."""
    is_flag = last_cell.lower() in ("true", "false") or (
        last_cell in ("0", "1") and comparable(column) in ("done", "terminated", "truncated")
    )
    return not (line.endswith('"') or is_flag or last_cell in above)
