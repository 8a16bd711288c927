"""Tables and progress, for a terminal or for a log file."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import rich.box
import rich.progress
import rich.table
from rich.console import Console
from rich.text import Text

from rleval.report.cells import Table
from rleval.runtime import progress

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send whatever users' code, workers and servers print to standard error."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def show(table: Table) -> None:
    """Columns that do not fit the terminal go into a further table. Nothing is cut."""
    console, unbounded = Console(), Console(width=10_000)
    groups = [[0]]
    for column in range(1, len(table.header)):
        too_wide = unbounded.measure(_rich_table(table, [*groups[-1], column])).maximum > console.width
        if console.is_terminal and too_wide and groups[-1] != [0]:
            groups.append([0])
        groups[-1].append(column)
    unbounded.print(Text(table.title, style="bold"))
    for place, columns in enumerate(groups):
        if place:
            print()
        unbounded.print(_rich_table(table, columns))
    print(*table.notes, "", sep="\n")


def _rich_table(table: Table, columns: list[int]) -> rich.table.Table:
    shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        shown.add_column(Text(table.header[column]), justify="right" if column else "left")
    for row in table.rows:
        shown.add_row(*(Text(row[column]) for column in columns))
    return shown


@contextmanager
def showing_log() -> Iterator[None]:
    """Print rleval's log messages. Enter it after `showing_progress`, whose bars replace `sys.stderr`."""
    logger, handler = logging.getLogger("rleval"), logging.StreamHandler(sys.stderr)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def showing_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        with progress.listening(_plain_lines()):
            yield
        return
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(bar_width=20),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TextColumn("{task.fields[unit]}"),
        rich.progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        refresh_per_second=4,
    )
    tasks: dict[str, rich.progress.TaskID] = {}

    def update(stage: str, done: int, total: int, unit: str) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, unit=unit)
        bars.update(tasks[stage], completed=done, total=total)

    with bars, progress.listening(update):
        yield


def _plain_lines() -> progress.Listener:
    latest = (time.monotonic(), "")

    def line(stage: str, done: int, total: int, unit: str) -> None:
        nonlocal latest
        if done == total or time.monotonic() - latest[0] > _SECONDS_BETWEEN_LINES:
            text = f"{stage}: {done}/{total} {unit}"
            if text != latest[1]:
                print(text, file=sys.stderr, flush=True)
            latest = (time.monotonic(), text)

    return line
