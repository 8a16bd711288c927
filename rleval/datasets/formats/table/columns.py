"""The columns of a table by role, as checked arrays."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets.formats.table import cells
from rleval.datasets.formats.table.sheets import Column, Sheet
from rleval.datasets.paging import arrays
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.recoding import comparable
from rleval.errors import InputError, brief, nearest
from rleval.runtime import files
from rleval.spaces.trees import Array

_SPREAD_OVER_COLUMNS = {"obs": r"_.+", "next_obs": r"_.+", "action": r"_\d+", "action_mask": r"_\d+"}
# Read as an unrelated column, any of these would change what the table means without a word.
_NEAR_MISSES = {
    "episode": r"(episode|eps?|trajectory)(_id|_index)?|episodes",
    "step": r"t|time_?step",
    "obs": r"(observation|state)s?(_\d+)?|obs\.?\d+",
    "terminated": r"terminals?|terminateds|terminations|is_terminated|dones|is_done",
    "truncated": r"truncateds|truncations|timeouts?|is_truncated",
}


def named(columns: Mapping[Any, Any] | None, role: str) -> list[str]:
    given = (columns or {}).get(role, role)
    return [str(name) for name in given] if isinstance(given, list | tuple) and given else [str(given)]


class Table:
    def __init__(self, sheets: Sequence[Sheet], columns: Mapping[Any, Any] | None, source: str) -> None:
        if not sheets:
            raise InputError(f"{source} has no rows.")
        self.sheets, self.columns, self.source = sheets, columns or {}, source
        self._starts = np.cumsum([0, *map(len, sheets)])
        labels: dict[tuple[str, int], Any] = {}
        for sheet in sheets:
            labels |= {key: label for key, label in sheet.labels.items() if key not in labels}
        self.all = [Column(label, key, sheets) for key, label in labels.items()]
        self.names = [name for name, _ in labels]
        self.lacks_row: Array = np.zeros(len(self), bool)
        """For each row, whether its episode may have lost a row that was cut off."""

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def files(self) -> Array | None:
        """The number of each row's file, where there are several."""
        numbers = pd.factorize(np.array([each.source for each in self.sheets], object))[0].astype(np.int32)
        return np.repeat(numbers, np.diff(self._starts)) if numbers.any() else None

    @property
    def mapped(self) -> set[str]:
        """The columns that the user gave a role."""
        return {comparable(name) for role in self.columns for name in named(self.columns, role)}

    def place(self, row: int) -> str:
        at = int(np.searchsorted(self._starts, row, "right")) - 1
        return f"{self.sheets[at].source}, row {self.sheets[at].index[row - self._starts[at]]}"

    def find(self, role: str, *, required: bool = False) -> list[Column]:
        wanted = list(map(comparable, named(self.columns, role)))
        if role not in self.columns and role not in self.names:
            pattern = role + _SPREAD_OVER_COLUMNS.get(role, "")
            wanted = [name for name in self.names if re.fullmatch(pattern, name)]
            if all(name.removeprefix(f"{role}_").isdecimal() for name in wanted):
                wanted.sort(key=files.natural_order)
            if role == "obs":
                self._refuse_next_among(wanted)
            if role == "next_obs":
                order = [f"next_{comparable(column.name)}" for column in self.find("obs")]
                wanted = order if sorted(order) == sorted(wanted) else wanted
        for name in wanted or ([role] if required else []):
            if self.names.count(name) > 1:
                raise InputError(f"{self.source} has several columns named {name!r}.")
            if name not in self.names:
                raise InputError(
                    f"{self.source} has no column {name!r}.{nearest(name, self.names)} Name the {role} "
                    f"column in `columns`. ({', '.join(str(each.name) for each in self.all)})"
                )
        if not wanted:
            for name in self.names:
                if name not in self.mapped and re.fullmatch(_NEAR_MISSES.get(role, "(?!)"), name):
                    raise InputError(
                        f"{self.source}: is {name!r} the {role} column? If so, name it in `columns`. "
                        "If not, drop it."
                    )
        return [self.all[self.names.index(name)] for name in wanted]

    def _refuse_next_among(self, observed: list[str]) -> None:
        """As part of the observation, `obs_next_0` would show a policy the future."""
        for name in observed:
            if "_next" in name and name.replace("_next", "", 1) in observed:
                raise InputError(
                    f"{self.source}: is {name!r} part of the next observation? Name the obs columns, and any "
                    "next_obs columns, in `columns`."
                )

    def numbers(self, role: str, *, required: bool = False) -> Rows | None:
        """One column as a vector; several, or one that is numbered like `obs_0`, as a matrix."""
        found = self.find(role, required=required)
        if not found:
            return None
        is_single = len(found) == 1 and not isinstance(self.columns.get(role), list | tuple)
        if is_single and (role in self.columns or role in self.names):
            return arrays.joined(self.numbers_in(found[0]))
        return side_by_side(map(self.numbers_in, found))

    def per_step(self, role: str, *, required: bool = False) -> Array | None:
        values = self.numbers(role, required=required)
        if values is not None and np.prod(values.shape) != len(self):
            raise InputError(f"{self.source}: {role} needs one number per row.")
        return None if values is None else values[:].ravel()

    def flags(self, role: str) -> Array | None:
        values = self.per_step(role)
        if values is not None and (wrong := np.flatnonzero((values != 0) & (values != 1))).size:
            raise InputError(f"{self.place(wrong[0])}: {role} is {values[wrong[0]]}, not true or false.")
        return None if values is None else values.astype(bool)

    def numbers_in(self, column: Column) -> Iterator[Array]:
        """Sheet by sheet."""
        shapes = set()
        for start, piece in column.pieces():
            if (values := cells.numbers(piece)) is None:
                for row, cell in enumerate(map(cells.value_of, piece), start):
                    if not cells.is_finite(cell):
                        problem = "is empty" if cell is None else f"is {brief(cell)}, not a finite number"
                        raise InputError(f"{self.place(row)}: {column.name} {problem}.")
            else:
                shapes.add(values.shape[1:])
            if values is None or len(shapes) > 1:
                raise InputError(f"{self.source}: the cells of {column.name} differ in shape.")
            yield values if self.files is None else cells.widened(values)


def side_by_side(columns: Iterable[Iterator[Array]], dtype: type | None = None) -> Rows:
    return arrays.joined(
        np.asarray(np.column_stack([part.reshape(len(part), -1) for part in parts]), dtype)
        for parts in zip(*columns, strict=True)
    )
