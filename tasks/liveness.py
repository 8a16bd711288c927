"""Closing the runs of processes that died, in MLflow and in Prefect, and never those of live ones.

A run from this machine has a marker that tells. For any other, Prefect's word decides.
"""

import uuid
from contextlib import suppress

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from rleval.runtime import markers
from rleval.tracking import history, store

PROCESS = "rleval.process"
_DIED = "its process died before it could close the run."


def sweep() -> None:
    dead = markers.dead() | {name for name in markers.failed_here() if _is_over(name.partition("_")[0])}

    def has_ended(tags: dict[str, str]) -> bool:
        if markers.exists(tags[PROCESS]):
            return tags[PROCESS] in dead
        return _is_over(tags["prefect.flow_run_id"])

    if store.exists():
        store.ensure()
        history.close([run for run in history.open_runs() if has_ended(run.data.tags)], _DIED)
    for name in dead:
        flow_run_id, attempt, _ = name.split("_")
        if (found := _read(flow_run_id)) and str(found.run_count) == attempt:  # A retry keeps the id.
            _crash(found)
        markers.remove(name)


def close(ended: FlowRun, reason: str) -> None:
    """Close what a crashed or cancelled flow run left open."""
    if store.exists():
        history.close(history.open_runs(flow_run_id=str(ended.id)), reason)
    _crash_tasks(ended)


def _is_over(flow_run_id: str) -> bool:
    found = _read(flow_run_id)
    return found is not None and found.state is not None and found.state.is_final()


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
