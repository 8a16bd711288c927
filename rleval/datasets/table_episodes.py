"""Which rows of a table make up each episode."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rleval import notices
from rleval.datasets.grouping import grouped
from rleval.datasets.table_columns import Table
from rleval.errors import InputError
from rleval.trees import Array

_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


def episodes(table: Table, ended: Array | None) -> Iterator[tuple[str, Array, bool]]:
    """Each episode's name, its rows in order, and whether its first step is among them."""
    ids = _ids(table)
    steps = table.per_step("step") if ids or "step" in table.names or "step" in table.columns else None
    if ids:
        groups = _by_id(table, ids, steps, ended)
    elif ended is not None:
        groups = _by_flags(table, steps, ended)
    elif steps is not None and 1 < len(np.unique(steps)) < len(steps):
        raise InputError(
            f"{table.source}: `step` starts again, but no column names the episode. Name it in `columns`."
        )
    elif starts := [name for name in table.names if re.fullmatch(r"episode_starts?|is_first", name)]:
        raise InputError(
            f"{table.source}: only {starts[0]!r} tells the episodes apart. Add a column `episode` or `done`."
        )
    else:
        yield from ((str(row), np.array([row]), True) for row in range(len(table.frame)))
        return
    if steps is not None:
        groups = {name: rows[np.argsort(steps[rows], kind="stable")] for name, rows in groups.items()}
    # Steps count from 0 or 1 in each episode, or else run on through the table and say nothing of a start.
    restarts = steps is not None and (len(groups) == 1 or len(np.unique(steps)) < len(steps))
    first = steps.min() if steps is not None and restarts else None
    for name, rows in groups.items():
        if steps is not None:
            gaps = np.diff(steps[rows])
            if (wrong := np.flatnonzero(gaps != 1 if restarts else gaps == 0)).size:
                before, row = rows[wrong[0]], rows[wrong[0] + 1]
                raise InputError(
                    f"{table.place(row)}: in episode {name}, step {steps[row]} follows {steps[before]}."
                )
        if ended is not None and (early := np.flatnonzero(ended[rows[:-1]])).size:
            raise InputError(f"{table.place(rows[early[0]])}: episode {name} ends here, but has later steps.")
        yield name, rows, steps is None or first is None or steps[rows[0]] == first


def _ids(table: Table) -> list[str]:
    def text(cell: Any) -> str:
        written = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        return written[:-2] if written.endswith(".0") and written[:-2].isdecimal() else written

    columns = table.find("episode")
    for column in columns:
        if column.hasnans:
            raise InputError(f"{table.place(int(np.argmax(column.isna())))}: {column.name} is empty.")
    return ["/".join(map(text, parts)) for parts in zip(*columns, strict=True)]


def _refuse_rounded_ids(table: Table) -> None:
    """With no steps and no flags, nothing else would show that two episodes have become one."""
    for column in table.find("episode"):
        for row, cell in enumerate(column):
            if abs(cell) > 2**53 if isinstance(cell, float) else _ROUNDED.fullmatch(str(cell)):
                raise InputError(
                    f"{table.place(row)}: {column.name} is {cell}, which was rounded and may stand for "
                    "several episodes. Save the ids as text or whole numbers."
                )


def _by_id(table: Table, ids: list[str], steps: Array | None, ended: Array | None) -> dict[str, Array]:
    if steps is None and ended is None:
        _refuse_rounded_ids(table)
    groups = grouped(ids)
    if table.files is None or not (
        shared := [rows for rows in groups.values() if len(set(table.files[rows])) > 1]
    ):
        return groups
    if steps is None and ended is None:
        notices.warn(
            f"{table.place(shared[0][-1])}: episode {ids[shared[0][0]]} is taken to go on from an earlier "
            "file. If each file numbers its own episodes, add a column `step` or `done`."
        )
    elif any(_starts_again(table.files[rows], rows, steps, ended) for rows in shared):
        numbers = {file: number for number, file in enumerate(dict.fromkeys(table.files))}
        return grouped(f"{numbers[file]}/{name}" for file, name in zip(table.files, ids, strict=True))
    return groups


def _starts_again(files: Array, rows: Array, steps: Array | None, ended: Array | None) -> bool:
    """Whether one id stands for different episodes in different files."""
    if steps is not None:
        first = steps[rows] == steps[rows].min()
        return len(set(files[first])) > 1
    return ended is not None and bool((ended[rows] & (files != files[-1])).any())


def _by_flags(table: Table, steps: Array | None, ended: Array) -> dict[str, Array]:
    breaks = ended[:-1].copy()
    if table.files is not None:
        for row in np.flatnonzero((table.files[:-1] != table.files[1:]) & ~breaks).tolist():
            if steps is not None:
                breaks[row] = steps[row + 1] != steps[row] + 1
            else:
                notices.warn(
                    f"{table.place(row)}: this unfinished episode is taken to go on in the next file. If it "
                    "does not, add a column `episode` or `step`."
                )
    pieces = np.split(np.arange(len(ended)), np.flatnonzero(breaks) + 1)
    return {str(number): rows for number, rows in enumerate(pieces)}
