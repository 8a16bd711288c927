"""The task that sums a run up, for MLflow, for Prefect and for whoever listens to its events."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from prefect.artifacts import create_markdown_artifact
from prefect.events import emit_event

from rleval.errors import InputError
from rleval.ope.backtest import backtest
from rleval.report import page, tables
from rleval.report.headline import headline
from rleval.report.review import Review, changed_settings
from rleval.results import OF_REWARD, CheckpointResult, Failure, GateResult, Rows, RunResult
from rleval.runtime import files, masking
from rleval.tasks.checkpoints import evaluation_path, online_figures
from rleval.tasks.datasets import Collected
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import stage
from rleval.tracking import history, keys
from rleval.tracking.record import estimate_figures, estimated_metric_figures
from rleval.verdict.comparison import sign_of
from rleval.verdict.match import best_of


@dataclass(frozen=True)
class Spotlight:
    """The episodes that a review looks into: the gate's, or else the best checkpoint's."""

    checkpoint: CheckpointResult
    run_id: str
    dataset: Path

    @property
    def table(self) -> Path:
        return self.dataset.with_suffix(".parquet")


def spotlight(run: Run, checkpoints: list[CheckpointResult], verdict: GateResult | None) -> Spotlight | None:
    criterion = run.config.criterion
    means = {
        each.name: each.online[criterion.metric]["mean"]
        for each in checkpoints
        if criterion.metric in each.online
    }
    name = (verdict and verdict.candidate) or best_of(means, criterion)
    best = next((each for each in checkpoints if each.name == name), None)
    if best is None or not best.online:
        return None
    run_id, dataset = (
        (run.record.run_id, "gate-candidate") if verdict and verdict.verdicts else (best.run_id, "online")
    )
    return Spotlight(best, run_id, evaluation_path(run, run_id, dataset))


@stage("report")
def report(
    run: Run,
    checkpoints: list[CheckpointResult],
    collected: Collected | None = None,
    verdict: GateResult | Failure | None = None,
    videos: Sequence[Path] = (),
) -> RunResult:
    """Write the result and the report to disk, and then log them with the curves over checkpoints."""
    record, config = run.record, run.config
    gate = verdict if isinstance(verdict, GateResult) else None
    shown = spotlight(run, checkpoints, gate)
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
        best=shown.checkpoint.name if shown else _best_estimated(run, checkpoints, gate),
        metric=config.criterion.metric,
        backtest=_backtest(run, checkpoints),
    )
    _publish(run, "result.json", json.dumps(result.to_json(), indent=1))
    _publish(run, "report.html", page.render(result, config, _review(run, result, shown, videos)))
    _log_curves(run, checkpoints)
    _log_columns(run, result, shown)
    lines = [tables.as_text(line) for line in (headline(result), *result.failures, *result.warnings)]
    links = f"[Report]({record.artifact_url('report.html')})"
    if run.links:
        summary = f"{lines[0]}\n\n[This run in MLflow]({record.url}) · {links}\n\n{tables.markdown(result)}"
        create_markdown_artifact(summary, key=keys.slug(config.name), description=lines[0])
        links += f" · [This run in Prefect]({run.links['prefect.flow_run_url']})"
        _announce(result)
    record.describe("\n\n".join([lines[0], links, *lines[1:]]))
    return result


@stage("remember")
def remember(run: Run, children: list[Child], result: RunResult) -> None:
    """Note which checkpoints are no longer new. One that failed, or that the gate never got to, still is."""
    seen = history.seen(run.record, run.config.gate)
    sound = {each.run_id for each in result.checkpoints if not each.failures and (each.online or each.ope)}
    for child in children if result.gate_failure is None else []:
        if child.record.run_id in sound and child.checkpoint.digest not in (None, *seen):
            child.record.tag({history.SEEN: history.depth(run.config.gate)})


def _best_estimated(run: Run, checkpoints: list[CheckpointResult], gate: GateResult | None) -> str | None:
    criterion = run.config.criterion
    rows = {
        each.name: each.trusted_estimate(criterion.metric) for each in checkpoints if not run.config.evaluate
    }
    return (gate and gate.candidate) or best_of(
        {name: row["value"] for name, row in rows.items() if row}, criterion
    )


def _backtest(run: Run, checkpoints: list[CheckpointResult]) -> Rows:
    checked = [each for each in checkpoints if each.truth]
    if not checked:
        return {}
    of, gate = run.config.estimation().of, run.config.gate
    signs = {each.metric: sign_of(each.direction) for each in ([gate, *gate.guards] if gate else [])}
    sign = sign_of(gate.direction) if gate and gate.metric in OF_REWARD else 1
    return backtest(
        [each.ope for each in checked],
        [each.truth or {} for each in checked],
        sign if of == "reward" else signs.get(of),
    )


def _publish(run: Run, name: str, content: str) -> None:
    with files.atomically(run.folder / name) as draft:
        draft.write_text(content, encoding="utf-8")
    run.record.file(run.folder / name)


def _review(run: Run, result: RunResult, shown: Spotlight | None, videos: Sequence[Path]) -> Review:
    def table(run_id: str, name: str) -> pd.DataFrame:
        return pd.read_parquet(evaluation_path(run, run_id, name).with_suffix(".parquet"))

    nights = history.nights(run.record, result.metric)
    before = None
    with suppress(InputError):  # The artifacts of an old run may have been cleared away.
        before = history.config_of(nights[-1].run_id) if nights else None
    return Review(
        criterion=run.config.criterion,
        returns={
            each.name: table(each.run_id, "online")["return"] for each in result.checkpoints if each.online
        },
        episodes=pd.read_parquet(shown.table) if shown else None,
        champion=table(result.run_id, "gate-champion")
        if shown and result.gate and result.gate.verdicts
        else None,
        nights=nights,
        changes=None if before is None else changed_settings(before, run.config.resolved()),
        videos=list(videos),
        can_replay=not (run.config.evaluate and run.config.evaluation().env.vectorized == "native"),
    )


def _log_curves(run: Run, checkpoints: list[CheckpointResult]) -> None:
    """A policy with no step has no place on a curve over steps. Where none has one, their order serves."""
    has_steps = any(each.step is not None for each in checkpoints)
    for place, each in enumerate(checkpoints):
        if each.step is not None or not has_steps:
            figures = online_figures(each.online, each.variants) | estimate_figures(each.ope)
            figures |= estimated_metric_figures(each.ope_metrics)
            run.record.figures(figures, each.step if has_steps else place)


def _log_columns(run: Run, result: RunResult, shown: Spotlight | None) -> None:
    """What the table of runs sorts and filters by."""
    tags = {"outcome": result.outcome, "best": result.best, "rleval.warnings": "\n".join(result.warnings)}
    tags |= {
        "rleval.metric": result.metric,
        "rleval.replay": f"{shown.run_id} {shown.dataset.name}" if shown else None,
    }
    figures = (
        {f"best/{keys.key(name)}": row["mean"] for name, row in shown.checkpoint.online.items()}
        if shown
        else {}
    )
    figures |= {
        f"backtest/{name}/{key}": value for name, row in result.backtest.items() for key, value in row.items()
    }
    if "value" in result.best_row:
        figures[f"best/{keys.key(result.metric)}"] = result.best_row["value"]
    if gate := result.gate:
        tags |= {
            "champion": gate.champion,
            "promoted": gate.promoted,
            "champion_drifted": str(gate.champion_drifted).lower(),
        }
        for place, verdict in enumerate(gate.verdicts):
            group = f"guard/{keys.key(verdict['metric'])}" if place else "gate"
            names = ("difference", "low", "high", "probability_of_improvement", "candidate", "n")
            figures |= {f"{group}/{name}": verdict[name] for name in names} | {
                f"{group}/champion": verdict["baseline"]
            }
    run.record.tag({name: value for name, value in tags.items() if value})
    run.record.figures(figures, step=None)


def _announce(result: RunResult) -> None:
    if result.outcome:
        emit_event(
            f"rleval.verdict.{result.outcome}",
            resource={
                "prefect.resource.id": f"rleval.model.{keys.slug(result.name)}",
                "prefect.resource.name": result.name,
            },
            payload={
                "name": result.name,
                "outcome": result.outcome,
                "headline": headline(result),
                "url": result.url,
            },
        )
