"""The tasks that estimate one checkpoint off-policy, and that play it to check the estimates."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rleval.config import Config
from rleval.datasets import Dataset
from rleval.errors import ConfigError
from rleval.policies import Policy
from rleval.results import Estimates, Failure, MetricRow
from rleval.stages import estimates
from rleval.stages.estimates import already_played, runs_past
from rleval.stages.online import Online
from rleval.stages.storing import StageResult
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import once, stage
from rleval.tracking import recording

S = TypeVar("S", bound=StageResult)

_NOT_READ = ("collect", "train", "policies", "gate")


@stage("estimate {child.checkpoint.name}")
def estimate(run: Run, child: Child, dataset: Path) -> Estimates:
    """Estimate the checkpoint's value from a stored dataset, and log the estimates.

    Args:
        run: From `tracked_run`, of a config that has `ope`.
        child: From `register`.
        dataset: `ope` from `prepare_datasets`.

    Returns:
        By estimator, its row of the table that `rleval.estimate` gives, as a dict.

    Example:
        >>> from rleval import tasks
        >>> def weighted(run, child, log):
        ...     return tasks.estimate(run, child, log)["wis"]["value"]
    """
    estimated = _estimated(estimates.estimate, run, child, dataset)
    recording.estimates(child.record, estimated, run.config, child.checkpoint.step)
    return estimated.rows


@stage("estimate the metrics of {child.checkpoint.name}")
def estimate_metrics(run: Run, child: Child, dataset: Path) -> Estimates:
    """Estimate each custom metric by trajectory weights. One that the log cannot give costs a warning.

    Args:
        run: From `tracked_run`, of a config that has `ope` and `metrics`.
        child: From `register`.
        dataset: `ope` from `prepare_datasets`.

    Returns:
        By metric, a row as `estimate` gives them.

    Example:
        >>> from rleval import tasks
        >>> def collisions(run, child, log):
        ...     return tasks.estimate_metrics(run, child, log)["collisions"]["value"]
    """
    estimated = _estimated(estimates.estimate_metrics, run, child, dataset)
    recording.estimated_metrics(child.record, estimated, child.checkpoint.step)
    return estimated.rows


@stage("estimate the segments of {child.checkpoint.name}")
def estimate_segments(run: Run, child: Child, dataset: Path) -> dict[str, Estimates]:
    """Estimate the checkpoint's value in each segment of the log, and log the estimates.

    Args:
        run: From `tracked_run`, of a config that has `ope.by`.
        child: From `register`.
        dataset: `ope` from `prepare_datasets`.

    Returns:
        By the segment's name, as text, what `estimate` gives for the whole log.

    Example:
        >>> from rleval import tasks
        >>> def in_norway(run, child, log):
        ...     return tasks.estimate_segments(run, child, log)["NO"]["wis"]["value"]
    """
    if run.config.estimation().by is None:
        raise ConfigError("ope.by: the config has no such setting.")
    segmented = _estimated(estimates.estimate_segments, run, child, dataset)
    recording.segments(child.record, segmented, child.checkpoint.step)
    return segmented.rows


def _estimated(how: Callable[[Config, Policy, Dataset], S], run: Run, child: Child, log: Path) -> S:
    def compute() -> S:
        policy = estimates.with_training_known(run.config, child.load(), child.checkpoint.trained_on)
        return how(run.config, policy, estimates.read_log(run.config, log))

    return once(run, compute, how.__name__, child.checkpoint, log, unaffected_by=_NOT_READ)


def truth(
    run: Run, child: Child, online: Online | Failure | None, estimates: Estimates | Failure | None
) -> MetricRow | None:
    """Measure online what the estimates are of, for the backtest.

    The evaluation's figure serves if it is of the same mode and horizon. Otherwise the checkpoint plays.

    Args:
        run: From `tracked_run`.
        child: From `register`.
        online: From `evaluate`.
        estimates: From `estimate`.

    Returns:
        The `mean` with its interval, or None if either task gave no result or the log has several agents.

    Example:
        >>> from rleval import tasks
        >>> def error_of_wis(run, child, online, estimates):
        ...     return estimates["wis"]["value"] - tasks.truth(run, child, online, estimates)["mean"]
    """
    if not isinstance(online, Online) or not isinstance(estimates, dict):
        return None
    row = next(iter(estimates.values()))
    if "agent" in row:
        return None  # The estimate is against the log's other agents, and the evaluation is not.
    if run.config.estimation().bandit and runs_past(online.metrics, row):
        return None  # The estimate is of one step in the behaviour policy's states.
    return already_played(online.metrics, row) or play_for_backtest(run, child, row["horizon"])


@stage("backtest {child.checkpoint.name}")
def play_for_backtest(run: Run, child: Child, horizon: int) -> MetricRow:
    played = once(
        run,
        lambda: estimates.play_for_backtest(run.config, child.load(), horizon),
        "backtest",
        child.checkpoint,
        horizon,
        unaffected_by=_NOT_READ,
        by_block=True,
    )
    recording.backtest(child.record, played, child.checkpoint.step)
    return played.row
