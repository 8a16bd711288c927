"""The run that tasks log to: opened with its config, and closed however the flow ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.artifacts import create_link_artifact
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.runtime import flow_run

from rleval import notices, references, results
from rleval.config import Config, load_config
from rleval.datasets import Dataset, read_dataset
from rleval.errors import explain
from rleval.home import home
from rleval.report.tables import as_text
from rleval.rollout import shared_workers
from rleval.tracking.provenance import version_tags
from rleval.tracking.record import Record

LOCAL_PREFECT_UI = "http://127.0.0.1:4200"


@dataclass(frozen=True)
class Run:
    config: Config
    record: Record
    folder: Path
    """Its working files."""
    links: dict[str, str]
    """Tags that lead to its Prefect run."""
    warnings: list[str]

    def save(self, dataset: Dataset, name: str) -> Path:
        return dataset.save(self.folder / name, writer=self.config.storage.writer)

    def read(self, path: Path) -> Dataset:
        return read_dataset(path, format=self.config.storage.reader or "rleval")


@contextmanager
def tracked_run(config: Any) -> Iterator[Run]:
    """Open an MLflow run for a config, a mapping or a config file. The tasks inside share their workers."""
    config = load_config(config)
    references.look_in(map(Path, config.code_paths))
    links = _prefect_links()
    tags = version_tags(Path(config.code_paths[0] if config.code_paths else "."))
    tags |= links | {"rleval.record_version": str(results.VERSION), "mlflow.source.name": "rleval"}
    record = Record.start(config.name, flow_run.name, tags)
    warnings: list[str] = []
    try:
        record.params(config.resolved())
        record.text("config.yaml", config.to_yaml())
        if links:
            create_link_artifact(record.url, "This run in MLflow", description="MLflow run")
        with notices.gather() as warnings, shared_workers(config.execution.workers):
            yield Run(config, record, home() / "runs" / record.run_id, links, warnings)
    except BaseException as error:
        record.tag({"rleval.error": explain(error)})
        if not isinstance(error, results.CheckpointsFailedError):
            record.describe(as_text(f"Failed: {explain(error)}"))
        record.end("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    else:
        record.end("FINISHED")
    finally:
        for message in warnings:
            if links:
                get_run_logger().warning("%s", message)
            notices.warn(message)


def _prefect_links() -> dict[str, str]:
    if FlowRunContext.get() is None:
        return {}
    url = flow_run.ui_url or ""
    return {
        "prefect.flow_run_id": str(flow_run.id),
        "prefect.flow_run_url": url
        if url.startswith("http")
        else f"{LOCAL_PREFECT_UI}/runs/flow-run/{flow_run.id}",
    }
