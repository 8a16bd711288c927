"""What earlier runs of an experiment say. Only finished evaluations count."""

import functools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import Run

from rleval.config import GateConfig
from rleval.errors import InputError
from rleval.results import Night
from rleval.runtime import keys
from rleval.tracking import store, titles
from rleval.tracking.record import PARENT, Record
from rleval.tracking.registry import DIGEST

SEEN, JUDGED = "rleval.seen", "rleval.judged"
RESUMES = "rleval.resumes"
NIGHTS_SHOWN = 30
_ATTEMPTS_NAMED = 150
_DEPTHS = ("evaluated", "reported", "gated")
"""How far a run takes a checkpoint: with no gate, with one that may not promote, with one that may."""


def _search(experiments: list[str], condition: str) -> Iterator[Run]:
    token = None
    while True:
        page = store.client().search_runs(
            experiments, condition, order_by=["start_time DESC"], page_token=token
        )
        yield from page
        if not (token := page.token):
            return


def depth(gate: GateConfig | None) -> str:
    return _DEPTHS[0 if gate is None else 1 + gate.promote]


def resuming(earlier: list[str]) -> dict[str, str]:
    """The tags of a run that resumes others. They are part of it, and so no part of its history."""
    return {RESUMES: " ".join(earlier[-_ATTEMPTS_NAMED:])} if earlier else {}


def _attempts(record: Record) -> list[str]:
    return [record.run_id, *record.tags.get(RESUMES, "").split()]


def is_as_deep(reached: str, wanted: str) -> bool:
    return _DEPTHS.index(reached) >= _DEPTHS.index(wanted)


def seen(record: Record, gate: GateConfig | None) -> set[str]:
    """The digests of checkpoints that earlier runs took at least as far. So a dry run uses none up."""
    return {digest for digest, reached in _marks_at_first(record) if is_as_deep(reached, depth(gate))}


def seen_meanwhile(record: Record, gate: GateConfig | None) -> set[str]:
    """Those that other runs have added since this one first asked."""
    before = seen(record, gate)
    return {digest for digest, reached in _marks(record) if is_as_deep(reached, depth(gate))} - before


@functools.lru_cache(maxsize=4)
def _marks_at_first(record: Record) -> list[tuple[str, str]]:
    return _marks(record)


def _marks(record: Record) -> list[tuple[str, str]]:
    own = _attempts(record)
    found = (run.data.tags for run in _search([record.experiment_id], f"tags.`{SEEN}` != ''"))
    return [(tags[DIGEST], tags[SEEN]) for tags in found if tags.get(PARENT) not in own]


def mark_seen(run_ids: Iterable[str], reached: str) -> None:
    for record in filter(None, map(record_of, run_ids)):
        record.tag({SEEN: reached})


def was_judged(record: Record, question: str) -> bool:
    condition = f"tags.`{JUDGED}` = '{question}' and attributes.status = 'FINISHED'"
    return any(run.info.run_id not in _attempts(record) for run in _search([record.experiment_id], condition))


def nights(record: Record, metric: str) -> list[Night]:
    """Oldest first."""
    condition = "tags.`rleval.record_version` != '' and attributes.status = 'FINISHED'"
    runs = store.client().search_runs(
        [record.experiment_id], condition, max_results=NIGHTS_SHOWN, order_by=["start_time DESC"]
    )
    found = []
    for run in reversed(runs):
        tags = run.data.tags
        figures = run.data.metrics if tags.get("rleval.metric") == metric else {}
        candidate = figures.get("gate/candidate", figures.get(f"best/{keys.key(metric)}"))
        found.append(
            Night(
                run.info.run_id,
                run.info.start_time,
                tags.get("outcome"),
                candidate,
                figures.get("gate/champion"),
            )
        )
    return found


def config_before(earlier: list[Night]) -> dict[str, Any] | None:
    with suppress(InputError):  # The artifacts of an old run may have been cleared away.
        return config_of(earlier[-1].run_id) if earlier else None
    return None


def config_of(run_id: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        return dict(yaml.safe_load(Record.open(run_id).download("config.yaml", Path(scratch)).read_bytes()))


def latest_experiment() -> str | None:
    """The one that rleval last ran in."""
    experiments = [each.experiment_id for each in store.client().search_experiments()]
    runs = store.client().search_runs(
        experiments, "tags.`rleval.record_version` != ''", max_results=1, order_by=["start_time DESC"]
    )
    return str(runs[0].info.experiment_id) if runs else None


def open_runs(*, flow_run_id: str | None = None) -> list[Run]:
    """rleval's runs that are RUNNING, in any experiment."""
    condition = "attributes.status = 'RUNNING' and tags.`prefect.flow_run_id` "
    condition += f"= '{flow_run_id}'" if flow_run_id else "!= ''"
    condition += " and tags.`rleval.process` != ''"
    experiments = [each.experiment_id for each in store.client().search_experiments()]
    return list(_search(experiments, condition))


def close(runs: list[Run], ending: str, reason: str) -> None:
    for run in runs:
        if store.client().get_run(run.info.run_id).info.status != "RUNNING":
            continue  # It has ended by itself meanwhile.
        record = Record(store.tracking_uri(), run.info.experiment_id, run.info.run_id)
        record.tag({"rleval.error": reason})
        record.describe(reason)
        if PARENT not in run.data.tags:
            titles.show_ending(record, ending)
        record.end("KILLED")


def record_of(run_id: str) -> Record | None:
    """None for a run that has been deleted."""
    with suppress(InputError):
        record = Record.open(run_id)
        return record if store.client().get_run(run_id).info.lifecycle_stage == "active" else None
    return None


def withdraw_outcome(run_id: str) -> None:
    """A run that died as it gave its verdict gives it up to the run that repeats it."""
    if (record := record_of(run_id)) and "outcome" in record.tags:
        if store.client().get_run(run_id).info.status == "FINISHED":
            record.end("KILLED")
        titles.show(record, "killed")
        store.client().delete_tag(run_id, "outcome")
