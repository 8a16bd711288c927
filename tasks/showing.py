"""How a run shows in Prefect: its name in the list of runs, its log and its artifacts."""

import functools
import re

from prefect import get_client
from prefect.artifacts import create_link_artifact
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.runtime import flow_run

from rleval.report.headline import headline
from rleval.report.tables import as_text
from rleval.results import RunResult
from rleval.runtime import keys, masking
from rleval.tracking.record import Record

_OUR_FLOW = "rleval"
_LINK, _EARLIER = "MLflow run", "Earlier attempt: "


def own_name() -> str:
    """The name that a flow of the user's has given its run, if it has."""
    context = FlowRunContext.get()
    return str(flow_run.name) if context and context.flow and context.flow.flow_run_name else ""


def begin(name: str, record: Record) -> None:
    if flow_run.run_count > 1:
        _mark_earlier_artifacts(str(flow_run.id), flow_run.run_count, keys.slug(name))
    create_link_artifact(record.url, "This run in MLflow", description=_LINK)
    get_run_logger().info("This run in MLflow: %s", record.url)
    _rename(name, None)


def verdict(result: RunResult, record: Record) -> None:
    _rename(result.name, result.outcome)
    log = get_run_logger()
    for line in result.failures:
        log.error("%s", masking.masked(line))
    lines = f"{headline(result)}\nIn MLflow: {result.url}\nReport: {record.artifact_url('report.html')}"
    log.info("%s", masking.masked(lines))


def caption(result: RunResult) -> str:
    """For the card of the run's summary, which has room for a few words."""
    return as_text(": ".join(filter(None, [result.outcome or "Results", result.best])))


def _rename(name: str, outcome: str | None) -> None:
    """As `cartpole: better (calm-otter)`. Its first name stays in it, since a user may have typed it."""
    if flow_run.flow_name != _OUR_FLOW or own_name():
        return
    first = str(flow_run.name)
    if earlier := re.fullmatch(rf"{re.escape(name)}(?:: \w+)? \((.*)\)", first):
        first = earlier[1]
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(
            flow_run.id, f"{name}: {outcome} ({first})" if outcome else f"{name} ({first})"
        )


@functools.cache
def _mark_earlier_artifacts(flow_run_id: str, attempt: int, summary_key: str) -> None:
    """Once in an attempt, since a flow of the user's may open several runs."""
    of_the_run = FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}})
    with get_client(sync_client=True) as client:
        for each in client.read_artifacts(flow_run_filter=of_the_run):
            text = each.description or ""
            if (text == _LINK or each.key == summary_key) and not text.startswith(_EARLIER):
                client.update_artifact(each.id, ArtifactUpdate(description=f"{_EARLIER}{text}"))
