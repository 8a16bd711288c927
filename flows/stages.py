"""The pipeline: collect, train, evaluate and estimate each checkpoint, gate, scenarios, report."""

from collections.abc import Mapping
from typing import Any

from prefect.states import Failed

from rleval import tasks
from rleval.flows.suite import suite_stages
from rleval.report.headline import headline
from rleval.results import (
    STOPPED,
    BlockedError,
    CheckpointsFailedError,
    GateResult,
    RegressedError,
    RunResult,
)
from rleval.stages.league import is_wanted


def run_stages(config: Any, overrides: Mapping[str, Any], resume: bool = False) -> Any:
    """The result or, for a regression, the state that the flow run should end in."""
    with tasks.tracked_run(config, overrides, resume=resume) as run:
        if run.config.suite is not None:
            return _ending(suite_stages(run))
        has_sweeps = run.config.evaluate and run.config.evaluate.sweeps
        if has_sweeps:
            tasks.check_sweeps(run)
        collected = tasks.collect(run) if run.config.collect else None
        datasets = tasks.prepare_datasets(run, collected)
        trained = tasks.train(run, datasets.train) if run.config.train else []
        children, concluded = [], []
        for child, online in tasks.evaluate_each(run, tasks.find_policies(run, trained)):
            children.append(child)
            ope = tasks.attempt(tasks.estimate, run, child, datasets.ope) if datasets.ope else None
            wanted = datasets.ope if run.config.metrics and isinstance(ope, dict) else None
            metrics = tasks.attempt(tasks.estimate_metrics, run, child, wanted) if wanted else None
            split = datasets.ope if isinstance(ope, dict) and run.config.estimation().by else None
            segments = tasks.attempt(tasks.estimate_segments, run, child, split) if split else None
            truth = tasks.attempt(tasks.truth, run, child, online, ope)
            concluded.append(tasks.conclude(child, online, ope, metrics, truth, segments))
        verdict = (
            tasks.attempt(tasks.gate, run, children, concluded, datasets.ope) if run.config.gate else None
        )
        league = tasks.league(run, children, concluded, verdict) if is_wanted(run.config, concluded) else None
        sweeps = tasks.sweeps(run, children, concluded, verdict) if has_sweeps else []
        has_scenarios = run.config.evaluate and run.config.evaluate.scenarios
        scenarios = tasks.scenarios(run, children, concluded, verdict) if has_scenarios else []
        films = run.config.evaluate and run.config.evaluate.video
        videos = (
            tasks.videos(run, concluded, verdict if isinstance(verdict, GateResult) else None)
            if films
            else []
        )
        why = None
        if isinstance(verdict, GateResult) and verdict.lost_on:
            why = tasks.explain(run, children, verdict)
        result = tasks.report(
            run,
            concluded,
            collected,
            verdict,
            videos,
            sweeps=sweeps,
            scenarios=scenarios,
            explained=why,
            league=league,
        )
        tasks.remember(run, children, result)
        if result.failures:
            raise CheckpointsFailedError("\n".join(result.failures), result)
    return _ending(result)


def _ending(result: RunResult) -> Any:
    if result.outcome in STOPPED:
        error = (BlockedError if result.outcome == "blocked" else RegressedError)(headline(result), result)
        return Failed(name=result.outcome.capitalize(), message=str(error), data=error)
    return result
