"""The tasks that estimate one checkpoint off-policy, and that play it to check the estimates."""

import functools
import json
from dataclasses import replace
from pathlib import Path

from rleval import spaces
from rleval.datasets import Dataset, read_dataset
from rleval.errors import RlevalError
from rleval.ope.backtest import played_value
from rleval.ope.estimation import studying, table_of
from rleval.policies import Policy
from rleval.results import Row, Rows, rows_of
from rleval.rollout import play
from rleval.runtime import notices, progress
from rleval.tasks.checkpoints import Online
from rleval.tasks.resuming import resumable
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import stage
from rleval.tracking.record import estimate_figures, estimated_metric_figures, metric_figures
from rleval.tracking.registry import ACTION_SPACE

_NOT_READ = ("collect", "train", "policies", "gate")


def shared_log(run: Run, path: Path) -> Dataset:
    """A run's own datasets never change, so the checkpoints share one reading."""
    if not path.is_relative_to(run.folder):
        return run.read(path)
    return _read(path, run.config.storage.reader or "rleval")


@functools.lru_cache(maxsize=1)
def _read(path: Path, reader: str) -> Dataset:
    return read_dataset(path, format=reader)


def with_training_known(run: Run, child: Child, policy: Policy) -> Policy:
    if (seen := child.checkpoint.trained_on) is None:
        return policy
    read = _fingerprints if seen.is_relative_to(run.folder) else _fingerprints.__wrapped__
    return replace(policy, trained_on=read(seen, run.config.storage.reader or "rleval"))


@functools.lru_cache(maxsize=1)
def _fingerprints(path: Path, reader: str) -> frozenset[str]:
    return frozenset(each.fingerprint for each in read_dataset(path, format=reader).with_unfinished)


@stage("estimate {child.checkpoint.name}")
@resumable(unaffected_by=_NOT_READ)
def estimate(run: Run, child: Child, dataset: Path) -> Rows:
    """Estimate the checkpoint's value from a stored dataset, and log the estimates."""
    settings, policy = run.config.estimation(), with_training_known(run, child, child.load())
    with (
        progress.stage(f"estimate {child.checkpoint.name}"),
        studying(policy, shared_log(run, dataset), settings) as study,
    ):
        rows = rows_of(table_of(study, settings.quantity(settings.of), settings), of=settings.of)
    if not run.config.evaluate:  # A promoted function needs it to act outside an env.
        child.record.text(ACTION_SPACE, json.dumps(spaces.to_json(study.log.action_space)))
    child.record.params({"ope": settings.model_dump(mode="json", exclude={"env", "metrics", "execution"})})
    tags = {f"ope.{name}.reason": row["reason"] for name, row in rows.items() if row["reason"]}
    chosen = {
        "ope.recommended": "".join(name for name, row in rows.items() if row["recommended"]),
        "ope.model": max(row["model"] for row in rows.values()),
    }
    child.record.tag(tags | {name: value for name, value in chosen.items() if value})
    child.log(estimate_figures(rows))
    return rows


@stage("estimate the metrics of {child.checkpoint.name}")
@resumable(unaffected_by=_NOT_READ)
def estimate_metrics(run: Run, child: Child, dataset: Path) -> Rows:
    """Estimate each custom metric by trajectory weights. One that the log cannot give costs a warning."""
    settings, rows = run.config.estimation().model_copy(update={"estimators": ["wis"]}), {}
    policy = with_training_known(run, child, child.load())
    with (
        progress.stage(f"metrics of {child.checkpoint.name}"),
        studying(policy, shared_log(run, dataset), settings) as study,
    ):
        for metric in settings.metrics:
            try:
                rows[metric.name] = rows_of(table_of(study, metric, settings), of=metric.name)["wis"]
            except RlevalError as error:
                notices.warn(f"{metric.name} is not estimated off-policy. {error}")
    child.log(estimated_metric_figures(rows))
    return rows


def truth(run: Run, child: Child, online: object, estimates: object) -> Row | None:
    """The online figure that the estimates are of. If evaluation gave none, the checkpoint plays for it."""
    if not isinstance(online, Online) or not isinstance(estimates, dict):
        return None
    row = next(iter(estimates.values()))
    is_longer = online.metrics["length"]["max"] > row["horizon"]
    if is_longer and run.config.estimation().bandit:
        return None  # The estimate is of one step in the behaviour policy's states.
    played = online.metrics.get("discounted_return" if row["of"] == "reward" else row["of"])
    if played and played["mode"] == row["mode"] and not is_longer:
        return played
    return play_for_backtest(run, child, row["horizon"])


@stage("backtest {child.checkpoint.name}")
@resumable(unaffected_by=_NOT_READ, by_block=True)
def play_for_backtest(run: Run, child: Child, horizon: int) -> Row:
    """Play in the mode of the estimates, and measure what they estimate."""
    settings = run.config.estimation()
    playing = run.config.evaluation().model_copy(
        update={"mode": settings.mode, "epsilon": 0.0, "keep": ["observations", "infos"]}
    )
    with progress.stage(f"backtest {child.checkpoint.name}"):
        row = played_value(play(child.load(), playing), settings, horizon)._asdict() | {"mode": settings.mode}
    child.log(metric_figures("backtest", {"online": row}))
    return row
