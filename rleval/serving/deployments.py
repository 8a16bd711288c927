"""Each config's two deployments, and putting them in order after downtime."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy, FlowRun
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType

from rleval.config import Config, load_config
from rleval.errors import ConfigError
from rleval.flows import deployed

_NOT_IN_NAMES = "/%&><"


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
        if config.name in configs:
            problems.append(f"{path}: name: {config.name!r} is also the name of {configs[config.name][0]}.")
        configs[config.name] = (Path(path).expanduser().absolute(), config)
    if problems:
        raise ConfigError(*problems)
    return [deployment for path, config in configs.values() for deployment in _pair(path, config)]


def _pair(path: Path, config: Config) -> list[RunnerDeployment]:
    """The manual one is apart because the nightly one cancels any run that would overlap another."""

    def deployment(kind: str, description: str, **options: Any) -> RunnerDeployment:
        made = RunnerDeployment.from_flow(
            deployed,
            name=f"{config.name}-{kind}",
            description=description,
            parameters={"config": str(path)},
            entrypoint_type=EntrypointType.MODULE_PATH,
            **options,
        )
        return made

    schedule = config.schedule and Cron(config.schedule.cron, timezone=config.schedule.timezone)
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    return [
        deployment(
            "nightly", "Runs the config on its schedule.", schedule=schedule, concurrency_limit=one_at_a_time
        ),
        deployment("manual", "Runs the config now. A field that is left empty stays as the file has it."),
    ]


def install(deployment: RunnerDeployment) -> str:
    """Create or update the deployment, and give its id. Of the runs missed meanwhile, one catches up."""
    with get_client(sync_client=True) as client:
        missed = []
        if deployment.concurrency_limit:
            with suppress(ObjectNotFound):
                missed = _tidy(client, f"{deployment.flow_name}/{deployment.name}")
        deployment_id = cast(Any, deployment).apply()
        if missed and deployment.schedules:
            client.create_flow_run_from_deployment(deployment_id, tags=["catch-up"])
    return str(deployment_id)


def _tidy(client: SyncPrefectClient, name: str) -> list[FlowRun]:
    """Cancel the overdue runs, and free the slot of a run that was killed with its runner."""
    existing = client.read_deployment_by_name(name)

    def runs(*states: str, **more: Any) -> list[FlowRun]:
        wanted = {"deployment_id": {"any_": [existing.id]}, "state": {"type": {"any_": states}}} | more
        return client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted))

    missed = runs("SCHEDULED", "PENDING", expected_start_time={"before_": datetime.now(UTC)})
    for run in missed:
        client.set_flow_run_state(
            run.id, Cancelled(message="Missed. One run catches up for all."), force=True
        )
    limit = existing.global_concurrency_limit
    if limit and limit.active_slots and not runs("RUNNING"):
        client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
    return missed
