"""A log that lies in one or more table files."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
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
from rleval.datasets.formats.table.columns import Table, named, value_of, with_mappings_expanded
from rleval.datasets.recoding import comparable
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.spaces.trees import Array

OPTIONS = ("columns", "categories", "normalize_actions")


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
    contents: dict[bytes, Path] = {}
    for path in paths:
        frame = table_files.read(path, named(reading.columns, "reward")[0])
        cut = frame.attrs.pop(table_files.CUT, None)
        frame = _with_partitions(with_mappings_expanded(frame), path, root)
        if frame.empty and len(paths) > 1:
            continue
        part = Table(frame, reading.columns, str(path))
        if cut is not None:
            part.lacks_row = _of_same_episode(part, cut)
        if len(paths) > 1 and (other := contents.setdefault(_content(part), path)) != path:
            notices.warn(
                f"{other} and {path} hold the same rows, and both count. If one is a copy, leave it out."
            )
        roles = tuple(
            frozenset(comparable(each.name) for each in part.find(role))
            for role in get_args(Role)
            if role != "time"
        )
        logs.setdefault(roles, {})[path] = part
    if not logs:
        raise InputError(f"{paths[0]} has no rows.")
    return joining.joined(
        [(str(next(iter(log))), table.read(_table(log, reading), reading)) for log in logs.values()]
    )


def _with_partitions(frame: pd.DataFrame, path: Path, root: Path) -> pd.DataFrame:
    """Spark, Arrow and pandas move the column that they split a table by into folder names: `episode=3`."""
    pairs = (name.split("=", 1) for name in path.parent.relative_to(root).parts if "=" in name)
    return frame.assign(**{key: unquote(value) for key, value in pairs if key not in frame})


def _of_same_episode(part: Table, cut: dict[str, Any]) -> Array:
    """The rows of a cut-off row's episode. If its id is lost too, it may be that of the row above."""
    ids = part.find("episode")
    same = [(column == cut.get(str(column.name), column.iloc[-1])).to_numpy(bool) for column in ids]
    return np.asarray(np.all(same, axis=0)) if ids else part.lacks_row


def _content(part: Table) -> bytes:
    columns = [
        column
        for role in ("episode", "step", "obs", "action")
        for column in part.find(role, required=role == "action")
    ]
    digest = hashlib.blake2b(np.asarray(part.per_step("reward", required=True), float).tobytes())
    for column in columns:
        digest.update(repr(list(map(value_of, column))).encode())
    return digest.digest()


def _table(parts: dict[Path, Table], reading: Reading) -> Table:
    if len(parts) == 1:
        return next(iter(parts.values()))
    spellings: dict[str, Any] = {}

    def respelt(name: Any) -> Any:
        return spellings.setdefault(comparable(name), name)

    renamed = [part.frame.rename(columns=respelt) for part in parts.values()]
    whole = pd.concat([frame.loc[:, ~frame.columns.duplicated()].astype(object) for frame in renamed])
    files = np.repeat(np.array(list(map(str, parts)), object), list(map(len, renamed)))
    joined = Table(whole, reading.columns, f"{files[0]} and the files after it", files)
    joined.lacks_row = np.concatenate([part.lacks_row for part in parts.values()])
    return joined
