"""The run that tasks log to: opened with its config, and closed however the flow ends."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.artifacts import create_link_artifact
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from rleval import markers, masking, notices, references, results
from rleval.config import Config, load_config
from rleval.datasets import Dataset, read_dataset
from rleval.errors import RlevalError, explain
from rleval.home import home
from rleval.report.tables import as_text
from rleval.rollout import shared_workers
from rleval.tasks import liveness
from rleval.tracking.provenance import version_tags
from rleval.tracking.record import Record

LOCAL_PREFECT_UI = "http://127.0.0.1:4200/v2"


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
def tracked_run(config: Any, overrides: Iterable[str] | Mapping[str, Any] = ()) -> Iterator[Run]:
    """Open an MLflow run for a config, a mapping or a config file. The tasks inside share their workers."""
    with markers.alive(flow_run.id, flow_run.run_count) as process:
        config = load_config(config, overrides)
        references.look_in(map(Path, config.code_paths))
        links = _prefect_links() | {liveness.PROCESS: process} if FlowRunContext.get() else {}
        tags = version_tags(Path(config.code_paths[0] if config.code_paths else "."))
        tags |= links | {"rleval.record_version": str(results.VERSION), "mlflow.source.name": "rleval"}
        record = Record.start(config.name, flow_run.name, tags)
        folder = home() / "runs" / record.run_id
        with (
            _closing(record, folder),
            _warnings() as warnings,
            shared_workers(config.execution, _through_prefect),
        ):
            record.params(config.resolved())
            record.text("config.yaml", config.to_yaml())
            if links:
                create_link_artifact(record.url, "This run in MLflow", description="MLflow run")
                try:
                    liveness.sweep()
                except Exception as error:  # On a shared server they may be somebody else's.
                    notices.warn(f"Runs left open by dead processes could not be closed: {explain(error)}")
            yield Run(config, record, folder, links, warnings)


@contextmanager
def _closing(record: Record, folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        try:
            record.tag({"rleval.error": explain(error)})
            if not isinstance(error, results.BadNewsError):
                record.describe(
                    as_text(f"{'Failed' if isinstance(error, Exception) else 'Killed'}: {explain(error)}")
                )
            record.end("FAILED" if isinstance(error, Exception) else "KILLED")
        except Exception as outage:
            if isinstance(error, Exception):
                where = f"MLflow could not be reached. What the run had found is in {folder}."
                raise RlevalError(f"{where} {masking.masked(explain(error))}") from outage
        raise
    record.end("FINISHED")


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Gathered for the record, and then passed on."""
    gathered: list[str] = []
    try:
        with notices.gather() as gathered:
            yield gathered
    finally:
        for message in gathered:
            if FlowRunContext.get():
                get_run_logger().warning("%s", message)
            notices.warn(message)


@contextmanager
def _through_prefect(address: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Blocks are no Prefect tasks: each would cost more than playing it, and its node would need the API."""
    from prefect_ray import RayTaskRunner
    from prefect_ray.context import RemoteOptionsContext

    # As an argument of its own, the address `auto` would start a new Ray where it finds none.
    with RayTaskRunner(init_kwargs=options | {"address": address}):
        yield RemoteOptionsContext.get().current_remote_options


def _prefect_links() -> dict[str, str]:
    ui = masking.without_login(get_current_settings().ui_url or LOCAL_PREFECT_UI).rstrip("/")
    return {
        "prefect.flow_run_id": str(flow_run.id),
        "prefect.flow_run_url": f"{ui}/runs/flow-run/{flow_run.id}",
    }
