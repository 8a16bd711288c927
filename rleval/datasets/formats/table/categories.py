"""A table's observations and actions, with a code in place of each category."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets import limits
from rleval.datasets.formats.table.columns import Table, value_of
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
    """The categories that the user listed, under `action` or the name of an observation column."""
    acted = [comparable(column.name) for column in table.find("action", required=True)]
    observed = [comparable(column.name) for column in table.find("obs")]
    found = {
        "action" if comparable(key) in acted else comparable(key): each for key, each in categories.items()
    }
    for key in found:
        if key not in ("action", *observed):
            raise InputError(f"categories: {not_allowed(key, ['action', *observed])}")
    return found


def actions(table: Table, listed: Stated) -> tuple[Array, NamedActions | None]:
    columns = table.find("action", required=True)
    if len(columns) > 1 and "action" in listed:
        raise InputError(f"{table.source}: actions with names must be in one column, not {len(columns)}.")
    if len(columns) == 1 and (names := listed.get("action") or _found(table, columns)):
        return _codes(table, columns[0], names), NamedActions(names)
    numbers = table.numbers("action")
    assert numbers is not None
    return numbers, None


def observations(table: Table, listed: Stated) -> tuple[Array | None, Array | None, Columns | None]:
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

    def matrix(columns: list["pd.Series[Any]"]) -> Array:
        parts = [
            table.numbers_in(column) if names is None else _codes(table, column, names)
            for column, names in zip(columns, categories.values(), strict=True)
        ]
        for column, part in zip(columns, parts, strict=True):
            if part.ndim > 1:
                raise InputError(
                    f"{table.source}: beside categories, {column.name} needs one number per row."
                )
        return np.column_stack(parts).astype(float)

    return matrix(now), matrix(following) if following else None, Columns(categories)


def _found(table: Table, columns: list["pd.Series[Any]"]) -> list[Category] | None:
    """The categories of columns that hold text and no number, in alphabetical order or their dtype's."""
    first = columns[0]
    if isinstance(first.dtype, pd.CategoricalDtype) and first.dtype.categories.inferred_type == "string":
        known = [name.strip() for name in first.dtype.categories]
    else:
        known = []
    texts: set[str] = set()
    for column in columns:
        if column.dtype.kind not in "OU" or not all(isinstance(cell, str) for cell in column.dropna()):
            return None
        texts |= {cell.strip() for cell in column.dropna().unique()} - {""}
    if not known:
        if not any(isinstance(value_of(text), str) for text in texts):
            return None
        numbers = {text for text in texts if type(value_of(text)) not in (str, bool)}
        if numbers or all(map(_FORMATTED_NUMBER.fullmatch, texts)):
            _refuse_text_among_numbers(table, columns, texts - numbers)
    if len(texts) > limits.CATEGORIES:
        raise InputError(
            f"{table.source}: {first.name} has {len(texts):,} different texts, and a column may have "
            f"{limits.CATEGORIES:,} categories. Is it an id?"
        )
    spellings: dict[str, str] = {}
    for text in sorted(texts):
        plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, text)) != text:
            notices.warn(f"{table.source}: {first.name} has {other!r} and {text!r}, taken as two categories.")
            break
    return list(dict.fromkeys([*known, *sorted(texts)]))


def _refuse_text_among_numbers(table: Table, columns: list["pd.Series[Any]"], texts: set[str]) -> None:
    for column in columns:
        for row, cell in enumerate(column):
            if isinstance(cell, str) and cell.strip() in texts and isinstance(value_of(cell), str):
                raise InputError(
                    f"{table.place(row)}: {column.name} is {brief(cell)}, not a finite number. If the column "
                    "holds categories, list them in `categories`."
                )


def _codes(table: Table, column: "pd.Series[Any]", names: Sequence[Category]) -> Array:
    places: dict[Any, int] = {str(name): place for place, name in enumerate(names)}
    places |= {name: place for place, name in enumerate(names) if isinstance(name, int)}

    def code(cell: Any) -> int:
        value = value_of(cell)
        return places.get(str(cell).strip(), places.get(value, UNKNOWN) if np.isscalar(value) else UNKNOWN)

    codes = np.fromiter(map(code, column), np.int64)
    if (codes == UNKNOWN).any():
        row = int(codes.argmin())
        cell = column.iloc[row]
        if value_of(cell) is None or not str(cell).strip():
            raise InputError(f"{table.place(row)}: {column.name} is empty.")
        raise InputError(
            f"{table.place(row)}: {column.name} is {brief(str(cell))}, which `categories` does not list."
            f"{nearest(str(cell), map(str, names))}"
        )
    return codes
