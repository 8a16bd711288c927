"""The spaces of a table with categories. Arrays hold a code for each, and the space says what it stands for.

Since the names travel with the space, into saved datasets and checkpoints, two sets of codes are always
matched by name.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim

from rleval.errors import InputError, brief
from rleval.runtime import notices
from rleval.spaces.trees import Array

Category = str | int
UNKNOWN = -1
"""The code of a category that the space does not list."""


class NamedActions(Discrete):
    """Action `i` is `names[i]`."""

    def __init__(self, names: Sequence[Category]) -> None:
        super().__init__(len(names))
        self.names = tuple(names)

    def __repr__(self) -> str:
        return f"NamedActions({brief(list(self.names))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NamedActions) and self.names == other.names


class Columns(Box):
    """A vector with an entry per column: a number or, where the column has categories, the place of one."""

    def __init__(self, columns: Mapping[str, Sequence[Category] | None]) -> None:
        super().__init__(-np.inf, np.inf, (len(columns),), np.float64)
        self.columns = {name: None if each is None else tuple(each) for name, each in columns.items()}

    def __repr__(self) -> str:
        parts = (
            name if each is None else f"{name}: {len(each)} categories" for name, each in self.columns.items()
        )
        return f"Columns({', '.join(parts)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Columns) and list(self.columns.items()) == list(other.columns.items())

    def one_hot(self, batch: Array) -> Array:
        parts = [
            values[:, None] if categories is None else values[:, None] == np.arange(len(categories))
            for values, categories in zip(batch.T, self.columns.values(), strict=True)
        ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def encoded(self, rows: Array) -> Array:
        """The inverse of `decoded`. A category that the space does not list gives a warning."""
        batch = rows.copy()
        for place, (name, categories) in enumerate(self.columns.items()):
            if categories is not None:
                cells = [cell.strip() if isinstance(cell, str) else cell for cell in rows[:, place]]
                batch[:, place] = codes = recoding(cells, categories)[:-1]
                unknown = [cell for cell, code in zip(cells, codes, strict=True) if code == UNKNOWN]
                kinds = {isinstance(each, str) for each in categories}
                if wrong := [cell for cell in unknown if isinstance(cell, str) not in kinds]:
                    raise InputError(f"{name} is {brief(wrong[0])}, but takes {brief(list(categories))}.")
                warn_of_unseen(name, unknown)
        return batch.astype(float)

    def decoded(self, batch: Array) -> Array:
        """The rows as the table has them: an array of objects, with each category in place of its code."""
        rows = batch.astype(object)
        for place, categories in enumerate(self.columns.values()):
            if categories is not None:
                rows[:, place] = np.array([*categories, None], object)[batch[:, place].astype(int)]
        return rows


class NamedBox(Box):
    """An ordinary vector, whose entries were these columns in the table that a policy was trained on."""

    def __init__(self, box: Box, names: Sequence[str]) -> None:
        super().__init__(box.low, box.high, box.shape, box.dtype.type)
        self.names = tuple(names)


@flatdim.register(Columns)
def _one_hot_width(space: Columns) -> int:
    return sum(1 if categories is None else len(categories) for categories in space.columns.values())


def recoding(old: Sequence[Category], new: Sequence[Category]) -> Array:
    """For each old code, the new one. UNKNOWN stays so."""
    places = {name: place for place, name in enumerate(new)}
    return np.array([*(places.get(name, UNKNOWN) for name in old), UNKNOWN])


def warn_of_unseen(column: str, categories: Sequence[Category]) -> None:
    if unseen := list(dict.fromkeys(categories)):
        notices.warn(f"The policy has never seen {column} {brief(unseen)}, and gets no category there.")


def column_order(given: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The place in `given` of each wanted column. Where either side only numbers them, they stay in place."""
    mine, theirs = ([name.removeprefix("obs_") for name in names] for names in (given, wanted))
    if sorted(mine) == sorted(theirs) and len(set(mine)) == len(mine):
        return list(map(mine.index, theirs))
    is_numbered = any(all(name.isdecimal() or name == "obs" for name in names) for names in (mine, theirs))
    if len(mine) == len(theirs) and (mine == theirs or is_numbered):
        return list(range(len(mine)))
    raise InputError(f"The observation columns are {brief(list(given))}, but must be {brief(list(wanted))}.")
