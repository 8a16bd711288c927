"""The two ways into the pipeline: a call from Python, and a deployment's form.

A runner imports this module to find the hooks, so the stages are imported only when they run. That
takes seconds, so the run is marked as alive first.
"""

from typing import Any

from prefect import Flow, flow, runtime
from prefect.client.schemas.objects import FlowRun, State
from pydantic import NonNegativeInt, PositiveInt
from pydantic_core import MISSING

from rleval.config.fields import Estimator, Mode, Unit
from rleval.config.form import form_overrides
from rleval.flows.ending import final_state
from rleval.flows.launch import CheckedFlow
from rleval.flows.leases import outlive_the_lease
from rleval.results import RunResult
from rleval.runtime import markers


def close_what_is_open(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """This may run in the runner, after the flow's own process is gone, so it uses nothing from the flow."""
    from rleval.tasks import liveness

    liveness.close(flow_run, state)


_OPTIONS: dict[str, Any] = {
    "name": "rleval",
    "persist_result": False,
    "validate_parameters": False,  # The config checks them, in better words.
    "on_crashed": [close_what_is_open],
    "on_cancellation": [close_what_is_open],
}


def _pipeline(config: Any, resume: bool = False) -> RunResult:
    """Run all the stages of a config as one Prefect flow run, with one MLflow run.

    Args:
        config: A config file's path, a mapping or an `rleval.Config`.
        resume: Go on from what the latest unfinished run of that config had done.

    Returns:
        What `rleval run --json` prints, as a dataclass: the `outcome`, the `checkpoints`, the `url` in
        MLflow and the path of the `report`.

    Raises:
        RlevalError: If a checkpoint failed or the gate says `regressed` or `blocked`. Its `.result`
            has all that the run found.

    Example:
        >>> from rleval.flows import pipeline
        >>> left = {"source": lambda batch: [0] * len(batch), "output": "actions", "name": "left"}
        >>> pipeline({"env": "CartPole-v1", "policies": [left], "evaluate": {"duration": 10}}).best
        'left'
    """
    with markers.alive(runtime.flow_run.id, runtime.flow_run.run_count):
        from rleval.flows.stages import run_stages

        result: RunResult = final_state(lambda: run_stages(config, {}, resume))
    return result


pipeline = CheckedFlow(_pipeline, **_OPTIONS)

_EMPTY: Any = MISSING
"""A field left empty. As None it would show as tabs, or be submitted and then refused."""


@flow(**_OPTIONS, on_running=[outlive_the_lease])
def deployed(
    config: str,
    policy: str = _EMPTY,
    duration: PositiveInt = _EMPTY,
    unit: Unit = _EMPTY,
    mode: Mode = _EMPTY,
    seed: NonNegativeInt = _EMPTY,
    estimators: list[Estimator] = _EMPTY,
    overrides: dict[str, Any] = _EMPTY,
) -> Any:
    """Evaluate policies as a config file says. A field that is left empty stays as the file has it.

    Args:
        config: The config file. It is read anew at each run.
        policy: Evaluate only this, and train nothing: a file, a glob, module:name or models:/name@champion.
            If the config has a gate, it may become the champion.
        duration: How much to evaluate, in the unit below.
        unit: With timesteps, whole episodes are played until that many steps are reached.
        mode: Take the most likely action, or draw one.
        seed: Fixes the episodes that checkpoints are evaluated on.
        estimators: The off-policy estimators.
        overrides: Any other settings, such as {"gate.promote": false, "env.kwargs.g": 9.8}.

    Returns:
        As `pipeline` does.

    Example:
        >>> from rleval.flows import deployed
        >>> deployed.to_deployment("nightly", parameters={"config": "/srv/nightly.yaml"}).name
        'nightly'
    """
    fields = {
        "policy": policy,
        "duration": duration,
        "unit": unit,
        "mode": mode,
        "seed": seed,
        "estimators": estimators,
    }
    filled = {name: value for name, value in fields.items() if value is not _EMPTY}
    with markers.alive(runtime.flow_run.id, runtime.flow_run.run_count):
        from rleval.flows.stages import run_stages

        more = {} if overrides is _EMPTY else overrides or {}
        return final_state(lambda: run_stages(config, form_overrides(config, filled, more)))
