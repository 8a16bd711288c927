"""The tasks that sum a run up, for MLflow, for Prefect and for whoever listens to its events."""

import json
from collections.abc import Sequence
from pathlib import Path

from prefect.artifacts import create_markdown_artifact

from rleval.report import page, tables
from rleval.report.headline import headline
from rleval.results import (
    CheckpointResult,
    Failure,
    GateResult,
    LeagueResult,
    RunResult,
    ScenarioResult,
    SweepResult,
)
from rleval.runtime import files, keys, masking
from rleval.stages import review
from rleval.stages.datasets import Collected
from rleval.stages.explanation import Explained
from rleval.tasks import alerts, decisions, showing
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import stage
from rleval.tracking import history, recording


@stage("videos")
def videos(run: Run, checkpoints: list[CheckpointResult], verdict: GateResult | None = None) -> list[Path]:
    """Film and log the best checkpoint's worst, median and best episodes.

    Args:
        run: From `tracked_run`.
        checkpoints: From `conclude`.
        verdict: From `gate`. If the gate played, its episodes are the ones filmed.

    Returns:
        The GIFs. For an env that cannot be filmed there are none, and a warning says why.

    Example:
        >>> from rleval import tasks
        >>> def report_with_videos(run, results):
        ...     return tasks.report(run, results, videos=tasks.videos(run, results))
    """
    episodes = review.best_episodes(run.config, checkpoints, verdict)
    made = review.film(run.config, episodes, verdict, run.folder / "videos") if episodes else []
    for path in made:
        run.record.file(path, "videos")
    return made


@stage("report")
def report(
    run: Run,
    checkpoints: list[CheckpointResult],
    collected: Collected | None = None,
    verdict: GateResult | Failure | None = None,
    videos: Sequence[Path] = (),
    sweeps: Sequence[SweepResult] = (),
    explained: Explained | None = None,
    scenarios: Sequence[ScenarioResult] = (),
    league: LeagueResult | None = None,
) -> RunResult:
    """Write `result.json` and `report.html`, log them with the curves, and emit the verdict's event.

    Args:
        run: From `tracked_run`.
        checkpoints: From `conclude`.
        collected: From `collect`.
        verdict: From `gate`.
        videos: From `videos`.
        sweeps: From `sweeps`.
        explained: From `explain`.
        scenarios: From `scenarios`.
        league: From `league`.

    Returns:
        All that the run found, as `rleval.flows.pipeline` returns it.

    Example:
        >>> from rleval import tasks
        >>> def page(run, results):
        ...     return tasks.report(run, results).report
    """
    record, config = run.record, run.stated
    gate = verdict if isinstance(verdict, GateResult) else None
    result = RunResult(
        name=config.name,
        run_id=record.run_id,
        experiment_id=record.experiment_id,
        tracking_uri=masking.without_passwords(record.uri),
        url=record.url,
        report=str(run.folder / "report.html"),
        checkpoints=checkpoints,
        behaviour=collected.metrics if collected else {},
        behaviour_is_comparable=not config.evaluate or config.evaluation().env == config.env,
        warnings=list(run.warnings),
        gate=gate,
        gate_failure=verdict if isinstance(verdict, Failure) else None,
        best=review.best_name(config, checkpoints, gate),
        metric=config.criterion.metric,
        statistic=str(config.criterion.summed_by),
        backtest=review.backtest_of(config, checkpoints),
        sweeps=list(sweeps),
        explanation=explained.result if explained else None,
        scenarios=list(scenarios),
        league=league,
    )
    publish(run, "result.json", as_json(result))
    nights = history.nights(record, result.judged)
    evidence = review.review(config, result, nights, history.config_before(nights), videos)
    why_it_lost = explained.section.html(record.run_id) if explained else ""
    publish(run, "report.html", page.render(result, config, evidence, why_it_lost))
    recording.summary(record, result, review.best_episodes(config, checkpoints, gate))
    describe(run, result)
    return result


def as_json(result: RunResult) -> str:
    return json.dumps(result.to_json(), indent=1)


def publish(run: Run, name: str, content: str) -> None:
    with files.atomically(run.folder / name) as draft:
        draft.write_text(content, encoding="utf-8")
    run.record.file(run.folder / name)


def describe(run: Run, result: RunResult) -> None:
    """The headline and the links, in both tools and for those under `notify`."""
    first, *rest = (tables.as_text(line) for line in (headline(result), *result.failures, *result.warnings))
    links = f"[Report]({run.record.artifact_url('report.html')})"
    if run.links:
        summary = f"{first}\n\n[This run in MLflow]({result.url}) · {links}\n\n{tables.markdown(result)}"
        create_markdown_artifact(summary, key=keys.slug(result.name), description=showing.caption(result))
        links += f" · [This run in Prefect]({run.links['prefect.flow_run_url']})"
        if result.outcome:
            decisions.announce(result.name, result.outcome, headline(result), run.record)
        showing.verdict(result, run.record)
    if result.gate and result.gate.promoted:
        decisions.describe_version(result.name, result.gate.promoted, headline(result), run.record)
    run.record.describe("\n\n".join([first, links, *rest]))
    alerts.result(run.config, run.journal, result)


@stage("remember")
def remember(run: Run, children: list[Child], result: RunResult) -> None:
    """Mark the checkpoints as seen. One that failed, or that the gate never got to, stays new.

    Args:
        run: From `tracked_run`.
        children: From `register`.
        result: From `report`.

    Example:
        >>> from rleval import tasks
        >>> def finish(run, children, results):
        ...     tasks.remember(run, children, tasks.report(run, results))
    """
    seen = history.seen(run.record, run.config.gate)
    sound = {each.run_id for each in result.checkpoints if not each.failures and (each.online or each.ope)}
    new = [each.record.run_id for each in children if each.checkpoint.digest not in (None, *seen)]
    if result.gate_failure is None:
        history.mark_seen([each for each in new if each in sound], history.depth(run.config.gate))
