"""The stages that estimate one checkpoint off-policy, and that play it to check the estimates."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from rleval import spaces
from rleval.config import Config, OpeConfig
from rleval.datasets import Dataset, read_dataset
from rleval.datasets.one_agent import of_one_agent
from rleval.errors import RlevalError
from rleval.ope.backtest import played_value
from rleval.ope.estimation import studying, table_by_segment, table_of
from rleval.policies import Policy
from rleval.results import EstimateRow, Estimates, MetricRow, Metrics
from rleval.rollout import play
from rleval.runtime import files, notices, progress
from rleval.stages.storing import StageResult, as_of_agent, estimate_rows


@dataclass(frozen=True)
class Estimated(StageResult):
    rows: Estimates
    action_space: dict[str, Any] | None = None


@dataclass(frozen=True)
class Segmented(StageResult):
    rows: dict[str, Estimates]
    """By the name of the segment."""


@dataclass(frozen=True)
class Played(StageResult):
    """What the estimates are of, measured online."""

    row: MetricRow


def read_log(config: Config, path: Path) -> Dataset:
    """The checkpoints of a night share one reading, unless the files change."""
    ope = config.ope or OpeConfig()
    agent = ope.agent or (ope.dataset.agent if ope.dataset else None)
    return _read(path, config.storage.reader or "rleval", files.stamp(path), agent, ope.dataset is not None)


@functools.lru_cache(maxsize=1)
def _read(path: Path, reader: str, stamp: str, agent: str | None, is_own: bool) -> Dataset:
    log = read_dataset(path, format=reader)
    return of_one_agent(as_of_agent(log, agent) if is_own else log, agent)


def with_training_known(config: Config, policy: Policy, trained_on: Path | None) -> Policy:
    """So that an estimate from the episodes that it was trained on is warned of."""
    if trained_on is None:
        return policy
    reader = config.storage.reader or "rleval"
    return replace(policy, trained_on=_episodes_in(trained_on, reader, files.stamp(trained_on)))


@functools.lru_cache(maxsize=1)
def _episodes_in(path: Path, reader: str, stamp: str) -> frozenset[str]:
    episodes = read_dataset(path, format=reader).with_unfinished
    return frozenset(own.fingerprint for each in episodes for own in (each.agents or {"": each}).values())


def estimate(config: Config, policy: Policy, log: Dataset) -> Estimated:
    settings = config.estimation()
    with progress.stage(f"estimate {policy.name}"), studying(policy, log, settings) as study:
        rows = estimate_rows(table_of(study, settings.quantity(settings.of), settings), settings.of)
    return Estimated(rows, None if config.evaluate else spaces.to_json(study.log.action_space))


def estimate_metrics(config: Config, policy: Policy, log: Dataset) -> Estimated:
    """Each custom metric, by trajectory weights. One that the log cannot give costs a warning."""
    settings, rows = config.estimation().model_copy(update={"estimators": ["wis"]}), {}
    with progress.stage(f"metrics of {policy.name}"), studying(policy, log, settings) as study:
        for metric in settings.metrics:
            try:
                rows[metric.name] = estimate_rows(table_of(study, metric, settings), metric.name)["wis"]
            except RlevalError as error:
                notices.warn(f"{metric.name} is not estimated off-policy. {error}")
    return Estimated(rows)


def estimate_segments(config: Config, policy: Policy, log: Dataset) -> Segmented:
    settings = config.estimation()
    with progress.stage(f"segments of {policy.name}"):
        table = table_by_segment(policy, log, settings)
    parts = table.groupby(level="segment", sort=False)
    return Segmented(
        {str(name): estimate_rows(part.droplevel("segment"), settings.of) for name, part in parts}
    )


def runs_past(online: Metrics, estimate: EstimateRow) -> bool:
    return online["length"]["max"] > estimate["horizon"]


def already_played(online: Metrics, estimate: EstimateRow) -> MetricRow | None:
    """The evaluation's figure for what is estimated, if it is of the same mode and horizon."""
    row = online.get("discounted_return" if estimate["of"] == "reward" else estimate["of"])
    return row if row and row["mode"] == estimate["mode"] and not runs_past(online, estimate) else None


def play_for_backtest(config: Config, policy: Policy, horizon: int) -> Played:
    """Play in the mode of the estimates, and measure what they estimate."""
    settings = config.estimation()
    playing = config.evaluation().model_copy(
        update={"mode": settings.mode, "epsilon": 0.0, "keep": ["observations", "infos"]}
    )
    with progress.stage(f"backtest {policy.name}"):
        summary = played_value(play(policy, playing), settings, horizon)
    return Played(cast(MetricRow, summary._asdict() | {"mode": settings.mode}))
