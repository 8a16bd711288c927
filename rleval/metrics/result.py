"""The metrics of a set of episodes, one by one and pooled."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rleval.config.base import checked_options
from rleval.config.fields import Mode
from rleval.config.metrics import BUILT_IN_COLUMNS, BUILT_IN_METRICS, SUCCESS, Measuring, MetricConfig
from rleval.config.playing import stated_mode
from rleval.config.statistics import Statistic
from rleval.datasets import Dataset
from rleval.datasets.copies import content_of
from rleval.datasets.paging.bundles import by_run
from rleval.datasets.reading import DatasetSource, as_dataset
from rleval.errors import RlevalError, nearest
from rleval.metrics.columns import COLUMNS, columns_of, joined
from rleval.metrics.summary import Summary, further, summarise
from rleval.metrics.units import GAME_COLUMNS, units_of
from rleval.results import SweepResult
from rleval.runtime import notices
from rleval.spaces.trees import Array

Metrics = Sequence[Mapping[str, Any] | MetricConfig]

_KEYS_SHOWN = 50


@dataclass(eq=False, repr=False)
class EvaluationResult:
    """What `evaluate` and `measure` return: the metrics of each episode, and their means with intervals.

    Example:
        >>> import pandas as pd, rleval
        >>> result = rleval.measure(pd.DataFrame({"episode": [0, 1, 2], "action": 0, "reward": [1, 2, 6]}))
        >>> result.episodes["return"].tolist()
        [1.0, 2.0, 6.0]
        >>> result.summary.loc["return", ["mean", "low", "high", "n"]].round(1).tolist()
        [3.0, -3.6, 9.6, 3.0]
    """

    episodes: pd.DataFrame
    """A row per episode: the columns of `Dataset.episodes`, `discounted_return`, and one for each other
    metric. Its `attrs` say how the episodes were played and measured."""
    summary: pd.DataFrame
    """A row per metric: `mean`, its interval from `low` to `high` (Student's, or Wilson's for a share),
    `std`, `min`, `max`, the `n` independent episodes with a value, and those `missing` one. Each of
    `statistics` adds three columns, such as `median`, `median_low` and `median_high`."""
    dataset: Dataset
    """The episodes themselves."""
    custom: dict[str, float] = field(default_factory=dict)
    """What the custom evaluation function and the hooks' `on_result` returned."""
    variants: dict[str, "EvaluationResult"] = field(default_factory=dict)
    """The result in each variant of the env, by name."""
    extra: list["EvaluationResult"] = field(default_factory=list)
    """The evaluations that the custom evaluation function asked for."""
    measuring: Measuring | None = None
    """The discount and the definitions that the metrics were computed with."""
    sweeps: dict[str, SweepResult] = field(default_factory=dict)
    """Each sweep, by what it is over. Its `candidate` has the policy's `points`, and where it `breaks`."""

    @property
    def mode(self) -> Mode | None:
        """How the episodes were played: `greedy` or `sample`. None for a log that another tool wrote."""
        return self.dataset.origin.behaviour.mode if self.dataset.origin.behaviour else None

    def __repr__(self) -> str:
        played = self.dataset.origin.behaviour
        mode = stated_mode(played.mode, played.epsilon) if played else "unknown"
        return f"{len(self.dataset)} episodes, mode {mode}\n{self.summary}"


@checked_options
def measure(
    dataset: Dataset | DatasetSource,
    *,
    metrics: Metrics = (),
    statistics: Sequence[Any] = (),
    gamma: float = 0.99,
    confidence: float = 0.95,
) -> EvaluationResult:
    """Compute metrics on stored episodes, exactly as an evaluation does on new ones.

    Args:
        dataset: A `Dataset`, or what `read_dataset` takes. Unfinished episodes are left out.
        metrics: Metrics beside the return and the length, as in a config: each has a `name`, and either `of`
            (`reward` or `info.<key>`) with `reduce`, or a `function` of an `Episode`.
        statistics: What the summary gives beside each mean: any of `"median"`, `"iqm"`,
            `{"quantile": 0.05}` and `{"cvar": 0.05}`.
        gamma: The discount of `discounted_return`.
        confidence: The level of the intervals.

    Returns:
        An `EvaluationResult`, with a row per episode in `episodes` and a row per metric in `summary`.

    Example:
        >>> import pandas as pd, rleval
        >>> log = pd.DataFrame({"episode": [0, 0, 1], "action": 0, "reward": 1, "info.speed": [2, 4, 8]})
        >>> top = {"name": "top_speed", "of": "info.speed", "reduce": "max"}
        >>> rleval.measure(log, metrics=[top]).summary.loc[["return", "top_speed"], "mean"].tolist()
        [1.5, 6.0]
    """
    settings = Measuring.of_options(
        metrics=metrics, statistics=statistics, gamma=gamma, confidence=confidence
    )
    return measured(as_dataset(dataset), settings)


def measured(dataset: Dataset, settings: Measuring, *, as_played: bool = False) -> EvaluationResult:
    """`as_played` says that it was played for these settings, so that the workers' values serve."""
    if dataset.fragment_doubt:
        notices.warn(dataset.fragment_doubt)
    find = partial(columns_of, settings.gamma, settings.metrics)
    parts = by_run(dataset.complete, COLUMNS, find) if as_played else [find(dataset.complete, 0)]
    columns, reported, successes = joined(parts)
    for metric in settings.metrics:
        if len(dataset) and metric.of not in (None, "reward"):
            _warn_of_absent_infos(metric, dataset, columns[metric.name])
    for name, values in reported.items():
        if name in columns or name in BUILT_IN_COLUMNS:
            raise RlevalError(f"A hook reports {name!r}, which is already the name of a metric.")
        columns[name] = values
    if SUCCESS not in columns and successes and not np.isnan(successes).all():
        _warn_of_absent_failures(successes)
        columns[SUCCESS] = successes
    table = dataset.episodes
    by_agent = [name for agent in dataset.agents if (name := f"return/{agent}") in table]
    for name in (name for name in (*by_agent, *GAME_COLUMNS) if name in table and name in columns):
        raise RlevalError(f"{name!r} is built in where there are several agents. Rename that metric.")
    table = table.assign(**{name: np.array(values, float) for name, values in columns.items()})
    built_in = [name for name in BUILT_IN_METRICS if name in table] + by_agent
    names = [*built_in, *(name for name in columns if name not in built_in)]
    units = units_of(table)
    independent = _independent(dataset, table[names], units)
    definitions = {each.name: each.model_dump(mode="json") for each in settings.metrics}
    table.attrs |= {"gamma": settings.gamma, "metrics": definitions, "independent": independent}
    rows = [
        summarise(
            table[name].to_numpy(float),
            settings.confidence,
            may_be_share=name != "length",
            independent=independent,
            units=units,
        )
        for name in names
    ]
    for name in names:
        if infinite := int(np.isinf(table[name]).sum()):
            notices.warn(f"The metric {name!r} is infinite in {infinite} episodes, so it has no finite mean.")
    summary = pd.DataFrame(rows, index=pd.Index(names, name="metric"), columns=list(Summary._fields))
    if statistics := list(map(Statistic.of, settings.statistics)):
        more = [
            further(table[name].to_numpy(float), statistics, settings.confidence, independent, units)
            for name in names
        ]
        summary = summary.join(pd.DataFrame(more, index=summary.index))
    if table.attrs.get("has_scenarios"):  # They were selected, and are a sample of nothing.
        summary[[name for name in summary.columns if name.endswith(("low", "high"))]] = math.nan
    return EvaluationResult(table, summary, dataset, measuring=settings)


def column_for(metric: str, there: Container[str]) -> str:
    """Where no wrapper changed a reward, the wrapped return is the return."""
    return "return" if metric == "wrapped_return" and metric not in there else metric


def _warn_of_absent_failures(values: list[float]) -> None:
    known = [each for each in values if not math.isnan(each)]
    if all(known) and len(known) < len(values):
        notices.warn(
            "`success` is 1 only because the episodes that lack `is_success` are left out. If those failed, "
            "add the metric {name: success, of: info.is_success, reduce: last, default: 0}."
        )


def _independent(dataset: Dataset, metrics: pd.DataFrame, units: Array | None) -> int | None:
    """How many episodes count, where some are copies. Those with their own action noise are none."""
    if dataset.origin.luck == "seeded" or len(dataset) < 2:
        return None
    contents = metrics.assign(seed=list(map(content_of, dataset)))
    if units is None:
        distinct = len(contents.drop_duplicates())
    else:
        distinct = pd.util.hash_pandas_object(contents, index=False).groupby(units).agg(tuple).nunique()
    if dataset.origin.luck == "repeated":
        acted = (own for each in dataset for own in (each.agents or {"": each}).values())
        is_drawn = any(each.action_logp is not None and each.action_logp.any() for each in acted)
        return None if is_drawn and distinct > 1 else distinct
    if distinct > 1:
        return None
    notices.warn(
        "All the episodes are the same, so they count as one: the seed made no difference to this env under "
        "this policy. If it has no luck, one episode is exact. If its luck is rare, play more. Otherwise "
        "pass the `seed` of `reset` on, and draw from self.np_random."
    )
    return 1


def _warn_of_absent_infos(metric: MetricConfig, dataset: Dataset, values: list[float]) -> None:
    key = str(metric.of).removeprefix("info.")
    if not dataset.origin.final_infos:
        notices.warn(
            f"This log lacks the info of each episode's last step, so the metric {metric.name!r} "
            + ("has no value." if metric.reduce == "last" else "leaves that step out.")
        )
    if metric.default is None and not np.isnan(values).all():
        return
    wanted = {key, *(f"{name}.{key}" for name in dataset.agents)}
    is_in_first = not np.isnan(values).all() and wanted & set(dataset[:1].info_keys)  # It spares a pass.
    if not is_in_first and not wanted & set(keys := dataset.info_keys):
        notices.warn(f"The metric {metric.name!r}: {absent_key(key, keys)}")
    elif np.isnan(values).all() and dataset.origin.final_infos:
        notices.warn(
            f"The metric {metric.name!r} has no value in any episode: {key!r} is NaN or not in the last info."
        )


def absent_key(key: str, keys: list[str]) -> str:
    there = ", ".join(keys[:_KEYS_SHOWN]) + (", ..." if keys[_KEYS_SHOWN:] else "")
    return f"no step has the info key {key!r}.{nearest(key, keys)} The keys are: {there or 'none'}."
