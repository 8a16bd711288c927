"""What the cells of a table spell."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rleval.datasets.recoding import comparable
from rleval.spaces.trees import Array

_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_PRINTED_ARRAY = re.compile(r"\[[-+.e\d\s]+\]")  # As pandas writes a numpy array into a CSV.


def value_of(cell: Any) -> Any:
    """A cell as the number, flag, list or mapping that it spells, or None if it is empty."""
    if isinstance(cell, Decimal):
        return float(cell)
    if not isinstance(cell, str):
        return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell
    if "_" not in cell:  # Python would take 10_2 for 102.
        try:
            text = cell.replace("\N{MINUS SIGN}", "-")
            return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
        except ValueError:
            pass
    if cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        if _PRINTED_ARRAY.fullmatch(cell):
            with suppress(ValueError):
                return list(map(float, cell[1:-1].split()))
    return _FLAGS.get(cell.strip().lower(), cell)


def distinct(piece: "pd.Series[Any]") -> tuple[Array, list[Any]]:
    """Each row's place in a list of the cells, which has no empty one. An empty cell's place is -1."""
    if piece.dtype.kind != "O" or isinstance(piece.dtype, pd.CategoricalDtype) or holds_text(piece):
        codes, found = pd.factorize(piece)
        return codes, found.tolist()
    is_filled = piece.notna().to_numpy()
    return np.where(is_filled, np.cumsum(is_filled) - 1, -1), piece[is_filled].tolist()


def holds_text(piece: "pd.Series[Any]") -> bool:
    """And nothing else, empty cells aside."""
    if isinstance(piece.dtype, pd.CategoricalDtype):
        return all(isinstance(cell, str) for cell in piece.dropna().unique())
    return pd.api.types.infer_dtype(piece, skipna=True) == "string" or piece.dtype.kind == "U"


def numbers(piece: "pd.Series[Any]") -> Array | None:
    """None unless all the cells are finite numbers, or lists of them that have one shape."""
    if piece.hasnans:
        return None
    with suppress(ValueError, pa.ArrowException):
        if (values := _plain_numbers(piece)) is not None and _are_finite(values):
            return values
    with suppress(ValueError):
        codes, found = distinct(piece)
        if _are_finite(values := np.array(list(map(value_of, found)))):
            return np.asarray(values[codes])
    return None


def _plain_numbers(piece: "pd.Series[Any]") -> Array | None:
    """The quick way for what most logs hold. `value_of` would give the same."""
    if piece.dtype.kind in "biuf":
        return piece.to_numpy()
    if not isinstance(piece.dtype, pd.ArrowDtype):
        return None if isinstance(piece.iloc[0], str) else np.array(piece.tolist())
    cells = pa.array(piece)
    if holds_text(piece):
        values = pc.cast(cells, pa.float64()).to_numpy()
        return np.asarray(values if (np.trunc(values) != values).any() else pc.cast(cells, pa.int64()))
    if len(pc.unique(pc.list_value_length(cells))) > 1:
        return None
    return widened(np.asarray(pc.list_flatten(cells)).reshape(len(piece), -1))


def widened(values: Array) -> Array:
    """As Python's own numbers would give."""
    if values.dtype.kind not in "iuf" or values.dtype == np.uint64:
        return values
    return values.astype(float if values.dtype.kind == "f" else int, copy=False)


def _are_finite(values: Array) -> bool:
    return values.dtype.kind in "biuf" and values.size > 0 and bool(np.isfinite(values).all())


def is_finite(cell: Any) -> bool:
    try:
        return _are_finite(np.asarray(cell))
    except ValueError:
        return False


def with_maps(cell: Any) -> Any:
    """pandas gives an Arrow map as a list of pairs."""
    is_map = (
        isinstance(cell, list)
        and len(cell) > 0
        and all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in cell)
    )
    return {key: with_maps(part) for key, part in cell} if is_map else cell


def with_mappings_expanded(frame: pd.DataFrame) -> pd.DataFrame:
    """With a column for each key of observations that are mappings: `obs_<key>`."""
    while True:
        places = [
            place
            for place, name in enumerate(frame.columns)
            if re.match(r"(next_)?obs($|_)", comparable(name)) and _are_mappings(frame.iloc[:, place])
        ]
        if not places:
            return frame
        column = frame.iloc[:, places[0]]
        parts = pd.DataFrame(list(map(with_maps, column)), index=frame.index, dtype=object).add_prefix(
            f"{column.name}_"
        )
        frame = pd.concat([frame.iloc[:, : places[0]], parts, frame.iloc[:, places[0] + 1 :]], axis=1)


def _are_mappings(column: "pd.Series[Any]") -> bool:
    return len(column) > 0 and all(isinstance(with_maps(cell), dict) for cell in column)
