"""The tasks that find where the night's best checkpoint and the champion break."""

from dataclasses import replace

from rleval.errors import explain
from rleval.policies import Policy, load_policy
from rleval.results import CheckpointResult, Failure, GateResult, SweepResult
from rleval.rollout.sweeps import try_levels
from rleval.runtime import notices
from rleval.stages.review import best_name
from rleval.stages.sweeps import sweep
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import once, stage
from rleval.tracking import registry
from rleval.tracking.sweeps import record_sweeps


@stage("check the sweeps")
def check_sweeps(run: Run) -> None:
    """Refuse a level at which the env cannot be made, before the night's work starts.

    Args:
        run: From `tracked_run`, of a config that has `evaluate`.

    Example:
        >>> from rleval import tasks
        >>> def checkpoints(run):
        ...     tasks.check_sweeps(run)
        ...     return tasks.find_policies(run)
    """
    try_levels(run.config.evaluation(), may_step=False)


@stage("sweeps")
def sweeps(
    run: Run,
    children: list[Child],
    results: list[CheckpointResult],
    verdict: GateResult | Failure | None = None,
) -> list[SweepResult]:
    """Play the best checkpoint and the champion at each level of `evaluate.sweeps`, and log the curves.

    Whatever fails here costs only a warning, so that the night's verdict is reported all the same.

    Args:
        run: From `tracked_run`, of a config that has `evaluate`.
        children: From `register`.
        results: From `conclude`.
        verdict: From `gate`. The champion is the one that it had before it, even if it has promoted another.

    Returns:
        For each sweep, the curves of the `candidate` and the `champion`, with the levels where each `breaks`.

    Example:
        >>> from rleval import tasks
        >>> def report_with_sweeps(run, children, results):
        ...     return tasks.report(run, results, sweeps=tasks.sweeps(run, children, results))
    """
    gate = verdict if isinstance(verdict, GateResult) else None
    name = best_name(run.config, results, gate)
    best = next((each for each in children if each.checkpoint.name == name), None)
    if best is None:
        return []
    found: list[SweepResult] = []
    try:
        champion = _champion(run, best, gate.champion) if gate and gate.champion else None
        found = once(
            run,
            lambda: sweep(run.config, best.load(), champion),
            "sweeps",
            best.checkpoint,
            champion and champion.name,
            unaffected_by=("collect", "train", "policies", "ope"),
            by_block=True,
        ).sweeps
        record_sweeps(run.record, found)
    except Exception as error:
        notices.warn(f"The sweeps failed: {explain(error)}")
    return found


def _champion(run: Run, best: Child, number: str) -> Policy | None:
    """None if it is the best checkpoint itself."""
    version = registry.find(f"models:/{run.config.name}/{number}")
    if version.digest == best.checkpoint.digest:
        return None
    return replace(load_policy(version.uri, device=best.checkpoint.policy.device), name=f"version {number}")
