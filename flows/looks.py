"""One look for new checkpoints, and the event by which an automation starts their night.

What has been found is kept in Prefect, where every worker sees it. An event can be lost, as when the
server restarts, so looks repeat it until its night has begun. This is not among the tasks, whose
imports would take longer than the look.
"""

import hashlib
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter
from prefect.client.schemas.objects import Artifact, FlowRun, StateType
from prefect.client.schemas.sorting import ArtifactSort, FlowRunSort
from prefect.events import EventTrigger, Resource, ResourceSpecification, RunDeployment, emit_event
from prefect.exceptions import ObjectNotFound
from pydantic import BaseModel

from rleval.config import load_config
from rleval.errors import ConfigError, InputError, printable
from rleval.runtime import keys
from rleval.stages import arrivals
from rleval.stages.suite_roster import some

EVENT = "rleval.checkpoint.new"
FOUND = "Found"
"""The name of the state that a look ends in if it has found something."""
_SECONDS_FOR_THE_AUTOMATION = 30


class _Findings(BaseModel):
    version: Literal[1] = 1
    files: set[str]
    new: str
    """Some of the names."""
    emitted: float = 0.0
    has_night: bool = False


def labels(name: str, path: str) -> dict[str, str]:
    """Of the event's resource. An automation picks its config by any of them."""
    return {
        "prefect.resource.id": f"rleval.model.{keys.slug(name)}",
        "prefect.resource.name": name,
        "rleval.config": path,
    }


def started_by(client: SyncPrefectClient, resource: dict[str, str]) -> list[UUID]:
    """The deployments that the event starts."""
    found = [
        action.deployment_id
        for each in client.read_automations()
        if each.enabled and isinstance(each.trigger, EventTrigger) and EVENT in each.trigger.expect
        if ResourceSpecification.model_validate(each.trigger.match).matches(Resource(resource))
        for action in each.actions
        if isinstance(action, RunDeployment) and action.deployment_id
    ]
    if not found:
        raise InputError(
            f"trigger: no automation in Prefect runs a deployment on the event {EVENT} of "
            f"{resource['rleval.config']}. Resume it if it is paused, or deploy again."
        )
    return found


def look(path: str) -> tuple[bool, str]:
    """Whether there is a new checkpoint, and a sentence on what was done."""
    if (config := load_config(path)).trigger is None:
        raise ConfigError(f"{path}: trigger: the config has no such section.")
    resource = labels(config.name, path)
    key = f"rleval-trigger-{hashlib.sha256(repr(resource).encode()).hexdigest()[:16]}"
    with get_client(sync_client=True) as client:
        deployments, stored = started_by(client, resource), _stored(client, key)
        known = _Findings.model_validate(stored[0].data).files if stored else set()
        present = arrivals.whole(config, known)
        if new := [name.rpartition("/")[2] for mark, name in present.items() if mark not in known]:
            data = _Findings(files=set(present), new=printable(some(new))).model_dump(mode="json")
            about = "The files that rleval's trigger has found. Without this, all count as new again."
            stored.insert(0, client.create_artifact(ArtifactCreate(key=key, data=data, description=about)))
        for older in stored[1:]:
            client.delete_artifact(older.id)
        done = _see_to_the_night(client, stored[0], deployments, resource) if stored else None
    return bool(new), done or "There is no new checkpoint."


def _stored(client: SyncPrefectClient, key: str) -> list[Artifact]:
    only = ArtifactFilter.model_validate({"key": {"any_": [key]}})
    return client.read_artifacts(artifact_filter=only, sort=ArtifactSort.CREATED_DESC)


def _see_to_the_night(
    client: SyncPrefectClient, stored: Artifact, deployments: list[UUID], resource: dict[str, str]
) -> str | None:
    findings = _Findings.model_validate(stored.data)
    if findings.has_night:
        return None
    nights, since = _latest(client, deployments), stored.created
    if any(since and _has_begun(each, since) for each in nights):
        findings.has_night, done = True, None
    elif any(each.state_type in (StateType.SCHEDULED, StateType.PENDING) for each in nights):
        return f"A night is about to begin, and will judge {findings.new}."
    elif time.time() < findings.emitted + _SECONDS_FOR_THE_AUTOMATION:
        return f"A night has been asked for, to judge {findings.new}."
    else:
        emit_event(EVENT, resource, payload={"checkpoints": findings.new})
        findings.emitted, done = time.time(), f"Starting a night for {findings.new}."
    client.update_artifact(stored.id, ArtifactUpdate(data=findings.model_dump(mode="json")))
    return done


def _has_begun(night: FlowRun, since: datetime) -> bool:
    """Any run that has ended has a start time. One that crashed counts, or every look would start another."""
    never_ran = night.state_type == StateType.CANCELLED and not night.run_count
    return night.start_time is not None and night.start_time >= since and not never_ran


def _latest(client: SyncPrefectClient, deployments: list[UUID]) -> list[FlowRun]:
    """Newest first, without those that are scheduled for later."""
    due = {"deployment_id": {"any_": deployments}, "expected_start_time": {"before_": datetime.now(UTC)}}
    return client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(due), sort=FlowRunSort.EXPECTED_START_TIME_DESC
    )


def _earlier_looks(client: SyncPrefectClient, own: FlowRun) -> list[FlowRun]:
    found = _latest(client, [own.deployment_id]) if own.deployment_id else []
    return [each for each in found if each.state and each.state.is_final()]


def replaces_a_failure(own: FlowRun) -> bool:
    """Whether the look before this one failed too. It is deleted, so that an outage leaves one red run."""
    with get_client(sync_client=True) as client:
        ran = [each for each in _earlier_looks(client, own) if each.state_type != StateType.CANCELLED]
        if has_failed := bool(ran) and ran[0].state_type == StateType.FAILED:
            client.delete_flow_run(ran[0].id)
    return has_failed


def delete_idle_looks(own: FlowRun) -> None:
    """Hundreds a day would bury the nights in Prefect's list of runs."""
    with get_client(sync_client=True) as client:
        for each in _earlier_looks(client, own):
            if each.state_name in ("Completed", "Cancelled"):
                with suppress(ObjectNotFound):
                    client.delete_flow_run(each.id)
