"""The columns of a table by role, as checked arrays."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets import infos
from rleval.datasets.episode import Info
from rleval.datasets.recoding import comparable
from rleval.errors import InputError, brief, nearest
from rleval.runtime import files
from rleval.spaces.trees import Array

_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_PRINTED_ARRAY = re.compile(r"\[[-+.e\d\s]+\]")  # As pandas writes a numpy array into a CSV.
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
    def __init__(
        self, frame: pd.DataFrame, columns: Mapping[Any, Any] | None, source: str, files: Array | None = None
    ) -> None:
        """`files` has the file of each row, where there are several."""
        self.frame, self.columns = frame.dropna(how="all"), columns or {}
        self.source, self.files = source, files
        self.names = list(map(comparable, frame.columns))
        self.lacks_row: Array = np.zeros(len(self.frame), bool)
        """For each row, whether its episode may have lost a row that was cut off."""
        if self.frame.empty:
            raise InputError(f"{source} has no rows.")

    @property
    def mapped(self) -> set[str]:
        """The columns that the user gave a role."""
        return {comparable(name) for role in self.columns for name in named(self.columns, role)}

    def place(self, row: int) -> str:
        return f"{self.source if self.files is None else self.files[row]}, row {self.frame.index[row]}"

    def find(self, role: str, *, required: bool = False) -> list["pd.Series[Any]"]:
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
                    f"column in `columns`. ({', '.join(map(str, self.frame.columns))})"
                )
        if not wanted:
            for name in self.names:
                if name not in self.mapped and re.fullmatch(_NEAR_MISSES.get(role, "(?!)"), name):
                    raise InputError(
                        f"{self.source}: is {name!r} the {role} column? If so, name it in `columns`. "
                        "If not, drop it."
                    )
        return [self.frame.iloc[:, self.names.index(name)] for name in wanted]

    def _refuse_next_among(self, observed: list[str]) -> None:
        """As part of the observation, `obs_next_0` would show a policy the future."""
        for name in observed:
            if "_next" in name and name.replace("_next", "", 1) in observed:
                raise InputError(
                    f"{self.source}: is {name!r} part of the next observation? Name the obs columns, and any "
                    "next_obs columns, in `columns`."
                )

    def numbers(self, role: str, *, required: bool = False) -> Array | None:
        """One column as a vector; several, or one that is numbered like `obs_0`, as a matrix."""
        found = self.find(role, required=required)
        if not found:
            return None
        is_single = len(found) == 1 and not isinstance(self.columns.get(role), list | tuple)
        if is_single and (role in self.columns or role in self.names):
            return self.numbers_in(found[0])
        parts = map(self.numbers_in, found)
        return np.column_stack([part.reshape(len(part), -1) for part in parts])

    def per_step(self, role: str, *, required: bool = False) -> Array | None:
        values = self.numbers(role, required=required)
        if values is not None and values.size != len(self.frame):
            raise InputError(f"{self.source}: {role} needs one number per row.")
        return None if values is None else values.ravel()

    def flags(self, role: str) -> Array | None:
        values = self.per_step(role)
        if values is not None and (wrong := np.flatnonzero((values != 0) & (values != 1))).size:
            raise InputError(f"{self.place(wrong[0])}: {role} is {values[wrong[0]]}, not true or false.")
        return None if values is None else values.astype(bool)

    def numbers_in(self, column: "pd.Series[Any]") -> Array:
        cells = (
            column.to_numpy()
            if column.dtype.kind in "biuf" and not column.hasnans
            else list(map(value_of, column))
        )
        with suppress(ValueError):
            values = np.array(cells)
            if values.dtype.kind in "biuf" and values.size and np.isfinite(values).all():
                return values
        for row, cell in enumerate(cells):
            if not _is_finite(cell):
                problem = "is empty" if cell is None else f"is {brief(cell)}, not a finite number"
                raise InputError(f"{self.place(row)}: {column.name} {problem}.")
        raise InputError(f"{self.source}: the cells of {column.name} differ in shape.")

    def infos(self) -> list[Info]:
        found: list[Info] = [{} for _ in range(len(self.frame))]
        for place, name in enumerate(self.names):
            if name in ("info", "infos"):
                for row, cell in enumerate(self.frame.iloc[:, place]):
                    found[row] |= self._mapping(row, cell)
            elif name.startswith("info."):
                # A key keeps its case, unless the capitals of `INFO.COST` show that they are only a style.
                written = str(self.frame.columns[place]).strip()
                key = (written if written.startswith("info.") else written.lower()).removeprefix("info.")
                for info, value in zip(found, map(value_of, self.frame.iloc[:, place]), strict=True):
                    if value is not None:
                        info[key] = value
        for row, info in enumerate(found):
            try:
                infos.check_nesting(info)
            except InputError as error:
                raise InputError(f"{self.place(row)}: {error}.") from None
        return found

    def _mapping(self, row: int, cell: Any) -> Info:
        """A whole info in one cell. Parquet gives None for a key that only other rows have."""
        value = _with_maps(value_of(cell))
        if isinstance(value, dict):
            return {key: part for key, part in value.items() if part is not None}
        if isinstance(value, str) and value.startswith("{"):
            raise InputError(
                f"{self.place(row)}: the info {brief(cell)} is not JSON, or is nested too deeply."
            )
        if isinstance(value, list | np.ndarray) and len(value):
            raise InputError(f"{self.place(row)}: the info {brief(cell)} is a list, and must be a mapping.")
        return {}


def _with_maps(cell: Any) -> Any:
    """pandas gives an Arrow map as a list of pairs."""
    is_map = (
        isinstance(cell, list)
        and len(cell) > 0
        and all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in cell)
    )
    return {key: _with_maps(part) for key, part in cell} if is_map else cell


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
        parts = pd.DataFrame(list(map(_with_maps, column)), index=frame.index, dtype=object).add_prefix(
            f"{column.name}_"
        )
        frame = pd.concat([frame.iloc[:, : places[0]], parts, frame.iloc[:, places[0] + 1 :]], axis=1)


def _are_mappings(column: "pd.Series[Any]") -> bool:
    return len(column) > 0 and all(isinstance(_with_maps(cell), dict) for cell in column)


def _is_finite(cell: Any) -> bool:
    try:
        values = np.asarray(cell)
    except ValueError:
        return False
    return values.dtype.kind in "biuf" and values.size > 0 and bool(np.isfinite(values).all())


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
