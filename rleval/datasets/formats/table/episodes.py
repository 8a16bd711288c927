"""Which rows of a table make up each episode."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from rleval.datasets.checks import inferred_order
from rleval.datasets.checks.row_order import RowOrder, Span, grouped
from rleval.datasets.failures import CheckError, Failure
from rleval.datasets.formats.table import times
from rleval.datasets.formats.table.columns import Table
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.spaces.trees import Array

_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


def episodes(
    table: Table,
    ended: Array | None,
    observations: Array,
    following: Array | None,
    actions: Array,
    rewards: Array,
) -> tuple[list[Span], list[Failure]]:
    """Each episode's rows in order, and what was found wrong with the table's."""
    ids, count = _ids(table), len(table.frame)
    steps = table.per_step("step") if ids or "step" in table.names or "step" in table.columns else None
    flags = np.zeros(count, bool) if ended is None else ended
    order = RowOrder(
        observations, following, flags, table.place, has_ids=bool(ids), outcomes=(actions, rewards)
    )
    if ids:
        groups = _by_id(table, ids, steps, ended)
        if steps is not None:
            groups = {name: rows[np.argsort(steps[rows], kind="stable")] for name, rows in groups.items()}
    elif ended is not None:
        groups = _by_files(table, steps, ended)
    elif steps is not None and 1 < len(np.unique(steps)) < len(steps):
        raise InputError(
            f"{table.source}: `step` starts again, but no column names the episode. Name it in `columns`."
        )
    elif starts := [name for name in table.names if re.fullmatch(r"episode_starts?|is_first", name)]:
        raise InputError(
            f"{table.source}: only {starts[0]!r} tells the episodes apart. Add a column `episode` or `done`."
        )
    else:
        if following is None:
            order.failures += inferred_order.of_single_steps(observations, actions)
        return order.one_step_each(), order.failures
    # Steps count from 0 or 1 in each episode, or else run on through the table and say nothing of a start.
    is_single = len(groups) == 1 and (bool(ids) or not flags[:-1].any())
    restarts = steps is not None and (is_single or len(np.unique(steps)) < len(steps))
    order.steps = steps if restarts or ids else None
    order.times = times.of(table)
    if order.times is None and order.steps is None:
        order.times = steps
    spans = order.split_at_ends(order.in_order([Span(name, rows) for name, rows in groups.items()]))
    for span in spans:
        _refuse_disorder(table, span, steps, flags, restarts)
    if steps is not None and restarts:
        first = steps.min()
        spans = [replace(span, has_start=bool(steps[span.rows[0]] == first)) for span in spans]
    spans = order.unbroken(spans)
    if following is None and steps is None and order.times is None:
        order.failures += times.counting_down(table, spans)
        order.failures += () if ids else inferred_order.failures(observations, flags)
    return spans, order.failures


def _refuse_disorder(table: Table, span: Span, steps: Array | None, ended: Array, restarts: bool) -> None:
    rows = span.rows
    if steps is not None:
        gaps = np.diff(steps[rows])
        if (wrong := np.flatnonzero(gaps != 1 if restarts else gaps == 0)).size:
            before, row, gap = rows[wrong[0]], rows[wrong[0] + 1], gaps[wrong[0]]
            found = f"{table.place(row)}: in episode {span.name}, step {steps[row]} follows {steps[before]}."
            if gap < 0:
                raise CheckError(
                    f"{found} The rows do not follow each other, or an episode ends there without its flag. "
                    "Add a column `episode`.",
                    "time_runs_forward",
                )
            cause = "Rows are missing" if gap else "Rows are repeated, or of several episodes"
            raise CheckError(f"{found} {cause}.")
    if (early := np.flatnonzero(ended[rows[:-1]])).size:
        cause = (
            "Are the flags a row late, or the rows in order from the newest to the oldest?"
            if early[0] == 0
            else "Is the flag early, or do several episodes share the id?"
        )
        raise CheckError(
            f"{table.place(rows[early[0]])}: episode {span.name} ends here, but has later steps. {cause}",
            "ends_match_flags",
        )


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


def _by_files(table: Table, steps: Array | None, ended: Array) -> dict[str, Array]:
    """Stretches of rows, for the flags to divide. `step` may show that a file starts anew."""
    breaks = []
    if table.files is not None:
        for row in np.flatnonzero((table.files[:-1] != table.files[1:]) & ~ended[:-1]).tolist():
            if steps is None:
                notices.warn(
                    f"{table.place(row)}: this unfinished episode is taken to go on in the next file. If it "
                    "does not, add a column `episode` or `step`."
                )
            elif steps[row + 1] != steps[row] + 1:
                breaks.append(row + 1)
    return {str(number): rows for number, rows in enumerate(np.split(np.arange(len(ended)), breaks))}
