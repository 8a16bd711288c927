"""Each config's deployments, and putting them in order after downtime."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from httpx import HTTPError
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy, FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval
from prefect.settings import get_current_settings
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import ParameterSchema

from rleval.config import Config, load_config
from rleval.errors import ConfigError
from rleval.flows import deployed, looks, watch
from rleval.runtime import masking
from rleval.stages import serving

_NOT_IN_NAMES = "/%&><"
_WAITING = "AwaitingConcurrencySlot"
_SHUT_DOWN = "Runner is shutting down."
"""Prefect's message for a run that the end of `rleval up` has cancelled."""
_TRIGGERED = ("Runs the config when there is a new checkpoint, and on its schedule if it has one.",)
_SCHEDULED = ("Runs the config on its schedule.",)
_UNSCHEDULED = (
    "The config has no schedule, so this runs only when you start it. "
    "To run it every night, add `schedule` to the file and restart `rleval up`.",
    "no schedule",
)
"""A description, and a tag for the list of deployments."""


class _ClosedSchema(ParameterSchema):
    """Prefect's own schema lets a misspelt parameter through, and the run then crashes."""

    additionalProperties: bool


def build(paths: Sequence[str]) -> list[RunnerDeployment]:
    """Check every config, with no server."""
    configs: dict[str, tuple[Path, Config]] = {}
    problems: list[str] = []
    for path in paths:
        try:
            config = load_config(path)
        except ConfigError as error:
            problems += error.problems
            continue
        if set(config.name) & set(_NOT_IN_NAMES):
            problems.append(f"{path}: name: this names deployments, which cannot hold any of {_NOT_IN_NAMES}")
        problems += (f"{path}: {each}" for each in serving.problems(config))
        if config.name in configs:
            problems.append(f"{path}: name: {config.name!r} is also the name of {configs[config.name][0]}.")
        configs[config.name] = (Path(path).expanduser().absolute(), config)
    if problems:
        raise ConfigError(*problems)
    return [deployment for path, config in configs.values() for deployment in _deployments(path, config)]


def _deployments(path: Path, config: Config) -> list[RunnerDeployment]:
    """The manual one is apart because the nightly one has only one run at a time."""

    def deployment(
        kind: str, description: str, *tags: str, flow: Any = deployed, **options: Any
    ) -> RunnerDeployment:
        made = RunnerDeployment.from_flow(
            flow,
            name=f"{config.name}-{kind}",
            description=description,
            parameters={"config": str(path)},
            tags=[config.name, *tags],  # A run that has not started yet shows only this of its config.
            entrypoint_type=EntrypointType.MODULE_PATH,
            **options,
        )
        made._parameter_openapi_schema = _ClosedSchema(
            **flow.parameters.model_dump(), additionalProperties=False
        )
        return made

    schedule = config.schedule and Cron(config.schedule.cron, timezone=config.schedule.timezone)
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.ENQUEUE)
    on_new_checkpoint = DeploymentEventTrigger.model_validate(
        {
            "name": f"{config.name}: judge new checkpoints",
            "expect": [looks.EVENT],
            "match": looks.labels(config.name, str(path)),
        }
    )
    found = [
        deployment(
            "nightly",
            *(_TRIGGERED if config.trigger else _SCHEDULED if schedule else _UNSCHEDULED),
            schedule=schedule,
            triggers=[on_new_checkpoint] if config.trigger else [],
            concurrency_limit=one_at_a_time,
        ),
        deployment("manual", "Runs the config now. A field that is left empty stays as the file has it."),
    ]
    if config.trigger:
        only_one = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
        about = f"Looks for new checkpoints, and has an automation run {config.name}-nightly on them."
        every = Interval(config.trigger.interval)
        found.append(deployment("trigger", about, flow=watch, schedule=every, concurrency_limit=only_one))
    return found


def ui_address() -> str:
    """Prefect Cloud has its pages at another address than its API. A server has them under `/v2`."""
    settings = get_current_settings()
    address = str(settings.ui_url).rstrip("/")
    is_the_server = address == str(settings.api.url).rstrip("/").removesuffix("/api")
    return masking.without_login(f"{address}/v2" if is_the_server else address)


def install(deployment: RunnerDeployment) -> str:
    """Create or update the deployment, and give its id. Of the runs that were missed, one catches up."""
    is_a_look = deployment.flow_name == watch.name
    with get_client(sync_client=True) as client:
        has_missed = False
        with suppress(ObjectNotFound):
            existing = client.read_deployment_by_name(f"{deployment.flow_name}/{deployment.name}")
            has_missed = _tidy(client, existing, is_a_look=is_a_look)
        deployment_id = cast(Any, deployment).apply()
        if is_a_look or (has_missed and (deployment.schedules or deployment.triggers)):
            client.create_flow_run_from_deployment(deployment_id, tags=["catch-up"])
    return str(deployment_id)


def remove_unwanted_looks(made: list[RunnerDeployment]) -> None:
    """A config that has lost its `trigger` would go on getting runs that no runner takes."""
    names = {f"{each.tags[0]}-trigger" for each in made} - {each.name for each in made}
    with get_client(sync_client=True) as client:
        for name in names:
            with suppress(ObjectNotFound):
                client.delete_deployment(client.read_deployment_by_name(f"{watch.name}/{name}").id)


def _tidy(client: SyncPrefectClient, existing: DeploymentResponse, *, is_a_look: bool) -> bool:
    """Cancel what the last runner left, and say whether any run was missed or cut short."""

    def runs(*states: str) -> list[FlowRun]:
        wanted = {
            "deployment_id": {"any_": [existing.id]},
            "state": {"type": {"any_": states}},
            "expected_start_time": {"before_": datetime.now(UTC)},
        }
        return client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(wanted), sort=FlowRunSort.EXPECTED_START_TIME_DESC
        )

    def cancel(found: list[FlowRun], message: str) -> None:
        for run in found:
            client.set_flow_run_state(run.id, Cancelled(message=message), force=True)

    stopped = runs("PENDING", "CANCELLING", *["RUNNING"] * is_a_look)  # No sweep knows of a dead look.
    stopped += [run for run in runs("CANCELLED") if run.state and run.state.message == _SHUT_DOWN]
    cancel(stopped, "Its runner stopped.")
    if not (limit := existing.global_concurrency_limit):
        return False
    missed = [run for run in runs("SCHEDULED") if not run.run_count]  # A retry keeps its place.
    cancel(missed, "Missed. One run catches up for all.")
    if limit.active_slots and not runs("RUNNING"):  # A killed run's slot, which the server has lost track of.
        client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
    return bool(missed or stopped)


def cancel_overlapping(deployments: dict[UUID, RunnerDeployment]) -> None:
    """Cancel new runs that wait for another to end. Prefect's `CANCEL_NEW` would cancel a retry too.

    A run for a new checkpoint keeps its place, since the active one began without that checkpoint.
    """
    triggered = {key for key, each in deployments.items() if each.triggers}
    waiting = {"deployment_id": {"any_": list(deployments)}, "state": {"name": {"any_": [_WAITING]}}}
    with suppress(HTTPError), get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(waiting)):
            if not run.run_count and (run.auto_scheduled or run.deployment_id not in triggered):
                client.set_flow_run_state(run.id, Cancelled(message="Another run is active."), force=True)
