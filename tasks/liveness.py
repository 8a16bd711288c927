"""Closing the runs of processes that died, in MLflow and in Prefect, and never those of live ones.

A flow holds a file lock for as long as it lives. A marker whose lock is free was left by a dead process.
For a run from another machine there is no marker, and Prefect's word decides.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from rleval.home import home, is_held
from rleval.tracking import history, store

PROCESS = "rleval.process"
_DIED = "its process died before it could close the run."


@contextmanager
def alive() -> Iterator[str]:
    """Give the name of this process's marker."""
    marker = home() / "running" / f"{flow_run.id}_{flow_run.run_count}_{uuid.uuid4().hex}.alive"
    marker.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(marker.with_suffix(".lock")):
            marker.touch()
            try:
                yield marker.name
            finally:
                marker.unlink(missing_ok=True)
    finally:
        _remove(marker)


def _remove(marker: Path) -> None:
    marker.unlink(missing_ok=True)
    marker.with_suffix(".lock").unlink(missing_ok=True)


def sweep() -> None:
    markers = {marker.name: marker for marker in (home() / "running").glob("*.alive")}
    dead = {
        name
        for name, marker in markers.items()
        if not is_held(marker.with_suffix(".lock")) and marker.exists()
    }

    def has_ended(tags: dict[str, str]) -> bool:
        if (process := tags.get(PROCESS, "")) in markers or (
            home() / "running" / Path(process).name
        ).is_file():
            return process in dead
        found = _read(tags["prefect.flow_run_id"])
        return found is not None and found.state is not None and found.state.is_final()

    if store.exists():
        store.ensure()
        history.close([run for run in history.open_runs() if has_ended(run.data.tags)], _DIED)
    for name in dead:
        flow_run_id, attempt, _ = name.split("_")
        if (found := _read(flow_run_id)) and str(found.run_count) == attempt:  # A retry keeps the id.
            _crash(found)
        _remove(markers[name])


def close(ended: FlowRun, reason: str) -> None:
    """Close what a crashed or cancelled flow run left open."""
    if store.exists():
        history.close(history.open_runs(flow_run_id=str(ended.id)), reason)
    _crash_tasks(ended)


def _read(flow_run_id: str) -> FlowRun | None:
    with suppress(ObjectNotFound, ValueError), get_client(sync_client=True) as client:
        return client.read_flow_run(uuid.UUID(flow_run_id))
    return None


def _crash(dead: FlowRun) -> None:
    if dead.state is not None and not dead.state.is_final():
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(dead.id, Crashed(message=f"Killed: {_DIED}"), force=True)
    _crash_tasks(dead)


def _crash_tasks(ended: FlowRun) -> None:
    of_the_run = FlowRunFilter.model_validate({"id": {"any_": [ended.id]}})
    still_open = TaskRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING", "PENDING"]}}})
    with get_client(sync_client=True) as client:
        for task in client.read_task_runs(flow_run_filter=of_the_run, task_run_filter=still_open):
            client.set_task_run_state(task.id, Crashed(message="Its flow run ended."), force=True)
