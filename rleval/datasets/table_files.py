"""Files that hold a table, as programs and spreadsheets save them. Rows keep the file's own numbers."""

import csv
import io
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.datasets.table_columns import comparable, named
from rleval.errors import InputError

SUFFIXES = (".csv", ".tsv", ".parquet")

_LINES_ABOVE_HEADER = 50
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read(path: Path, columns: Mapping[Any, Any] | None) -> pd.DataFrame:
    try:
        if path.suffix.lower() == ".parquet":
            frame = pd.read_parquet(path)
            return frame.reset_index(drop=frame.index.names == [None])
        return _with_decimal_points(_cells(path, named(columns, "reward")[0]), path)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason} at byte {error.start}).") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _cells(path: Path, reward: str) -> pd.DataFrame:
    lines = io.StringIO(path.read_text(encoding="utf-8-sig"))
    for above, line in enumerate(islice(lines, _LINES_ABOVE_HEADER), start=1):
        for separator in ",;\t|":
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if sum(map(bool, header)) > 1 and comparable(reward) in map(comparable, header):
                return _rows_below(
                    header, csv.reader(lines, delimiter=separator, skipinitialspace=True), above, path
                )
    raise InputError(
        f"{path} has no header with a column {reward!r}. Name yours in `columns`: {{reward: ...}}."
    )


def _rows_below(header: list[str], reader: Any, above: int, path: Path) -> pd.DataFrame:
    needed = max(place for place, name in enumerate(header, start=1) if name.strip())
    rows = {}
    for row in reader:
        cells, number = [cell.strip() or None for cell in row], above + reader.line_num
        if any(cells):
            if len(cells) < needed or any(cells[len(header) :]):
                raise InputError(f"{path}, row {number}: {len(cells)} cells, but the header has {needed}.")
            rows[number] = cells[:needed]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=header[:needed], dtype=object)


def _with_decimal_points(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    texts = {cell for cell in frame.to_numpy().flat if cell}
    commas = sorted(filter(_COMMA_NUMBER.fullmatch, texts))
    if not commas:
        return frame
    if all(map(_THOUSANDS.fullmatch, commas)) or any(map(_POINT_NUMBER.fullmatch, texts)):
        row = frame.index[(frame == commas[0]).any(axis=1)][0]
        raise InputError(
            f"{path}, row {row}: the comma in {commas[0]!r} may mark decimals or thousands. Save the table "
            "with one kind of decimal mark and no thousands separators."
        )
    points = {text: text.replace(",", ".") for text in commas}
    return frame.map(lambda cell: points.get(cell, cell))
