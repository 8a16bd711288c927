"""A log that lies in one or more table files."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, get_args
from urllib.parse import unquote

import numpy as np
import pandas as pd

from rleval.config.dataset import Reading, Role
from rleval.datasets import joining, limits
from rleval.datasets.dataset import Dataset
from rleval.datasets.formats.table import files as table_files
from rleval.datasets.formats.table import reading as table
from rleval.datasets.formats.table.agents import AbsentAgentError
from rleval.datasets.formats.table.cells import value_of, with_mappings_expanded
from rleval.datasets.formats.table.columns import Table, named
from rleval.datasets.formats.table.window import EmptyWindowError
from rleval.datasets.recoding import comparable
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.spaces.trees import Array

OPTIONS = ("columns", "categories", "normalize_actions")
_BYTES_IN_MEMORY = 2**20


def recognises(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() not in table_files.SUFFIXES:
        return False
    if path.suffix.lower() != ".json":
        return True
    with path.open("rb") as file, suppress(ValueError, RecursionError):
        first = json.loads(file.readline(limits.LINE_BYTES))
        return isinstance(first, dict) and ("reward" in map(comparable, first) or b"{" in file.read(1000))
    return False


def read(paths: Sequence[Path], reading: Reading) -> Dataset:
    """Files with the same roles are one table, whose episodes may run from one file into another."""
    logs: dict[Any, dict[Path, Table]] = {}
    root = Path(os.path.commonpath([path.parent for path in paths]))
    alike: dict[bytes, list[Table]] = {}
    is_of_many = len(paths) > 1 and sum(path.stat().st_size for path in paths) > _BYTES_IN_MEMORY
    for path in paths:
        prepare = partial(_prepared, path=path, root=root)
        key_column = named(reading.columns, "reward")[0]
        file = table_files.File(path, key_column, prepare=prepare, is_of_many=is_of_many)
        if not file.sheets and len(paths) > 1:
            continue
        part = Table(file.sheets, reading.columns, str(path))
        if file.cut is not None:
            part.lacks_row = _of_same_episode(part, file.cut)
        if len(paths) > 1:
            alike.setdefault(_content(part, rows=100), []).append(part)
        roles = tuple(
            frozenset(comparable(each.name) for each in part.find(role))
            for role in get_args(Role)
            if role not in ("time", "agent")
        )
        logs.setdefault(roles, {})[path] = part
    if not logs:
        raise InputError(f"{paths[0]} has no rows.")
    for tables in alike.values():
        if len(tables) > 1:
            _warn_of_copies(tables)
    found, empty = [], []
    for log in logs.values():
        try:
            found.append((str(next(iter(log))), table.read(_table(log, reading), reading)))
        except (EmptyWindowError, AbsentAgentError) as error:
            empty.append(error)
    if not found:
        raise empty[-1]
    return joining.joined(found)


def _prepared(frame: pd.DataFrame, path: Path, root: Path) -> pd.DataFrame:
    """Spark, Arrow and pandas move the column that they split a table by into folder names: `episode=3`."""
    pairs = (name.split("=", 1) for name in path.parent.relative_to(root).parts if "=" in name)
    frame = with_mappings_expanded(frame)
    return frame.assign(**{key: unquote(value) for key, value in pairs if key not in frame})


def _of_same_episode(part: Table, cut: dict[str, Any]) -> Array:
    """The rows of a cut-off row's episode. If its id is lost too, it may be that of the row above."""
    same = []
    for column in part.find("episode"):
        name = cut.get(str(column.name), column[len(part) - 1])
        same.append(
            np.concatenate([(each == name).to_numpy(bool, na_value=False) for _, each in column.pieces()])
        )
    return np.asarray(np.all(same, axis=0)) if same else part.lacks_row


def _warn_of_copies(start_alike: list[Table]) -> None:
    contents: dict[bytes, Table] = {}
    for part in start_alike:
        if (other := contents.setdefault(_content(part), part)) is not part:
            notices.warn(
                f"{other.source} and {part.source} hold the same rows, and both count. If one is a copy, "
                "leave it out."
            )


def _content(part: Table, rows: int | None = None) -> bytes:
    """Of all the rewards, and of the first rows of the other columns."""
    digest = hashlib.blake2b(np.asarray(part.per_step("reward", required=True), float).tobytes())
    for role in ("episode", "step", "obs", "action"):
        for column in part.find(role, required=role == "action"):
            for cell in islice(column, rows):
                digest.update(f"{value_of(cell)!r},".encode())
    return digest.digest()


def _table(parts: dict[Path, Table], reading: Reading) -> Table:
    first = next(iter(parts.values()))
    if len(parts) == 1:
        return first
    sheets = [sheet for part in parts.values() for sheet in part.sheets]
    joined = Table(sheets, reading.columns, f"{first.source} and the files after it")
    joined.lacks_row = np.concatenate([part.lacks_row for part in parts.values()])
    return joined
