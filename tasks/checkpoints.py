"""The tasks that find a run's checkpoints, and play each one in a child run of its own."""

import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ParamSpec, TypeVar

from rleval.errors import InputError, explain
from rleval.policies.checkpoints import Checkpoint
from rleval.results import CheckpointResult, Estimates, Failure, MetricRow
from rleval.resume.inputs import key_of
from rleval.rollout import shared_workers
from rleval.rollout.sharing import checkpoints_at_once
from rleval.stages import checkpoints, online
from rleval.stages.online import Online
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import once, stage
from rleval.tracking import history, recording
from rleval.tracking.registry import DIGEST
from rleval.workers.turns import side_by_side

P = ParamSpec("P")
R = TypeVar("R")


def attempt(task: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | Failure:
    """Run a task. If it fails, say why in place of raising, so that the other checkpoints go on.

    Args:
        task: The task to call.
        *args: Its arguments.
        **kwargs: Its keyword arguments.

    Returns:
        The task's result, or a failure with the task's name as `stage`, and a `reason`.

    Example:
        >>> from rleval import tasks
        >>> tasks.attempt(int, "many").reason
        "ValueError: invalid literal for int() with base 10: 'many'"
    """
    try:
        return task(*args, **kwargs)
    except Exception as error:
        name = getattr(task, "name", "a task")
        return Failure(name, explain(error), isinstance(error, InputError))


@stage("train")
def train(run: Run, dataset: Path | None = None) -> list[Checkpoint]:
    """Train, and log the metrics of each online iteration's episodes.

    Args:
        run: From `tracked_run`, of a config that has `train`.
        dataset: For offline training, `train` from `prepare_datasets`.

    Returns:
        The checkpoints, to pass to `find_policies`.

    Example:
        >>> from rleval import tasks
        >>> def trained_steps(run, log):
        ...     return [each.step for each in tasks.train(run, log)]
    """
    folder, live = run.folder / "checkpoints", functools.partial(recording.iteration, run.record)
    trained = once(
        run,
        lambda: checkpoints.train(run.config, dataset, folder, live),
        "train",
        dataset,
        unaffected_by=("policies", "ope", "gate"),
        output=folder,
    )
    recording.trained(run.record, trained)
    is_custom = run.config.train is not None and run.config.train.function is not None
    return [replace(each, trained_on=dataset) if is_custom else each for each in trained.checkpoints]


@stage("find policies")
def find_policies(run: Run, trained: Sequence[Checkpoint] = ()) -> list[Checkpoint]:
    """Find what the config's `policies` selects, and copy each file so that it cannot change.

    The retry of a night that regressed gets that night's checkpoints, whatever has come since.

    Args:
        run: From `tracked_run`.
        trained: From `train`. These come first.

    Returns:
        The checkpoints, each with a `name` of its own and a training `step` where one is known.

    Example:
        >>> from rleval import tasks
        >>> def names(run):
        ...     return [each.name for each in tasks.find_policies(run)]
    """
    config, journal, folder = run.config, run.journal, run.folder / "policies" / uuid.uuid4().hex[:8]
    key = key_of(journal, ["find policies", [each.origin for each in trained]])
    if journal.manifest.is_finished and (found := journal.load(key)):
        return list(found.checkpoints)
    seen = history.seen(run.record, config.gate) if config.gate or checkpoints.selects_new(config) else set()
    find = functools.partial(checkpoints.find, config, trained, seen, folder)
    return (journal.compute(key, find, folder) if config.gate else find()).checkpoints


@stage("register {checkpoint.name}")
def register(run: Run, checkpoint: Checkpoint) -> Child:
    """Open the checkpoint's own MLflow run, and keep its file there.

    Args:
        run: From `tracked_run`.
        checkpoint: From `find_policies`.

    Returns:
        The `checkpoint` with its `record`, to pass to the tasks for one checkpoint.

    Example:
        >>> from rleval import tasks
        >>> def children(run):
        ...     return [tasks.register(run, each) for each in tasks.find_policies(run)]
    """
    tags = run.links | ({DIGEST: checkpoint.digest} if checkpoint.digest else {})
    record = run.record.child(checkpoint.name, tags)
    recording.checkpoint(record, checkpoint)
    return Child(checkpoint, record)


@stage("evaluate {child.checkpoint.name}")
def evaluate(run: Run, child: Child) -> Online:
    """Play the checkpoint, and log its metrics and its episodes.

    Args:
        run: From `tracked_run`, of a config that has `evaluate`.
        child: From `register`.

    Returns:
        The `metrics` by name, the same for each of the `variants`, and the `custom` numbers.

    Example:
        >>> from rleval import tasks
        >>> def mean_return(run, child):
        ...     return tasks.evaluate(run, child).metrics["return"]["mean"]
    """
    folder = run.folder / "evaluations" / child.record.run_id
    played = once(
        run,
        lambda: online.evaluate(run.config, child.load(), folder),
        "evaluate",
        child.checkpoint,
        unaffected_by=("collect", "train", "policies", "ope", "gate"),
        output=folder,
        by_block=True,
    )
    recording.online(child.record, played, run.config, child.checkpoint.step)
    return played


def evaluate_each(run: Run, found: Sequence[Checkpoint]) -> Iterator[tuple[Child, Online | Failure | None]]:
    """Register each checkpoint and evaluate it, several at once where workers can be shared.

    Args:
        run: From `tracked_run`.
        found: From `find_policies`.

    Yields:
        In order, what `register` and `attempt(evaluate, ...)` give. The latter is None without `evaluate`.

    Example:
        >>> from rleval import tasks
        >>> def all_played(run):
        ...     return [tasks.conclude(*each) for each in tasks.evaluate_each(run, tasks.find_policies(run))]
    """

    def one(checkpoint: Checkpoint) -> tuple[Child, Online | Failure | None]:
        child = register(run, checkpoint)
        return child, attempt(evaluate, run, child) if run.config.evaluate else None

    width = 1
    if run.config.evaluate:
        settings = run.config.evaluation()
        with shared_workers(run.config.execution) as workers:
            width = checkpoints_at_once(workers, ((each.policy, settings) for each in found))
    yield from map(one, found) if width == 1 else side_by_side(one, found, width)


@stage("conclude {child.checkpoint.name}")
def conclude(
    child: Child,
    online: Online | Failure | None = None,
    ope: Estimates | Failure | None = None,
    ope_metrics: Estimates | Failure | None = None,
    truth: MetricRow | Failure | None = None,
    ope_segments: dict[str, Estimates] | Failure | None = None,
) -> CheckpointResult:
    """Close the checkpoint's run, as failed if any of its tasks gave a failure.

    Args:
        child: From `register`.
        online: From `evaluate`.
        ope: From `estimate`.
        ope_metrics: From `estimate_metrics`.
        truth: From `truth`.
        ope_segments: From `estimate_segments`.

    Returns:
        All that is known of the checkpoint, to pass to `gate` and `report`.

    Example:
        >>> from rleval import tasks
        >>> def played(run, child):
        ...     return tasks.conclude(child, online=tasks.attempt(tasks.evaluate, run, child))
    """
    played = online if isinstance(online, Online) else Online({}, {}, {})
    result = CheckpointResult(
        name=child.checkpoint.name,
        step=child.checkpoint.step,
        run_id=child.record.run_id,
        online=played.metrics,
        variants=played.variants,
        custom=played.custom,
        ope=ope if isinstance(ope, dict) else {},
        failures=[
            each for each in (online, ope, ope_metrics, truth, ope_segments) if isinstance(each, Failure)
        ],
        ope_metrics=ope_metrics if isinstance(ope_metrics, dict) else {},
        truth=truth if isinstance(truth, dict) else None,
        folder=played.folder,
        ope_segments=ope_segments if isinstance(ope_segments, dict) else {},
    )
    recording.concluded(child.record, result)
    return result
