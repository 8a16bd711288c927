"""The infos of a table. They stay in their columns, and become mappings when an episode is asked for."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rleval.datasets import infos
from rleval.datasets.episode import Info
from rleval.datasets.formats.table import categories
from rleval.datasets.formats.table.cells import distinct, value_of, with_maps
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.formats.table.sheets import Column
from rleval.datasets.paging.coded import Coded, CodedBuilder
from rleval.datasets.paging.packed import Infos
from rleval.errors import InputError, brief
from rleval.spaces.categorical import Category
from rleval.spaces.trees import Array

_ANSWERS = {"yes": True, "no": False}
_PADDED = re.compile(r"0\d+")


class InfoColumns:
    def __init__(self, table: Table, stated: categories.Stated) -> None:
        self._columns: list[tuple[str | None, Coded, bool]] = []
        """The key, or None for whole infos; the values; and whether `yes` and `no` are flags."""
        for name, column in zip(table.names, table.all, strict=True):
            if name in ("info", "infos"):
                self._columns.append((None, _read(table, column, _mapping)[0], False))
            elif name.startswith("info."):
                # A key keeps its case, unless the capitals of `INFO.COST` show that they are only a style.
                written = str(column.name).strip()
                key = (written if written.startswith("info.") else written.lower()).removeprefix("info.")
                if name in stated:
                    self._columns.append((key, _listed(table, column, stated[name]), False))
                else:
                    values, has_text = _read(table, column, _value)
                    self._columns.append((key, values, not has_text))

    def __call__(self, rows: Array, lengths: Array) -> Infos:
        found: list[Info] = [{} for _ in range(len(rows))]
        for key, values, has_flags in self._columns:
            for info, value in zip(found, values[rows], strict=True):
                if value is None:
                    continue
                if isinstance(value, dict | list):  # Rows share the stored one.
                    value = infos.snapshot(value)
                elif has_flags and isinstance(value, str):
                    value = _ANSWERS.get(value.strip().lower(), value)
                if key is None:
                    info.update(value)
                else:
                    info[key] = value
        return [{} for _ in range(len(lengths))], found


def _read(table: Table, column: Column, read: Callable[[Any], Any]) -> tuple[Coded, bool]:
    """The values, and whether any is text other than `yes` and `no`."""
    # A DataFrame's cells are in memory anyway, and may be objects that cannot be pickled.
    built, has_text = CodedBuilder(in_memory=not any(each.on_disk for each in table.sheets)), False
    for start, piece in column.pieces():
        codes, values = distinct(piece)
        for code, cell in enumerate(values if piece.dtype.kind not in "biuf" or read is _mapping else ()):
            try:
                values[code] = value = read(cell)
            except InputError as error:
                raise InputError(f"{table.place(start + int(np.argmax(codes == code)))}: {error}.") from None
            has_text = has_text or (isinstance(value, str) and value.strip().lower() not in _ANSWERS)
        built.append(codes, values)
    return built.finished(), has_text


def _listed(table: Table, column: Column, names: Sequence[Category]) -> Coded:
    built = CodedBuilder()
    for codes in categories.codes_in(table, column, names, may_be_empty=True):
        built.append(codes, names)
    return built.finished()


def _value(cell: Any) -> Any:
    """Norway's `NO` and the postcode `01234` are names."""
    if isinstance(cell, str) and (cell.strip().lower() in _ANSWERS or _PADDED.fullmatch(cell)):
        return cell
    infos.check_nesting(value := value_of(cell), depth=1)
    return value


def _mapping(cell: Any) -> Info:
    """A whole info in one cell. Parquet gives None for a key that only other rows have."""
    value = with_maps(value_of(cell))
    if isinstance(value, dict):
        infos.check_nesting(value)
        return {key: part for key, part in value.items() if part is not None}
    if isinstance(value, str) and value.startswith("{"):
        raise InputError(f"the info {brief(cell)} is not JSON, or is nested too deeply")
    if isinstance(value, list | np.ndarray) and len(value):
        raise InputError(f"the info {brief(cell)} is a list, and must be a mapping")
    return {}
