"""The run that tasks log to: opened with its config, and closed however the flow ends."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from prefect.artifacts import create_link_artifact
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from rleval import results
from rleval.config import Config, load_config
from rleval.config.execution import PLACEMENT
from rleval.datasets import Dataset, read_dataset
from rleval.errors import InputError, RlevalError, explain
from rleval.policies import Policy, loading
from rleval.policies.checkpoints import Checkpoint
from rleval.report.tables import as_text
from rleval.resume import journal, surroundings
from rleval.resume.journal import Journal
from rleval.rollout import shared_workers
from rleval.runtime import markers, masking, notices
from rleval.runtime.home import home
from rleval.tasks import liveness
from rleval.tracking import history, store
from rleval.tracking.provenance import version_tags
from rleval.tracking.record import Record
from rleval.usercode import fingerprints, references

LOCAL_PREFECT_UI = "http://127.0.0.1:4200/v2"
_CHANGES_SHOWN = 5


@dataclass(frozen=True)
class Run:
    config: Config
    record: Record
    folder: Path
    """Its working files."""
    links: dict[str, str]
    """Tags that lead to its Prefect run."""
    warnings: list[str]
    journal: Journal

    def save(self, dataset: Dataset, name: str) -> Path:
        return dataset.save(self.folder / name, writer=self.config.storage.writer)

    def read(self, path: Path) -> Dataset:
        return read_dataset(path, format=self.config.storage.reader or "rleval")


@dataclass(frozen=True)
class Child:
    """A checkpoint, and the MLflow run that holds its results."""

    checkpoint: Checkpoint
    record: Record

    def load(self) -> Policy:
        checkpoint = self.checkpoint
        try:
            return replace(loading.load(checkpoint.policy), name=checkpoint.name)
        except InputError as error:  # The user knows the file, not the run's copy of it.
            raise InputError(str(error).replace(str(checkpoint.policy.source), checkpoint.origin)) from error

    def log(self, figures: dict[str, float]) -> None:
        self.record.figures(figures, self.checkpoint.step)
        self.record.flag_undefined(figures)


@contextmanager
def tracked_run(
    config: Any, overrides: Iterable[str] | Mapping[str, Any] = (), *, resume: bool = False
) -> Iterator[Run]:
    """Open an MLflow run for a config, a mapping or a config file. The tasks inside share their workers.

    With `resume`, or in a flow run that is retried, they go on from what the unfinished run had done.
    """
    with markers.alive(flow_run.id, flow_run.run_count) as process, ExitStack() as stack:
        with notices.gather() as of_config:
            config = load_config(config, overrides)
        references.look_in(map(Path, config.code_paths))
        kept = stack.enter_context(_journal(config, resume))
        links = _prefect_links() | {liveness.PROCESS: process} if FlowRunContext.get() else {}
        tags = version_tags(Path(config.code_paths[0] if config.code_paths else "."))
        tags |= links | {"rleval.record_version": str(results.VERSION), "mlflow.source.name": "rleval"}
        record = Record.start(config.name, flow_run.name, tags | history.resuming(kept.earlier))
        folder = home() / "runs" / record.run_id
        with _closing(record, folder), _warnings() as warnings:
            warnings += of_config
            _begin(kept, config, record)
            record.params(config.resolved())
            record.text("config.yaml", config.to_yaml())
            if links:
                create_link_artifact(record.url, "This run in MLflow", description="MLflow run")
                try:
                    liveness.sweep()
                except Exception as error:  # On a shared server they may be somebody else's.
                    notices.warn(f"Runs left open by dead processes could not be closed: {explain(error)}")
            with shared_workers(config.execution, _through_prefect):
                yield Run(config, record, folder, links, warnings, kept)
        # Prefect shows a regression as a failure. Retry must repeat that verdict, and not draw a new one.
        kept.finish(keep_for_retry=record.tags.get("outcome") == "regressed")


def say(message: str) -> None:
    """News that is no warning, for the terminal and for Prefect's log."""
    logging.getLogger("rleval").info("%s", message)
    if FlowRunContext.get():
        get_run_logger().info("%s", message)


@contextmanager
def _journal(config: Config, resume: bool) -> Iterator[Journal]:
    is_retry = flow_run.run_count > 1
    subject = fingerprints.of([config.name, config.code_paths, masking.without_login(store.tracking_uri())])
    only = str(flow_run.id) if is_retry and not resume else None
    with journal.opened(subject, resume=resume or is_retry, flow_run_id=only) as kept:
        if kept.earlier:
            say(f"Resuming run {kept.earlier[-1]}.")
        elif resume or is_retry:
            say(f"{home()} holds no unfinished run of {config.name}, so this one starts anew.")
        yield kept


def _begin(kept: Journal, config: Config, record: Record) -> None:
    before = kept.cover
    sections = {name: value for name, value in config if name != "schedule"}
    sections["execution"] = {name: value for name, value in config.execution if name not in PLACEMENT}
    settings = {name: fingerprints.of(value) for name, value in sections.items()}
    around, absent = surroundings.survey(config, before.surroundings, before.absent)
    runs = before.runs | {record.run_id: str(flow_run.id)}
    kept.update(runs=runs, settings=settings, surroundings=around, absent=absent)
    changed = [f"`{name}`" for name in settings if settings[name] != before.settings.get(name)]
    changed += surroundings.changes(before.surroundings, around)
    if kept.earlier and changed:
        shown = ", ".join(changed[:_CHANGES_SHOWN])
        more = f" and {len(changed) - _CHANGES_SHOWN} more" if changed[_CHANGES_SHOWN:] else ""
        say(f"Changed since then: {shown}{more}. What depends on that is done anew.")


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
