"""The value of every metric for each of some episodes. Whoever holds the episodes works them out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rleval.config.metrics import SUCCESS, MetricConfig
from rleval.datasets import Episode
from rleval.errors import RlevalError, explain
from rleval.metrics.values import as_number, value_of
from rleval.usercode.own_code import raised_at

COLUMNS = "metrics"

_SUCCESS_OF_TEAM = MetricConfig(name=SUCCESS, of="info.is_success", reduce="last")


class Columns(NamedTuple):
    defined: dict[str, list[float]]
    """The discounted return, and the metrics of the settings."""
    reported: dict[str, list[float]]
    """By the hooks."""
    successes: list[float] | None
    """What Stable-Baselines3 reports as the success rate. None if an `is_success` is no number."""


def columns_of(
    gamma: float, metrics: Sequence[MetricConfig], episodes: Sequence[Episode], first: int
) -> Columns:
    defined = {"discounted_return": [episode.discounted_return(gamma) for episode in episodes]}
    defined |= {metric.name: _values(metric, episodes, first) for metric in metrics}
    names = dict.fromkeys(name for episode in episodes for name in episode.metrics)
    reported = {name: [episode.metrics.get(name, math.nan) for episode in episodes] for name in names}
    try:
        successes = None if SUCCESS in defined else list(map(_success, episodes))
    except RlevalError:  # Nobody asked for it, so that is no error.
        successes = None
    return Columns(defined, reported, successes)


def joined(parts: Sequence[Columns]) -> Columns:
    whole = Columns(
        {name: [] for name in parts[0].defined}, {name: [] for part in parts for name in part.reported}, []
    )
    for part in parts:
        for name, values in whole.defined.items():
            values.extend(part.defined[name])
        for name, values in whole.reported.items():
            values.extend(part.reported.get(name) or [math.nan] * len(part.defined["discounted_return"]))
    if any(part.successes is None for part in parts):
        return whole._replace(successes=None)
    return whole._replace(successes=[value for part in parts for value in part.successes or ()])


def _values(metric: MetricConfig, episodes: Sequence[Episode], first: int) -> list[float]:
    values = []
    for index, episode in enumerate(episodes, start=first):
        try:
            values.append(value_of(metric, episode))
        except Exception as error:
            place = f"episode {index} (seed {episode.seed})"
            raise RlevalError(
                f"The metric {metric.name!r} fails on {place}: {explain(error)}{raised_at(error)}"
            ) from error
    return values


def _success(episode: Episode) -> float:
    if not episode.has("infos"):
        return math.nan
    if agents := episode.agents:
        is_told = any("is_success" in own.infos[-1] for own in agents.values())
        return value_of(_SUCCESS_OF_TEAM, episode) if is_told else math.nan
    return as_number(episode.infos[-1].get("is_success"), "is_success")
