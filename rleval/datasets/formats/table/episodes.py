"""Which rows of a table make up each episode."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets.checks import inferred_order
from rleval.datasets.checks.row_order import RowOrder
from rleval.datasets.failures import CheckError, Failure
from rleval.datasets.formats.table import times
from rleval.datasets.formats.table.cells import distinct
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.formats.table.sheets import Column
from rleval.datasets.paging import arrays, coded
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.paging.coded import Coded
from rleval.datasets.spans import Spans
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.spaces.trees import Array

_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


@dataclass(frozen=True)
class _Ids:
    texts: Coded
    files: Rows | None = None
    """The number of each row's file, where each file has ids of its own."""

    def __getitem__(self, rows: Array) -> list[str]:
        found = self.texts[rows]
        if self.files is None:
            return found
        return [f"{file}/{text}" for file, text in zip(self.files[rows].tolist(), found, strict=True)]


class Names:
    """What the episodes are called: by their ids, or else by their numbers."""

    def __init__(self, spans: Spans, ids: _Ids | None) -> None:
        self._ids, self._parts = ids, arrays.stored(spans.parts)
        self._keys = arrays.stored(spans.first_rows if ids else spans.numbers)
        self.are_logged = ids is not None

    def __call__(self, spans: Array) -> list[str]:
        keys = self._keys[spans]
        names = self._ids[keys] if self._ids else map(str, keys.tolist())
        parts = self._parts[spans].tolist()
        return [name if part < 0 else f"{name}/{part}" for name, part in zip(names, parts, strict=True)]


def episodes(
    table: Table,
    ended: Array | None,
    observations: Rows,
    following: Rows | None,
    actions: Rows,
    rewards: Rows,
) -> tuple[Spans, Names, list[Failure]]:
    """Each episode's rows in order, and what was found wrong with the table's."""
    has_ids, ids = bool(table.find("episode")), None
    steps = table.per_step("step") if has_ids or "step" in table.names or "step" in table.columns else None
    flags = np.zeros(len(table), bool) if ended is None else ended
    order = RowOrder(observations, following, flags, table.place, has_ids, outcomes=(actions, rewards))
    if has_ids:
        groups, ids = _by_id(table, steps, ended)
        groups = groups if steps is None else groups.sorted_by(steps)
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
        spans = order.one_step_each()
        return spans, Names(spans, None), order.failures
    # Steps count from 0 or 1 in each episode, or else run on through the table and say nothing of a start.
    is_single = len(groups) == 1 and (bool(ids) or not flags[:-1].any())
    restarts = steps is not None and (is_single or len(np.unique(steps)) < len(steps))
    order.steps = steps if restarts or ids else None
    order.times = times.of(table)
    if order.times is None and order.steps is None:
        order.times = steps
    spans = order.split_at_ends(order.in_order(groups))
    _refuse_disorder(table, spans, ids, steps, flags, restarts)
    if steps is not None and restarts:
        spans = replace(spans, has_start=steps[spans.first_rows] == steps.min())
    spans = order.unbroken(spans)
    if following is None and steps is None and order.times is None:
        order.failures += times.counting_down(table, spans)
        order.failures += () if ids else inferred_order.failures(observations, flags)
    return spans, Names(spans, ids), order.failures


def _refuse_disorder(
    table: Table, spans: Spans, ids: _Ids | None, steps: Array | None, ended: Array, restarts: bool
) -> None:
    rows = spans.rows
    is_wrong = ended[rows[:-1]]
    if steps is not None:
        is_wrong |= np.diff(steps[rows]) != 1 if restarts else np.diff(steps[rows]) == 0
    if not (is_wrong := is_wrong & spans.has_next[:-1]).any():
        return
    span = int(spans.episode[is_wrong.argmax()])
    rows, name = spans[span], Names(spans, ids)(np.array([span]))[0]
    if steps is not None:
        gaps = np.diff(steps[rows])
        if (wrong := np.flatnonzero(gaps != 1 if restarts else gaps == 0)).size:
            before, row, gap = rows[wrong[0]], rows[wrong[0] + 1], gaps[wrong[0]]
            found = f"{table.place(row)}: in episode {name}, step {steps[row]} follows {steps[before]}."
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
            f"{table.place(rows[early[0]])}: episode {name} ends here, but has later steps. {cause}",
            "ends_match_flags",
        )


def texts_of(table: Table, columns: list[Column]) -> tuple[Coded, Array]:
    """The id that these columns give each row, and a number that stands for it."""

    def text(cell: Any) -> str:
        written = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        return written[:-2] if written.endswith(".0") and written[:-2].isdecimal() else written

    texts, keys = coded.CodedBuilder(), np.empty(len(table), np.int64)
    for pieces in zip(*(each.pieces() for each in columns), strict=True):
        start, parts = pieces[0][0], []
        for column, (_, piece) in zip(columns, pieces, strict=True):
            codes, found = distinct(piece)
            if codes.min() < 0:
                raise InputError(f"{table.place(start + int(codes.argmin()))}: {column.name} is empty.")
            names = list(map(text, found))
            parts.append(np.array(names, object)[codes])
        if len(parts) > 1:
            codes, names = distinct(pd.Series(list(map("/".join, zip(*parts, strict=True))), dtype=object))
        texts.append(codes, names)
        keys[start : start + len(codes)] = coded.hashes(codes, names)
    return texts.finished(), keys


def _refuse_rounded_ids(table: Table) -> None:
    """With no steps and no flags, nothing else would show that two episodes have become one."""
    for column in table.find("episode"):
        for row, cell in enumerate(column):
            if abs(cell) > 2**53 if isinstance(cell, float) else _ROUNDED.fullmatch(str(cell)):
                raise InputError(
                    f"{table.place(row)}: {column.name} is {cell}, which was rounded and may stand for "
                    "several episodes. Save the ids as text or whole numbers."
                )


def _by_id(table: Table, steps: Array | None, ended: Array | None) -> tuple[Spans, _Ids]:
    texts, keys = texts_of(table, table.find("episode"))
    if steps is None and ended is None:
        _refuse_rounded_ids(table)
    groups, files = Spans.by_key(keys), table.files
    if files is None or not (is_shared := files[groups.first_rows] != files[groups.last_rows]).any():
        return groups, _Ids(texts)
    if steps is None and ended is None:
        rows = groups[int(is_shared.argmax())]
        notices.warn(
            f"{table.place(rows[-1])}: episode {texts[rows[:1]][0]} is taken to go on from an earlier "
            "file. If each file numbers its own episodes, add a column `step` or `done`."
        )
    elif _starts_again(groups, files[groups.rows], steps, ended):
        return Spans.by_key(keys + files), _Ids(texts, arrays.stored(files))
    return groups, _Ids(texts)


def _starts_again(groups: Spans, files: Array, steps: Array | None, ended: Array | None) -> bool:
    """Whether one id stands for different episodes in different files."""
    if steps is not None:
        steps = steps[groups.rows]
        is_first = steps == np.minimum.reduceat(steps, groups.starts)[groups.episode]
        return bool(((np.diff(groups.episode[is_first]) == 0) & (np.diff(files[is_first]) != 0)).any())
    return ended is not None and bool(
        (ended[groups.rows] & (files != files[groups.lasts][groups.episode])).any()
    )


def _by_files(table: Table, steps: Array | None, ended: Array) -> Spans:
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
    return Spans.of(np.arange(len(ended), dtype=np.int32), np.diff([0, *breaks, len(ended)]))
