"""Finding the logs under a path, and the format of each."""

import json
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from rleval.catalog import FORMATS
from rleval.config.dataset import Reading
from rleval.datasets import parquet
from rleval.datasets.formats import monitor
from rleval.datasets.formats.table import files as table_files
from rleval.errors import InputError, brief
from rleval.runtime import files, notices

Found = dict[str, list[Path]]
"""Paths by the name of their format."""


def reader_of(format: str) -> Any:
    return import_module(FORMATS[format])


def find(paths: Sequence[Path], reading: Reading, source: str) -> Found:
    """The logs that one path or glob stands for. What merely lies beside them is left alone."""
    stated = reading.format
    matched = set(paths)  # `**` matches a folder and its files.
    paths = [path for path in paths if matched.isdisjoint(path.parents)]
    if stated == "auto" and reading.columns and len(paths) == 1 and paths[0].suffix == ".parquet":
        stated = "table"
    if stated != "auto" and len(paths) == 1 and paths[0].is_file():
        return {stated: list(paths)}
    found: Found = {}
    others: list[Path] = []
    for kind, path in (each for top in paths for each in _walk(top, stated)):
        (others if kind == "auto" else found.setdefault(kind, [])).append(path)
    if not found:
        if stated == "auto" and len(paths) == 1 and paths[0].is_file() and paths[0].suffix.lower() == ".json":
            return {"table": list(paths)}
        if stated != "auto":
            named = [path for path in paths if path.is_file()]
            if named or stated in ("rleval", "minari"):
                return {stated: named or list(paths)}
        raise _nothing_known(source, others, stated)
    if len(found) > 1 and "table" in found:
        others += found.pop("table")
    if passed_over := list(filter(_may_hold_steps, others)):
        notices.warn(f"{source}: these files were not read: {brief([path.name for path in passed_over])}.")
    return found


def _walk(path: Path, stated: str) -> Iterator[tuple[str, Path]]:
    """Each log under a path, with its format. Any other file comes as `auto`."""
    if path.suffix == ".parquet" and parquet.recognises(path.parent):
        raise InputError(f"{path} is one part of an rleval dataset. Name its folder.")
    if not monitor.recognises(path):
        for kind in FORMATS:
            if stated in ("auto", kind) and reader_of(kind).recognises(path):
                yield kind, path
                return
    if not path.is_dir():
        yield "auto", path
        return
    for child in sorted(path.iterdir(), key=files.natural_order):
        is_loop = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if not child.name.startswith((".", "_", "~$")) and not is_loop:
            yield from _walk(child, stated)


def _may_hold_steps(path: Path) -> bool:
    """A whole JSON document is taken for notes on the log."""
    if path.suffix.lower() != ".json":
        return bool(
            {suffix.lower() for suffix in path.suffixes} & {*table_files.SUFFIXES, ".xlsx", ".hdf5", ".arrow"}
        )
    try:
        json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return True
    return False


def _nothing_known(source: str, others: list[Path], stated: str) -> InputError:
    if any(map(monitor.recognises, others)):
        return InputError(
            f"{source}: a monitor file has each episode's return, but no steps. It serves only for "
            "`rleval compare` and `rleval inspect`."
        )
    if stated != "auto":
        return InputError(f"{source} holds no file in the format {stated}.")
    return InputError(
        f"{source} is in no format that rleval knows: {', '.join(FORMATS)} "
        f"({', '.join(table_files.SUFFIXES)}). Name a reader of your own as `format`."
    )
