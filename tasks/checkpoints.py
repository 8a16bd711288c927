"""The tasks for one checkpoint, which log to a child run of its own."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

from rleval import spaces
from rleval.errors import InputError, explain
from rleval.metrics import EvaluationResult
from rleval.policies.checkpoints import Checkpoint
from rleval.report.tables import as_text
from rleval.results import CheckpointResult, Failure, Row, Rows, rows_of
from rleval.rollout.evaluation import evaluated
from rleval.runtime import files, progress
from rleval.tasks.resuming import resumable
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import stage
from rleval.tracking import keys
from rleval.tracking.record import Record, custom_figures, metric_figures
from rleval.tracking.registry import ACTION_SPACE, DIGEST

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Online:
    metrics: Rows
    variants: dict[str, Rows]
    custom: dict[str, float]


def attempt(task: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | Failure:
    """Run a task. If it fails, say why in place of raising, so that the other checkpoints go on."""
    try:
        return task(*args, **kwargs)
    except Exception as error:
        name = getattr(task, "name", "a task")
        return Failure(name, explain(error), isinstance(error, InputError))


@stage("register {checkpoint.name}")
def register(run: Run, checkpoint: Checkpoint) -> Child:
    """Open the checkpoint's run, and keep its file there."""
    record = run.record.child(
        checkpoint.name, run.links | ({DIGEST: checkpoint.digest} if checkpoint.digest else {})
    )
    policy = checkpoint.policy.model_dump(mode="json") | {
        "source": checkpoint.origin,
        "loader": checkpoint.loader,
    }
    record.params({"checkpoint": checkpoint.name, "step": checkpoint.step, "policy": policy})
    for path in checkpoint.bundle.iterdir() if checkpoint.bundle else ():
        record.file(path, "policy")
    return Child(checkpoint, record)


@stage("evaluate {child.checkpoint.name}")
@resumable(
    unaffected_by=("collect", "train", "policies", "ope", "gate"),
    output=lambda run, child: evaluation_path(run, child.record.run_id, "online").parent,
    by_block=True,
)
def evaluate(run: Run, child: Child) -> Online:
    """Play the checkpoint, and log its metrics and its episodes."""
    settings = run.config.evaluation()
    with progress.stage(f"evaluate {child.checkpoint.name}"):
        result = evaluated(child.load(), settings)
    for name, each in _evaluations(result):
        keep_evaluation(run, child.record, name, each)
    if result.dataset.action_space is not None:  # A promoted function needs it to act outside an env.
        child.record.text(ACTION_SPACE, json.dumps(spaces.to_json(result.dataset.action_space)))
    variants = result.variants.items()
    online = Online(
        rows_of(result.summary, mode=settings.stated_mode),
        {name: rows_of(each.summary, mode=settings.stated_mode) for name, each in variants},
        result.custom
        | {f"{name}/{key}": value for name, each in variants for key, value in each.custom.items()},
    )
    child.record.params({"evaluate": settings.model_dump(mode="json") | {"env": result.dataset.origin.env}})
    child.log(online_figures(online.metrics, online.variants) | custom_figures(online.custom))
    return online


def evaluation_path(run: Run, run_id: str, name: str) -> Path:
    """Where the episodes lie. Their table of metrics is beside them, with the suffix `.parquet`."""
    return run.folder / "evaluations" / run_id / name


def keep_evaluation(run: Run, record: Record, name: str, result: EvaluationResult) -> None:
    """On disk first, where it stays if MLflow is away."""
    path = result.dataset.save(evaluation_path(run, record.run_id, name), writer=run.config.storage.writer)
    with files.atomically(table := path.with_name(f"{name}.parquet")) as draft:
        result.episodes.to_parquet(draft)
    record.dataset(result.dataset, path, "evaluation")
    record.file(table, "episodes")


def _evaluations(result: EvaluationResult) -> Iterator[tuple[str, EvaluationResult]]:
    yield "online", result
    yield from ((f"variant-{keys.file_name(name)}", each) for name, each in result.variants.items())
    yield from ((f"custom-{number}", each) for number, each in enumerate(result.extra, start=1))


def online_figures(metrics: Rows, variants: dict[str, Rows]) -> dict[str, float]:
    figures = metric_figures("online", metrics)
    for name, rows in variants.items():
        figures |= metric_figures(f"variant/{keys.key(name)}", rows)
    return figures


@stage("conclude {child.checkpoint.name}")
def conclude(
    child: Child,
    online: Online | Failure | None = None,
    ope: Rows | Failure | None = None,
    ope_metrics: Rows | Failure | None = None,
    truth: Row | Failure | None = None,
) -> CheckpointResult:
    """Close the checkpoint's run, with what its stages gave."""
    played = online if isinstance(online, Online) else Online({}, {}, {})
    result = CheckpointResult(
        name=child.checkpoint.name,
        step=child.checkpoint.step,
        run_id=child.record.run_id,
        online=played.metrics,
        variants=played.variants,
        custom=played.custom,
        ope=ope if isinstance(ope, dict) else {},
        failures=[each for each in (online, ope, ope_metrics, truth) if isinstance(each, Failure)],
        ope_metrics=ope_metrics if isinstance(ope_metrics, dict) else {},
        truth=truth if isinstance(truth, dict) else None,
    )
    if result.failures:
        reasons = " ".join(f"Failed in {failure.stage}: {failure.reason}" for failure in result.failures)
        child.record.tag({"rleval.error": reasons})
        child.record.describe(as_text(reasons))
    child.record.end("FAILED" if result.failures else "FINISHED")
    return result
