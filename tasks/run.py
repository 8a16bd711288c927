"""The run that tasks log to: opened with its config, and closed however the flow ends."""

import errno
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.runtime import flow_run

from rleval import results
from rleval.config import Config, load_config
from rleval.datasets import Dataset
from rleval.errors import InputError, RlevalError, explain
from rleval.policies import Policy, loading
from rleval.policies.checkpoints import Checkpoint
from rleval.report.tables import as_text
from rleval.resume import inputs, journal
from rleval.resume.journal import Journal
from rleval.rollout import shared_workers
from rleval.runtime import markers, masking, notices
from rleval.runtime.home import home
from rleval.stages.league import Pool, has_pool, pool_of
from rleval.stages.storing import read_stored
from rleval.tasks import alerts, decisions, liveness, showing
from rleval.tracking import history, recording, registry, store, titles
from rleval.tracking.provenance import version_tags
from rleval.tracking.record import Record
from rleval.usercode import references

_CHANGES_SHOWN = 5


@dataclass(frozen=True)
class Run:
    """An open run, which each task takes as its first argument. `tracked_run` makes it.

    Attributes:
        config: The resolved config. Its `agents.opponents` are the night's pool, past champions included.
        record: The MLflow run. Its id is `record.run_id`, and its page `record.url`.
        folder: Its working files.
        links: The tags that lead to its Prefect run.
        warnings: Those that it has had so far.
        journal: The results that a later attempt can go on from.
        pool: With `agents.opponents`, the night's opponents as its `members`.

    Example:
        >>> def name_of(run):
        ...     return f"{run.config.name}: {run.record.url}"
    """

    config: Config
    record: Record
    folder: Path
    links: dict[str, str]
    warnings: list[str]
    journal: Journal
    pool: Pool | None = None

    @property
    def stated(self) -> Config:
        """The config as it is recorded: with its opponents as they were written."""
        return self.pool.stated if self.pool else self.config

    def save(self, dataset: Dataset, name: str) -> Path:
        """Write a dataset under `name` in the run's folder, with the config's writer, and give its path."""
        return dataset.save(self.folder / name, writer=self.config.storage.writer)

    def read(self, path: Path) -> Dataset:
        """Read a dataset that the run stored at `path`, with the config's reader."""
        return read_stored(self.config, path)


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
            if checkpoint.policy.agents:
                raise InputError(f"{error} (The team is {checkpoint.origin})") from error
            raise InputError(str(error).replace(str(checkpoint.policy.source), checkpoint.origin)) from error

    def log(self, figures: dict[str, float]) -> None:
        recording.of_checkpoint(self.record, figures, self.checkpoint.step)


@contextmanager
def tracked_run(
    config: Any, overrides: Iterable[str] | Mapping[str, Any] = (), *, resume: bool = False
) -> Iterator[Run]:
    """Open an MLflow run, and close it however the block ends. The tasks inside share their workers.

    Args:
        config: A config file's path, a mapping or an `rleval.Config`.
        overrides: Changes to it, as `"a.b=value"` texts or as a mapping with dotted keys.
        resume: Go on from what the latest unfinished run of this config had done. A flow run that is
            retried goes on from its own earlier attempt without this.

    Yields:
        The `Run` to pass to the tasks.

    Example:
        >>> from prefect import flow
        >>> from rleval import tasks
        >>> @flow
        ... def evaluate_newest():
        ...     with tasks.tracked_run("rleval.yaml") as run:
        ...         child = tasks.register(run, tasks.find_policies(run)[-1])
        ...         result = tasks.conclude(child, online=tasks.evaluate(run, child))
        ...         return tasks.report(run, [result])
    """
    with markers.alive(flow_run.id, flow_run.run_count) as process, ExitStack() as stack:
        pages = stack.enter_context(alerts.of_failure(config, overrides))
        with notices.gather() as of_config:
            config = load_config(config, overrides)
        references.look_in(map(Path, config.code_paths))
        kept = stack.enter_context(_journal(config, resume))
        links = _prefect_links() | {liveness.PROCESS: process} if FlowRunContext.get() else {}
        tags = version_tags(Path(config.code_paths[0] if config.code_paths else "."))
        tags |= links | {"rleval.record_version": str(results.VERSION), "mlflow.source.name": "rleval"}
        title = titles.at_start(showing.own_name())
        record = Record.start(config.name, title, tags | history.resuming(kept.earlier))
        folder = home() / "runs" / record.run_id
        pages.append(record.url)
        with _reporting(kept, record), _closing(record, folder), _warnings() as warnings:
            warnings += of_config
            if config.gate or has_pool(config):
                registry.open_model(config.name)
                registry.take_over_files(config.name, record.experiment_id)
            run = _with_pool(Run(config, record, folder, links, warnings, kept))
            _begin(run)
            with shared_workers(config.execution, _through_prefect):
                yield run
            decisions.report_earlier(config, kept, record.run_id)


def say(message: str) -> None:
    """News that is no warning, for the terminal and for Prefect's log."""
    logging.getLogger("rleval").info("%s", message)
    if FlowRunContext.get():
        get_run_logger().info("%s", message)


@contextmanager
def _journal(config: Config, resume: bool) -> Iterator[Journal]:
    retry_of = str(flow_run.id) if flow_run.run_count > 1 else None
    with journal.opened(store.subject_of(config), resume=resume, retry_of=retry_of) as kept:
        if kept.manifest.unreported:
            say(f"Run {kept.earlier[-1]} had come to a decision, which this run finishes.")
        elif kept.earlier:
            say(f"Resuming run {kept.earlier[-1]}.")
        elif resume or retry_of:
            say(f"{home()} holds no unfinished run of {config.name}, so this one starts anew.")
        yield kept


def _with_pool(run: Run) -> Run:
    """A night that has come to its decision keeps its champions, or its winner would join its own pool."""
    if not has_pool(run.config):
        return run
    before, champions = run.journal.manifest, list[registry.Version]()
    for number in before.champions if before.decisions else ():
        with suppress(InputError):  # It has been deleted.
            champions.append(registry.find(f"models:/{run.config.name}/{number}"))
    pool = pool_of(run.config, run.journal.opponents, champions if before.decisions else None)
    run.journal.update(champions=pool.champions)
    return replace(run, config=pool.config, pool=pool)


def _begin(run: Run) -> None:
    if changed := inputs.begin(run.journal, run.config, run.record.run_id, str(flow_run.id)):
        more = f" and {len(changed) - _CHANGES_SHOWN} more" if changed[_CHANGES_SHOWN:] else ""
        shown = ", ".join(changed[:_CHANGES_SHOWN])
        say(f"Changed since then: {shown}{more}. What depends on that is done anew.")
    run.record.params(run.stated.resolved())
    run.record.text("config.yaml", run.stated.to_yaml())
    if run.links:
        showing.begin(run.config.name, run.record)
        try:
            liveness.sweep()
        except Exception as error:  # On a shared server they may be somebody else's.
            notices.warn(f"Runs left open by dead processes could not be closed: {explain(error)}")
    decisions.finish_promotions(run.config.name, run.journal)


@contextmanager
def _reporting(kept: Journal, record: Record) -> Iterator[None]:
    """A decision counts as reported once the run has ended with it. Until then, the next run repeats it."""
    try:
        yield
    except results.BadNewsError as error:
        if error.result.gate:
            decisions.mark_reported(kept, record.run_id)
        raise
    # Prefect shows a regression as a failure. Retry must repeat that verdict, and not draw a new one.
    kept.finish(keep_for_retry=record.tags.get("outcome") in results.STOPPED)


@contextmanager
def _closing(record: Record, folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        try:
            if isinstance(error, Exception):
                _close_failed(record, error)
            else:
                _close_stopped(record, error)
        except Exception as outage:
            if isinstance(error, Exception):
                if isinstance(outage, OSError) and outage.errno == errno.ENOSPC:
                    raise RlevalError(f"{outage.strerror}: {outage.filename or home()}") from outage
                where = f"MLflow could not be reached. What the run had found is in {folder}."
                raise RlevalError(f"{where} {masking.masked(explain(error))}") from outage
        raise
    titles.show_ending(record, "finished")
    record.end("FINISHED")
    history.mark_judged(record)


def _close_failed(record: Record, error: Exception) -> None:
    record.tag({"rleval.error": explain(error)})
    if not isinstance(error, results.BadNewsError):
        record.describe(as_text(f"Failed: {explain(error)}"))
    titles.show_ending(record, "failed")
    record.end("FAILED")


def _close_stopped(record: Record, interruption: BaseException) -> None:
    ending, reason = liveness.why_stopped(interruption, flow_run.id)
    if FlowRunContext.get():
        get_run_logger().warning("%s", masking.masked(reason))
    record.tag({"rleval.error": reason})
    record.describe(as_text(reason))
    titles.show_ending(record, ending)
    record.end("KILLED")


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Gathered for the record, and then passed on."""
    with notices.noting() as gathered:
        try:
            yield gathered
        finally:
            for message in gathered if FlowRunContext.get() else ():
                get_run_logger().warning("%s", message)


@contextmanager
def _through_prefect(address: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Blocks are no Prefect tasks: each would cost more than playing it, and its node would need the API."""
    from prefect_ray import RayTaskRunner
    from prefect_ray.context import RemoteOptionsContext

    # As an argument of its own, the address `auto` would start a new Ray where it finds none.
    with RayTaskRunner(init_kwargs=options | {"address": address}):
        yield RemoteOptionsContext.get().current_remote_options


def _prefect_links() -> dict[str, str]:
    return {"prefect.flow_run_id": str(flow_run.id), "prefect.flow_run_url": alerts.page_of(flow_run.id)}
