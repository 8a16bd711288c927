"""Files that hold a table, as programs and spreadsheets save them. Rows keep the file's own numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rleval.datasets.formats import arrow, lines
from rleval.datasets.recoding import comparable
from rleval.errors import InputError, explain
from rleval.runtime import notices

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_SUFFIXES)

_LINES_ABOVE_HEADER = 50
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")

CUT = "cut"
"""In the `attrs` of a frame whose last row was left out: those of that row's cells that are whole."""


def read(
    path: Path, key_column: str, advice: str = "Name yours in `columns`: {reward: ...}."
) -> pd.DataFrame:
    """In a text file, the header is the first line that has `key_column`."""
    if path.suffix.lower() == ".parquet":
        return _parquet(path)
    if path.suffix.lower() in JSON_SUFFIXES:
        attrs: dict[Any, Any] = {}
        records = dict(lines.json_objects(path, "object", on_cut=lambda: attrs.update({CUT: {}})))
        if not records:
            raise InputError(f"{path} has no rows.")
        frame = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
        frame.attrs = attrs
        return frame
    try:
        with path.open(encoding="utf-8-sig") as file:
            return _cells(lines.bounded(file, path), key_column, path, advice)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as CSV in UTF-8.") from error


def _parquet(path: Path) -> pd.DataFrame:
    table = arrow.read(path)
    try:
        frame: pd.DataFrame = table.to_pandas(integer_object_nulls=True)
        frame = frame.reset_index(
            drop=frame.index.names == [None] or bool(set(frame.index.names) & set(frame))
        )
        for field in table.schema:
            if field.name in frame and pa.types.is_nested(field.type):
                frame[field.name] = pd.Series(arrow.cells(table[field.name]), dtype=object)
    except (pa.ArrowException, ValueError, LookupError, TypeError, OverflowError) as error:
        raise InputError(f"{path} cannot be read: {explain(error)}") from error
    return frame


def _cells(text: Iterator[str], key_column: str, path: Path, advice: str) -> pd.DataFrame:
    for above, line in enumerate(islice(text, _LINES_ABOVE_HEADER), start=1):
        for separator in ",;\t|":
            try:
                header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            if sum(map(bool, header)) > 1 and comparable(key_column) in map(comparable, header):
                return _with_decimal_points(
                    _rows_below(header, text, separator, above, path), separator, path
                )
    raise InputError(f"{path} has no header with a column {key_column!r}. {advice}")


def _rows_below(
    header: list[str], text: Iterable[str], separator: str, above: int, path: Path
) -> pd.DataFrame:
    needed = max(place for place, name in enumerate(header, start=1) if name.strip())
    rows: dict[int, list[Any]] = {}
    attrs: dict[Any, Any] = {}
    latest, number, is_at_end = "", above, False

    def noted() -> Iterator[str]:
        nonlocal latest, is_at_end
        for latest in text:  # noqa: UP028
            yield latest
        is_at_end = True

    reader = csv.reader(noted(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells, number = [cell.strip() or None for cell in row], above + reader.line_num
            if not any(cells):
                continue
            if not latest.endswith("\n") and _is_short(cells, needed, rows.values()):
                lines.warn_of_cut(f"{path}, row {number}")
                attrs[CUT] = dict(zip(header, cells[:-1], strict=False))
            elif len(cells) < needed or any(cells[len(header) :]):
                raise InputError(f"{path}, row {number}: {len(cells)} cells, but the header has {needed}.")
            else:
                if len(cells) == needed and _may_be_cut(latest, cells[-1], header[needed - 1], rows.values()):
                    notices.warn(
                        f"{path}, row {number} has no line break after it, so its last cell, {cells[-1]!r}, "
                        "may be cut off. It was read as it stands. If it is whole, add the line break."
                    )
                rows[number] = cells[:needed]
    except csv.Error as error:
        is_last = above + reader.line_num == number + 1 and not latest.endswith("\n")
        if not (is_last and is_at_end):
            raise InputError(f"{path}, row {number + 1}: {error}. Are its quotes closed?") from error
        lines.warn_of_cut(f"{path}, row {number + 1}")
        attrs[CUT] = {}
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=header[:needed], dtype=object)
    frame.attrs = attrs
    return frame


def _is_short(cells: list[str | None], needed: int, above: Iterable[list[Any]]) -> bool:
    """It lacks cells, or ends just before one that no row above leaves empty."""
    return len(cells) < needed or (cells[needed - 1] is None and all(row[-1] for row in above))


def _may_be_cut(line: str, last_cell: str | None, column: str, above: Iterable[list[Any]]) -> bool:
    """Many whole files end without a line break. A quote, a flag or a value seen before vouches for it."""
    is_flag = (last_cell or "").lower() in ("true", "false") or (
        last_cell in ("0", "1") and comparable(column) in ("done", "terminated", "truncated")
    )
    return not (line.endswith(("\n", '"')) or is_flag or any(row[-1] == last_cell for row in above))


def _with_decimal_points(frame: pd.DataFrame, separator: str, path: Path) -> pd.DataFrame:
    """Where semicolons separate the cells, a point may mark thousands too."""

    def numbers(mark: str, pattern: re.Pattern[str]) -> Iterator[str]:
        return (cell for cell in frame.to_numpy().flat if cell and mark in cell and pattern.fullmatch(cell))

    commas, points = sorted(set(numbers(",", _COMMA_NUMBER))), numbers(".", _POINT_NUMBER)
    doubtful = commas or (sorted(set(points)) if separator == ";" else [])
    if doubtful and (all(map(_THOUSANDS.fullmatch, doubtful)) or (commas and any(points))):
        row = frame.index[(frame == doubtful[0]).any(axis=1)][0]
        raise InputError(
            f"{path}, row {row}: the {'comma' if commas else 'point'} in {doubtful[0]!r} may mark decimals "
            "or thousands. Save the table with decimal points, commas between cells and no thousands marks."
        )
    rewritten = {text: text.replace(",", ".") for text in commas}
    return frame.map(lambda cell: rewritten.get(cell, cell)) if commas else frame
