"""The task that plays the night's best checkpoint, the champions and the other opponents, each with each."""

from rleval.errors import explain
from rleval.policies.checkpoints import Checkpoint
from rleval.results import CheckpointResult, Failure, GateResult, LeagueResult
from rleval.runtime import notices
from rleval.stages import league as stages
from rleval.stages.review import best_name
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import stage
from rleval.tracking import registry
from rleval.tracking.league import record_league
from rleval.verdict.league.pool import members


@stage("league")
def league(
    run: Run,
    children: list[Child],
    results: list[CheckpointResult],
    verdict: GateResult | Failure | None = None,
) -> LeagueResult | None:
    """Play the league table of a gate with several agents, and log it. Known pairs are not played again.

    It never changes the verdict. Whatever fails here costs only a warning.

    Args:
        run: From `tracked_run`.
        children: From `register`.
        results: From `conclude`.
        verdict: From `gate`.

    Returns:
        What to pass to `report`. Against opponents it has `payoffs`, `ratings` and `cycles`, and for a team
        its `cross_play` with the champions. None with a single agent, or with nobody to meet.

    Example:
        >>> from rleval import tasks
        >>> def report_with_league(run, children, results):
        ...     return tasks.report(run, results, league=tasks.league(run, children, results))
    """
    config, gate = run.config, verdict if isinstance(verdict, GateResult) else None
    if not stages.is_wanted(config, results):
        return None
    name = best_name(config, results, gate)
    best = next((each.checkpoint for each in children if each.checkpoint.name == name), None)
    try:
        found = stages.league(config, best, run.pool.members if run.pool else _champions(run, gate))
        if found:
            record_league(run.record, found)
    except Exception as error:
        notices.warn(f"The league table could not be played: {explain(error)}")
        return None
    return found


def _champions(run: Run, gate: GateResult | None) -> list[Checkpoint]:
    """Those before tonight's, which goes by the name of its checkpoint."""
    name, most = run.config.name, run.config.gate.champions if run.config.gate else 0
    versions = [
        each for each in registry.champions(name, most + 1) if not gate or each.number != gate.promoted
    ]
    return members([], name, versions, most, run.journal.opponents)
