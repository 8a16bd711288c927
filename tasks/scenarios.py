"""The task that plays the named scenarios."""

from collections.abc import Callable
from functools import partial

from rleval.config.scenarios import Scenario, scenarios_of
from rleval.errors import ConfigError, explain
from rleval.policies import Policy, load_policy
from rleval.results import CheckpointResult, Failure, GateResult, ScenarioPlay, ScenarioResult
from rleval.runtime import masking, notices
from rleval.stages import review
from rleval.stages.scenarios import PlayedScenarios, play_scenarios, side_by_side
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import once, stage
from rleval.tracking.scenarios import record_scenarios


@stage("scenarios")
def scenarios(
    run: Run,
    children: list[Child],
    results: list[CheckpointResult],
    verdict: GateResult | Failure | None = None,
) -> list[ScenarioResult]:
    """Have the best checkpoint and the champion play `evaluate.scenarios`, and log each one's metrics.

    Whatever fails here costs only a warning, so that the night keeps its verdict.

    Args:
        run: From `tracked_run`, of a config that has `evaluate`.
        children: From `register`.
        results: From `conclude`, one for each child.
        verdict: From `gate`. It names the candidate, and the champion from before any promotion.

    Returns:
        For each scenario its `name`, the `metrics` of the `candidate` and of the `champion`, and the
        candidate's `gain`. Pass them to `report`.

    Example:
        >>> from rleval import tasks
        >>> def returns(run, children, results):
        ...     played = tasks.scenarios(run, children, results)
        ...     return {each.name: each.candidate.metrics["return"] for each in played}
    """
    config, gate = run.config, verdict if isinstance(verdict, GateResult) else None
    try:
        chosen = scenarios_of(config.evaluate.scenarios if config.evaluate else None)
    except ConfigError as error:  # The file was sound when the run began.
        notices.warn(f"The scenarios were not played. {error}")
        return []
    candidate = champion = PlayedScenarios()
    best = review.best_name(config, results, gate)
    if chosen and (child := next((each for each in children if each.checkpoint.name == best), None)):
        candidate = _played(run, chosen, "candidate", child.load, child.checkpoint)
    if chosen and gate and gate.champion:
        uri = f"models:/{config.name}/{gate.champion}"
        device = next(filter(None, (each.checkpoint.policy.device for each in children)), None)
        champion = _played(run, chosen, "champion", partial(load_policy, uri, device=device), uri)
    return side_by_side(chosen, candidate, champion, config.criterion, run.record.run_id)


def _played(
    run: Run, chosen: list[Scenario], who: str, load: Callable[[], Policy], source: object
) -> PlayedScenarios:
    folder = run.folder / "scenarios" / who
    try:
        played = once(
            run,
            lambda: play_scenarios(run.config, chosen, load(), who, folder),
            "scenarios",
            who,
            chosen,
            source,
            unaffected_by=("collect", "train", "policies", "ope", "gate"),
            output=folder,
            by_block=True,
        )
        record_scenarios(run.record, played, who)
    except Exception as error:
        reason = masking.masked(explain(error))
        notices.warn(f"The {who} could not play the scenarios. {reason}")
        return PlayedScenarios({each.name: ScenarioPlay(failure=reason) for each in chosen})
    return played
