"""The env of a config that names none, from the RL Zoo runs among its policies."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rleval.config.base import written
from rleval.config.fields import as_glob, base_folder
from rleval.config.zoo.run import run_of
from rleval.errors import InputError
from rleval.runtime import files


def shared_task(policies: Iterable[Any]) -> dict[str, Any] | None:
    """The env id and kwargs, on which all the runs must agree. Each policy adds its own wrappers."""
    runs = {run.folder: run for path in _paths(policies) if (run := run_of(path))}
    tasks = [(folder, run.task()) for folder, run in runs.items()]
    for folder, task in tasks[1:]:
        if task != tasks[0][1]:
            raise InputError(
                f"{tasks[0][0]} is for {_in_words(tasks[0][1])}, but {folder} is for {_in_words(task)}, and "
                "their returns cannot be compared. Name the env for all, or give each a config of its own."
            )
    return tasks[0][1] if tasks else None


def _paths(policies: Iterable[Any]) -> Iterator[Path]:
    for policy in policies:
        source = written(policy).get("source", policy)
        if not isinstance(source, str | os.PathLike) or written(policy).get("loader"):
            continue
        given = Path(source).expanduser()
        if os.path.exists(base_folder() / given):  # noqa: PTH110 (A name that is too long is no error here.)
            yield base_folder() / given
        elif glob.has_magic(str(given)):
            pattern = as_glob(given)
            yield from files.matching(pattern) or files.matching(pattern.parent)  # It may have no model yet.


def _in_words(task: dict[str, Any]) -> str:
    return f"{task['id']} with {task['kwargs']}" if task["kwargs"] else str(task["id"])
