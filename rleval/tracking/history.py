"""What earlier runs of an experiment say. Only finished evaluations count."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import Run

from rleval.config import GateConfig
from rleval.results import Night
from rleval.tracking import keys, store
from rleval.tracking.record import PARENT, Record
from rleval.tracking.registry import DIGEST

SEEN, JUDGED = "rleval.seen", "rleval.judged"
RESUMES = "rleval.resumes"
NIGHTS_SHOWN = 30
_ATTEMPTS_NAMED = 150
_DEPTHS = ("evaluated", "reported", "gated")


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


def seen(record: Record, gate: GateConfig | None) -> set[str]:
    """The digests of checkpoints that earlier runs took at least as far. So a dry run uses none up."""
    enough = _DEPTHS[_DEPTHS.index(depth(gate)) :]
    return {digest for digest, reached in _seen_before(record) if reached in enough}


@functools.lru_cache(maxsize=4)
def _seen_before(record: Record) -> list[tuple[str, str]]:
    """Searched once for a run: MLflow sends every figure of every checkpoint that it finds."""
    own = _attempts(record)
    found = (run.data.tags for run in _search([record.experiment_id], f"tags.`{SEEN}` != ''"))
    return [(tags[DIGEST], tags[SEEN]) for tags in found if tags.get(PARENT) not in own]


def was_judged(record: Record, question: str) -> bool:
    condition = f"tags.`{JUDGED}` = '{question}' and attributes.status = 'FINISHED'"
    return any(run.info.run_id not in _attempts(record) for run in _search([record.experiment_id], condition))


def version_from(model: str, run_id: str) -> str | None:
    """The number of the first version that was registered from a checkpoint's run."""
    found = store.client().search_model_versions(f"run_id = '{run_id}'")
    return min((str(each.version) for each in found if each.name == model), key=int, default=None)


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


def config_of(run_id: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        return dict(yaml.safe_load(Record.open(run_id).download("config.yaml", Path(scratch)).read_bytes()))


def open_runs(*, flow_run_id: str | None = None) -> list[Run]:
    """rleval's runs that are RUNNING, in any experiment."""
    condition = "attributes.status = 'RUNNING' and tags.`prefect.flow_run_id` "
    condition += f"= '{flow_run_id}'" if flow_run_id else "!= ''"
    condition += " and tags.`rleval.process` != ''"
    experiments = [each.experiment_id for each in store.client().search_experiments()]
    return list(_search(experiments, condition))


def close(runs: list[Run], reason: str) -> None:
    for run in runs:
        if store.client().get_run(run.info.run_id).info.status != "RUNNING":
            continue  # It has ended by itself meanwhile.
        record = Record(store.tracking_uri(), run.info.experiment_id, run.info.run_id)
        record.tag({"rleval.error": reason})
        record.describe(f"Killed: {reason}")
        record.end("KILLED")
