"""Closing the runs of processes that died, in MLflow and in Prefect, and never those of live ones.

A run from this machine has a marker that tells. For any other, Prefect's word decides.
"""

import signal
import uuid
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.states import Crashed

from rleval.errors import explain
from rleval.runtime import markers
from rleval.tasks import alerts
from rleval.tracking import history, store

PROCESS = "rleval.process"
_DIED = ("killed", "Killed: its process died before it could close the run.")
_CANCELLED = ("cancelled", "This run was cancelled in Prefect.")


def sweep() -> None:
    dead = markers.dead() | {name for name in markers.failed_here() if _is_over(name.partition("_")[0])}

    def has_ended(tags: dict[str, str]) -> bool:
        if markers.exists(tags[PROCESS]):
            return tags[PROCESS] in dead
        return _is_over(tags["prefect.flow_run_id"])

    if store.exists():
        store.ensure()
        history.close([run for run in history.open_runs() if has_ended(run.data.tags)], *_DIED)
    for name in dead:
        flow_run_id, attempt, _ = name.split("_")
        if (found := _read(flow_run_id)) and str(found.run_count) == attempt:  # A retry keeps the id.
            _crash(found)
        markers.remove(name)


def close(ended: FlowRun, state: State[Any]) -> None:
    """Close what a crashed or cancelled flow run left open. It is told first, as MLflow may be away."""
    with suppress(Exception):  # A runner's copy is from before this attempt. The server may be away too.
        ended = _read(str(ended.id)) or ended
    how = "was cancelled" if _is_cancelled(state) else "crashed"
    alerts.death(ended, f"its flow run {how}. {state.message or ''}".strip())
    if store.exists():
        why = _CANCELLED if _is_cancelled(state) else ("killed", f"Killed: its flow run is {state.name}.")
        history.close(history.open_runs(flow_run_id=str(ended.id)), *why)
    _crash_tasks(ended)


def why_stopped(interruption: BaseException, flow_run_id: str | None) -> tuple[str, str]:
    """In a word, and in a sentence. Prefect cancels a run with the same signal that anybody may send."""
    if isinstance(interruption, KeyboardInterrupt):
        return "killed", "Killed: it was stopped with Ctrl-C."
    if not isinstance(interruption, TerminationSignal):
        return "killed", f"Killed: {explain(interruption)}"
    with suppress(Exception):  # The server may be stopping too, and the run must still be closed.
        if flow_run_id and (found := _read(flow_run_id)) and _is_cancelled(found.state):
            return _CANCELLED
    return "killed", f"Killed: it was stopped with {signal.Signals(interruption.signal).name}."


def _is_cancelled(state: State[Any] | None) -> bool:
    return state is not None and (state.is_cancelling() or state.is_cancelled())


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
            client.set_flow_run_state(dead.id, Crashed(message=_DIED[1]), force=True)
        alerts.death(dead, "its process died.")
    _crash_tasks(dead)


def _crash_tasks(ended: FlowRun) -> None:
    of_the_run = FlowRunFilter.model_validate({"id": {"any_": [ended.id]}})
    still_open = TaskRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING", "PENDING"]}}})
    with get_client(sync_client=True) as client:
        for task in client.read_task_runs(flow_run_filter=of_the_run, task_run_filter=still_open):
            client.set_task_run_state(task.id, Crashed(message="Its flow run ended."), force=True)
