"""A table as sheets of a few thousand rows, which wait on disk and are read a column at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets.paging import arrays
from rleval.datasets.paging.spool import Spooled
from rleval.datasets.recoding import comparable

Key = tuple[str, int]
"""A column's comparable name, and how many columns before it have the same."""


class Sheet:
    def __init__(self, frame: pd.DataFrame, source: str, *, on_disk: bool = False) -> None:
        self.source, self.on_disk, self._rows = source, on_disk, len(frame)
        self._index: Any = Spooled(frame.index) if on_disk else frame.index
        self.labels: dict[Key, Any] = {}
        self._columns: dict[Key, Any] = {}
        earlier = Counter[str]()
        for label, column in frame.reset_index(drop=True).items():
            key = (name := comparable(label), earlier[name])
            earlier[name] += 1
            self.labels[key], self._columns[key] = label, Spooled(column) if on_disk else column

    def __len__(self) -> int:
        return self._rows

    @property
    def index(self) -> Any:
        """What the file calls each row."""
        return _loaded(self._index)

    def column(self, key: Key) -> "pd.Series[Any]":
        if key not in self._columns:
            return pd.Series(np.full(self._rows, None), dtype=object)
        found: pd.Series[Any] = _loaded(self._columns[key])
        return found

    def frame(self) -> pd.DataFrame:
        return pd.concat(map(self.column, self.labels), axis=1).set_axis(self.index)


def _loaded(value: Any) -> Any:
    return value.load() if isinstance(value, Spooled) else value


def sheets_of(frame: pd.DataFrame, source: str) -> list[Sheet]:
    size = arrays.ROWS_AT_ONCE
    parts = (frame.iloc[start : start + size].dropna(how="all") for start in range(0, len(frame), size))
    return [Sheet(part, source) for part in parts if not part.empty]


@dataclass(frozen=True)
class Column:
    name: Any
    key: Key
    sheets: Sequence[Sheet]

    def pieces(self) -> Iterator[tuple[int, "pd.Series[Any]"]]:
        """Each sheet's cells, with the number of its first row."""
        start = 0
        for sheet in self.sheets:
            yield start, sheet.column(self.key)
            start += len(sheet)

    def __iter__(self) -> Iterator[Any]:
        return (cell for _, piece in self.pieces() for cell in piece)

    def __getitem__(self, row: int) -> Any:
        for sheet in self.sheets:
            if row < len(sheet):
                return sheet.column(self.key).iloc[row : row + 1].tolist()[0]
            row -= len(sheet)
        raise IndexError(row)
