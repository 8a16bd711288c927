"""What earlier runs of an experiment say. Only finished evaluations count."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import Run

from rleval.config import GateConfig
from rleval.results import Night
from rleval.tracking import keys, store
from rleval.tracking.record import Record

SEEN, JUDGED = "rleval.seen", "rleval.judged"
NIGHTS_SHOWN = 30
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


def seen(record: Record, gate: GateConfig | None) -> set[str]:
    """The digests of checkpoints that earlier runs took at least as far. So a dry run uses none up."""
    enough = _DEPTHS[_DEPTHS.index(depth(gate)) :]
    runs = _search([record.experiment_id], f"tags.`{SEEN}` != ''")
    return {run.data.tags["rleval.digest"] for run in runs if run.data.tags[SEEN] in enough}


def was_judged(record: Record, question: str) -> bool:
    condition = f"tags.`{JUDGED}` = '{question}' and attributes.status = 'FINISHED'"
    return next(_search([record.experiment_id], condition), None) is not None


def nights(record: Record, metric: str) -> list[Night]:
    """Oldest first."""
    condition = "tags.`rleval.record_version` != '' and attributes.status = 'FINISHED'"
    runs = store.client().search_runs(
        [record.experiment_id], condition, max_results=NIGHTS_SHOWN, order_by=["start_time DESC"]
    )
    found = []
    for run in reversed(runs):
        tags, figures = (
            run.data.tags,
            run.data.metrics if run.data.tags.get("rleval.metric") == metric else {},
        )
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
        if (
            store.client().get_run(run.info.run_id).info.status != "RUNNING"
        ):  # It has ended by itself meanwhile.
            continue
        record = Record(store.tracking_uri(), run.info.experiment_id, run.info.run_id)
        record.tag({"rleval.error": reason})
        record.describe(f"Killed: {reason}")
        record.end("KILLED")
