"""For `rleval doctor`: whether Prefect's server answers, and whether anything would run a deployment."""

from pathlib import Path

from prefect import get_client
from prefect.client.schemas.filters import FlowFilter
from prefect.client.schemas.objects import WorkerStatus
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from rleval.errors import InputError
from rleval.flows import deployed, looks, watch
from rleval.flows.launch import prefect_server
from rleval.runtime.home import running_servers


def address() -> str | None:
    """None where a run would start a server of its own."""
    return get_current_settings().api.url or running_servers().get("prefect")


def server() -> str:
    with prefect_server(), get_client(sync_client=True) as client:
        client.read_flows(limit=1)  # Unlike its health, this needs the login.
        client.raise_for_api_version_mismatch()
        return f"version {client.api_version()}"


def deployments(path: Path) -> list[DeploymentResponse]:
    """Those that run this file."""
    ours = FlowFilter.model_validate({"name": {"any_": [deployed.name, watch.name]}})
    with prefect_server(), get_client(sync_client=True) as client:
        found = client.read_deployments(flow_filter=ours)
    return [
        each
        for each in found
        if Path(str(each.parameters.get("config"))).resolve() == path.expanduser().resolve()
    ]


def names(found: list[DeploymentResponse]) -> str:
    return ", ".join(sorted(each.name for each in found)) or "none names this file so far"


def pool(name: str) -> str:
    with prefect_server(), get_client(sync_client=True) as client:
        try:
            found = client.read_work_pool(name)
        except ObjectNotFound:
            raise InputError(f"there is none. Run: prefect work-pool create {name} --type process") from None
        workers = [
            each for each in client.read_workers_for_work_pool(name) if each.status == WorkerStatus.ONLINE
        ]
    if found.is_paused:
        raise InputError(f"it is paused. Run: prefect work-pool resume {name}")
    if found.is_push_pool or found.is_managed_pool:
        return "it needs no worker"
    if not workers:
        raise InputError(f"no worker is online. Run: prefect worker start --pool {name}")
    return f"workers online: {len(workers)}"


def trigger(name: str, found: list[DeploymentResponse]) -> str:
    with prefect_server(), get_client(sync_client=True) as client:
        for each in found:
            is_active = not each.paused and any(schedule.active for schedule in each.schedules)
            if is_active and client.read_flow(each.flow_id).name == watch.name:
                looks.started_by(client, looks.labels(name, each.parameters["config"]))
                return f"{each.name} looks for checkpoints, and an automation starts their night"
    raise InputError(f"no deployment of the flow {watch.name} has an active schedule. Deploy again.")
