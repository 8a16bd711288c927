"""From each stage's result to MLflow. Recording a result twice does no harm."""

import json
from pathlib import Path
from typing import Any

from rleval.config import Config
from rleval.policies.checkpoints import Checkpoint
from rleval.report.segment_table import why_untrusted
from rleval.report.tables import as_text
from rleval.results import CheckpointResult, GateResult, Metrics, RunResult, name_of
from rleval.stages.checkpoints import Trained
from rleval.stages.datasets import Collected, Datasets
from rleval.stages.estimates import Estimated, Played, Segmented
from rleval.stages.gate import Decision
from rleval.stages.online import Online
from rleval.stages.storing import StoredDataset, table_path
from rleval.tracking import figures, history
from rleval.tracking.model_files import ACTION_SPACE
from rleval.tracking.record import Record


def collected(record: Record, result: Collected) -> None:
    record.dataset(result.dataset, "collected")
    record.figures(figures.metric_figures("behaviour", result.metrics))


def datasets(record: Record, result: Datasets) -> None:
    for each in result.written:
        record.dataset(each, each.path.name)
    record.tag(result.windows)


def iteration(record: Record, step: int, metrics: Metrics) -> None:
    record.figures(figures.metric_figures("train", metrics), step)


def trained(record: Record, result: Trained) -> None:
    for step, metrics in result.iterations.items():
        iteration(record, step, metrics)


def checkpoint(record: Record, found: Checkpoint) -> None:
    policy = found.policy.model_dump(mode="json") | {"source": found.origin, "loader": found.loader}
    record.params({"checkpoint": found.name, "step": found.step, "policy": policy})
    for path in found.bundle.iterdir() if found.bundle else ():
        record.file(path, "policy")


def online(record: Record, result: Online, config: Config, step: int | None) -> None:
    evaluations(record, result.datasets)
    _action_space(record, result.action_space)
    record.params({"evaluate": config.evaluation().model_dump(mode="json") | {"env": result.env}})
    named = figures.online_figures(result.metrics, result.variants) | figures.custom_figures(result.custom)
    of_checkpoint(record, named, step)


def estimates(record: Record, result: Estimated, config: Config, step: int | None) -> None:
    rows = result.rows
    _action_space(record, result.action_space)
    record.params(
        {"ope": config.estimation().model_dump(mode="json", exclude={"env", "metrics", "execution"})}
    )
    tags = {f"ope.{name}.reason": row["reason"] for name, row in rows.items()}
    tags["ope.recommended"] = "".join(name for name, row in rows.items() if row["recommended"])
    tags["ope.model"] = max(row["model"] for row in rows.values())
    if assumed := next(iter(rows.values())).get("assumes"):
        tags["ope.assumes"] = assumed
    record.tag(tags)
    of_checkpoint(record, figures.estimate_figures(rows), step)


def estimated_metrics(record: Record, result: Estimated, step: int | None) -> None:
    of_checkpoint(record, figures.estimated_metric_figures(result.rows), step)


def segments(record: Record, result: Segmented, step: int | None) -> None:
    record.figures(figures.segment_figures(result.rows), step)
    record.tag(
        {
            f"ope_segment.{figures.segment_key(name)}.reason": why_untrusted(rows)
            for name, rows in result.rows.items()
            if not any(row["recommended"] for row in rows.values())
        }
    )


def backtest(record: Record, result: Played, step: int | None) -> None:
    of_checkpoint(record, figures.metric_figures("backtest", {"online": result.row}), step)


def concluded(record: Record, result: CheckpointResult) -> None:
    if result.failures:
        reasons = " ".join(f"Failed in {failure.stage}: {failure.reason}" for failure in result.failures)
        record.tag({"rleval.error": reasons})
        record.describe(as_text(reasons))
    record.end("FAILED" if result.failures else "FINISHED")


def evidence(record: Record, decision: Decision) -> None:
    evaluations(record, decision.datasets)
    seed = decision.result.seed
    record.tag({history.JUDGED: decision.question, "gate.seed": None if seed is None else str(seed)})


def verdict(record: Record, result: GateResult) -> None:
    record.figures(figures.check_figures(result.checks))
    tags = {"outcome": result.outcome, "champion": result.champion, "promoted": result.promoted}
    tags["gate.opponents"] = ", ".join(result.opponents)
    if lost_on := result.lost_on:
        tags |= {"gate.lost_on": name_of(lost_on), "gate.variant": lost_on["variant"]}
        tags["rleval.worst_by"] = f"{lost_on['direction']} {lost_on['metric']}"
    record.tag(tags | {"champion_drifted": str(result.champion_drifted).lower()})


def summary(record: Record, result: RunResult, best_episodes: Path | None) -> None:
    """The curves over checkpoints, and what the table of runs sorts and filters by."""
    has_steps = any(each.step is not None for each in result.checkpoints)
    for place, each in enumerate(result.checkpoints):
        # A policy with no step has no place on a curve over steps. Where none has one, their order serves.
        if each.step is not None or not has_steps:
            record.figures(figures.curve_figures(each), each.step if has_steps else place)
    record.figures(figures.summary_figures(result))
    tags = {
        "best": result.best,
        "rleval.metric": result.judged,
        "rleval.warnings": "\n".join(result.warnings),
    }
    if best_episodes:
        holders = {each.folder: each.run_id for each in result.checkpoints}
        tags["rleval.replay"] = (
            f"{holders.get(str(best_episodes.parent), record.run_id)} {best_episodes.name}"
        )
    record.tag(tags)
    if result.gate:
        verdict(record, result.gate)


def evaluations(record: Record, played: list[StoredDataset], context: str = "evaluation") -> None:
    for each in played:
        record.dataset(each, context)
        record.file(table_path(each.path), "episodes")


def _action_space(record: Record, space: dict[str, Any] | None) -> None:
    """A promoted function needs it to act outside an env."""
    if space is not None:
        record.text(ACTION_SPACE, json.dumps(space))


def of_checkpoint(record: Record, named: dict[str, float], step: int | None) -> None:
    record.figures(named, step)
    record.flag_undefined(named)
