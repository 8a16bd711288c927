"""A table's observations and actions, with a code in place of each category."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets import limits
from rleval.datasets.formats.table.cells import distinct, holds_text, numbers, value_of
from rleval.datasets.formats.table.columns import Table, side_by_side
from rleval.datasets.formats.table.sheets import Column
from rleval.datasets.paging import arrays
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.recoding import comparable
from rleval.errors import InputError, brief, nearest, not_allowed
from rleval.runtime import notices
from rleval.spaces.categorical import UNKNOWN, Category, Columns, NamedActions
from rleval.spaces.trees import Array

Stated = dict[str, Sequence[Category]]

# A number with a sign or separators, a date, a broken list or a printed tensor. As a category it would
# lose its size.
_FORMATTED_NUMBER = re.compile(
    r"[^\w<>]*\d[\d\s.,'\u2019]*([eE][-+]?\d+)?[^\w+]*|[\[{].*|\d+([-/.])\d+\2\d+([ T]\d.*)?"
    r"|\(?(tensor|array|np\.\w+)\(.*",
    re.DOTALL,
)


def stated(table: Table, categories: Mapping[str, Sequence[Category]]) -> Stated:
    """The categories that the user listed, under `action` or the name of an observation or info column."""
    acted = [comparable(column.name) for column in table.find("action", required=True)]
    observed = [comparable(column.name) for column in table.find("obs")]
    observed += [name for name in table.names if name.startswith("info.")]
    found = {
        "action" if comparable(key) in acted else comparable(key): each for key, each in categories.items()
    }
    for key in found:
        if key not in ("action", *observed):
            raise InputError(f"categories: {not_allowed(key, ['action', *observed])}")
    return found


def actions(table: Table, listed: Stated) -> tuple[Rows, NamedActions | None]:
    columns = table.find("action", required=True)
    if len(columns) > 1 and "action" in listed:
        raise InputError(f"{table.source}: actions with names must be in one column, not {len(columns)}.")
    if len(columns) == 1 and (names := listed.get("action") or _found(table, columns)):
        return arrays.joined(codes_in(table, columns[0], names)), NamedActions(names)
    return table.numbers("action"), None


def observations(table: Table, listed: Stated) -> tuple[Rows | None, Rows | None, Columns | None]:
    """The observations, the next ones, and their space if any column has categories."""
    now, following = table.find("obs"), table.find("next_obs")
    if following and len(following) != len(now):
        return table.numbers("obs"), table.numbers("next_obs"), None
    categories = {
        comparable(column.name): listed.get(comparable(column.name))
        or _found(table, [column, *following[place : place + 1]])
        for place, column in enumerate(now)
    }
    if not any(categories.values()):
        return table.numbers("obs"), table.numbers("next_obs"), None
    if len(categories) < len(now):
        raise InputError("columns.obs names a column twice.")

    def single(column: Column) -> Iterator[Array]:
        for part in table.numbers_in(column):
            if part.ndim > 1:
                raise InputError(
                    f"{table.source}: beside categories, {column.name} needs one number per row."
                )
            yield part

    def matrix(columns: list[Column]) -> Rows:
        parts = (
            single(column) if names is None else codes_in(table, column, names)
            for column, names in zip(columns, categories.values(), strict=True)
        )
        return side_by_side(parts, float)

    return matrix(now), matrix(following) if following else None, Columns(categories)


def _found(table: Table, columns: list[Column]) -> list[Category] | None:
    """The categories of columns that hold text and no number, in alphabetical order or their dtype's."""
    first, known = columns[0], _listed_by_dtype(columns[0]) if table.files is None else []
    texts: set[str] = set()
    has_numbers = False
    for _, piece in (each for column in columns for each in column.pieces()):
        if not (holds_text(piece) or piece.isna().all()):
            return None
        if not known and numbers(piece) is not None and type(value_of(piece.iloc[0])) is not bool:
            has_numbers = True  # Such a column has no categories, so its many values need not be kept.
        elif len(texts) <= limits.CATEGORIES:
            texts |= {cell.strip() for cell in distinct(piece)[1]} - {""}
    if not known:
        if not any(isinstance(value_of(text), str) for text in texts):
            return None
        numeric = {text for text in texts if type(value_of(text)) not in (str, bool)}
        if has_numbers or numeric or all(map(_FORMATTED_NUMBER.fullmatch, texts)):
            _refuse_text_among_numbers(table, columns, texts - numeric)
    if len(texts) > limits.CATEGORIES:
        raise InputError(
            f"{table.source}: {first.name} has at least {len(texts):,} different texts, and a column may "
            f"have {limits.CATEGORIES:,} categories. Is it an id?"
        )
    spellings: dict[str, str] = {}
    for text in sorted(texts):
        plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, text)) != text:
            notices.warn(f"{table.source}: {first.name} has {other!r} and {text!r}, taken as two categories.")
            break
    return list(dict.fromkeys([*known, *sorted(texts)]))


def _listed_by_dtype(column: Column) -> list[str]:
    known: dict[str, None] = {}
    for _, piece in column.pieces():
        if (
            not isinstance(piece.dtype, pd.CategoricalDtype)
            or piece.dtype.categories.inferred_type != "string"
        ):
            break
        known |= dict.fromkeys(name.strip() for name in piece.dtype.categories)
    return list(known)


def _refuse_text_among_numbers(table: Table, columns: list[Column], texts: set[str]) -> None:
    for column in columns:
        for row, cell in enumerate(column):
            if isinstance(cell, str) and cell.strip() in texts and isinstance(value_of(cell), str):
                raise InputError(
                    f"{table.place(row)}: {column.name} is {brief(cell)}, not a finite number. If the column "
                    "holds categories, list them in `categories`."
                )


def codes_in(
    table: Table, column: Column, names: Sequence[Category], *, may_be_empty: bool = False
) -> Iterator[Array]:
    """Sheet by sheet."""
    places: dict[Any, int] = {str(name): place for place, name in enumerate(names)}
    places |= {name: place for place, name in enumerate(names) if isinstance(name, int)}

    def code(cell: Any) -> int:
        value = value_of(cell)
        return places.get(str(cell).strip(), places.get(value, UNKNOWN) if np.isscalar(value) else UNKNOWN)

    for start, piece in column.pieces():
        rows, found = distinct(piece)
        codes = np.array([*map(code, found), UNKNOWN], np.int64)[rows]
        if (wrong := (codes == UNKNOWN) & ~((rows < 0) & may_be_empty)).any():
            place, cell = table.place(start + int(wrong.argmax())), piece.iloc[int(wrong.argmax())]
            if value_of(cell) is None or not str(cell).strip():
                raise InputError(f"{place}: {column.name} is empty.")
            raise InputError(
                f"{place}: {column.name} is {brief(str(cell))}, which `categories` does not list."
                f"{nearest(str(cell), map(str, names))}"
            )
        yield codes
