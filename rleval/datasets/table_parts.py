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

from rleval import notices
from rleval.config.dataset import Reading, Role
from rleval.datasets import joining, limits, table, table_files
from rleval.datasets.dataset import Dataset
from rleval.datasets.table_columns import Table, comparable, named, spread, value_of
from rleval.errors import InputError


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
    logs: dict[Any, dict[Path, pd.DataFrame]] = {}
    root = Path(os.path.commonpath([path.parent for path in paths]))
    contents: dict[bytes, Path] = {}
    for path in paths:
        frame = _with_partitions(
            spread(table_files.read(path, named(reading.columns, "reward")[0])), path, root
        )
        if frame.empty and len(paths) > 1:
            continue
        part = Table(frame, reading.columns, str(path))
        if len(paths) > 1 and (other := contents.setdefault(_content(part), path)) != path:
            notices.warn(
                f"{other} and {path} hold the same rows, and both count. If one is a copy, leave it out."
            )
        roles = tuple(frozenset(comparable(each.name) for each in part.find(role)) for role in get_args(Role))
        logs.setdefault(roles, {})[path] = part.frame
    if not logs:
        raise InputError(f"{paths[0]} has no rows.")
    return joining.joined(
        [(str(next(iter(log))), table.read(_table(log, reading), reading)) for log in logs.values()]
    )


def _with_partitions(frame: pd.DataFrame, path: Path, root: Path) -> pd.DataFrame:
    """Spark, Arrow and pandas move the column that they split a table by into folder names: `episode=3`."""
    pairs = (name.split("=", 1) for name in path.parent.relative_to(root).parts if "=" in name)
    return frame.assign(**{key: unquote(value) for key, value in pairs if key not in frame})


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


def _table(frames: dict[Path, pd.DataFrame], reading: Reading) -> Table:
    if len(frames) == 1:
        return Table(next(iter(frames.values())), reading.columns, str(next(iter(frames))))
    spellings: dict[str, Any] = {}

    def respelt(name: Any) -> Any:
        return spellings.setdefault(comparable(name), name)

    renamed = [frame.rename(columns=respelt) for frame in frames.values()]
    whole = pd.concat([frame.loc[:, ~frame.columns.duplicated()].astype(object) for frame in renamed])
    files = np.repeat(np.array(list(map(str, frames)), object), list(map(len, frames.values())))
    return Table(whole, reading.columns, f"{files[0]} and the files after it", files)
