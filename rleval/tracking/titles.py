"""How a night shows in MLflow's table of runs: as `regressed 2026-03-01 02:00`, with a red dot.

The outcome comes first because the table can be sorted by name, and not by a tag.
"""

import re
from datetime import datetime

from rleval.tracking.record import Record

_NAME, _COLOUR = "mlflow.runName", "mlflow.runColor"
_TITLE = re.compile(r"\w+ (\d{4}-\d\d-\d\d \d\d:\d\d.*)")
_GREEN, _AMBER, _GREY, _RED = "#00875f", "#e69f00", "#8a94a0", "#c0392b"
_COLOURS = {
    **dict.fromkeys(("first", "better"), _GREEN),
    "inconclusive": _AMBER,
    **dict.fromkeys(("no_worse", "unchanged", "finished", "cancelled"), _GREY),
}
"""Any other ending is bad news."""


def at_start(suffix: str = "") -> str:
    return f"running {datetime.now().astimezone():%Y-%m-%d %H:%M} {suffix}".strip()


def night(record: Record) -> str:
    """When it started, or else the name that somebody has given it."""
    name = record.tags.get(_NAME, record.run_id)
    return found[1] if (found := _TITLE.fullmatch(name)) else name


def show_ending(record: Record, without_outcome: str) -> None:
    show(record, record.tags.get("outcome", without_outcome))


def show(record: Record, ending: str) -> None:
    """A name that somebody has given the run stays."""
    if found := _TITLE.fullmatch(record.tags.get(_NAME, "")):
        record.tag({_NAME: f"{ending} {found[1]}", _COLOUR: _COLOURS.get(ending, _RED)})
