"""Stable-Baselines3's monitor files, which hold each episode's return and length but no steps."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rleval.datasets import fetching
from rleval.datasets.formats.table import files as table_files
from rleval.datasets.formats.table.cells import value_of
from rleval.datasets.formats.table.columns import Table
from rleval.errors import InputError
from rleval.runtime import files, mirror

# The comment above the header may not have survived a spreadsheet.
_START = re.compile(rb"#.*t_start|^\W*r\W+l\W+t\b", re.IGNORECASE | re.MULTILINE)
_ENV = re.compile(rb'env_id"+:\s*"+([\w./:-]+)"')


def recognises(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() not in (".csv", ".tsv", ".txt", ""):
        return False
    with path.open("rb") as file:
        return path.name.endswith("monitor.csv") or _START.search(file.read(1000)) is not None


def files_at(pattern: str) -> list[Path]:
    """The monitor files that a file, a folder or a glob stands for. Vector envs write one for each env."""
    found = [
        each
        for path in files.matching(Path(fetching.listed(pattern)).expanduser())
        for each in (sorted(path.glob("*.csv"), key=files.natural_order) if path.is_dir() else [path])
    ]
    mirror.peek(found)
    mirror.fill(monitors := list(filter(recognises, found)))
    return monitors


def read(paths: Sequence[Path]) -> pd.DataFrame:
    """A row per episode: `return`, `length`, and each column of numbers, such as the `info_keywords`."""
    found = {path: table_files.File(path, "r", "A monitor file has r,l,t.").sheets for path in paths}
    parts = [_episodes(Table(sheets, {"reward": "r"}, str(path))) for path, sheets in found.items() if sheets]
    if not parts:
        raise InputError(f"{paths[0]} has no episodes.")
    table = pd.concat(parts, ignore_index=True)
    with paths[0].open("rb") as file:
        named = _ENV.search(file.read(1000))
    if named and named[1] != b"None":
        table.attrs["origin"] = {"env": {"id": named[1].decode()}}
    return table


def _episodes(table: Table) -> pd.DataFrame:
    if "l" not in table.names:
        raise InputError(f"{table.source} has no column 'l'. A monitor file has r,l,t.")
    found = {"return": table.per_step("reward", required=True), "length": table.per_step("l", required=True)}
    for name, column in zip(table.names, table.all, strict=True):
        values = list(map(value_of, column))
        if name and name not in found and all(isinstance(value, int | float | None) for value in values):
            found[name] = np.array(values, float)
    return pd.DataFrame(found)
