"""The value of a metric for one episode. NaN stands for an episode that has none."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, assert_never

import numpy as np

from rleval.config.metrics import MetricConfig
from rleval.datasets import infos
from rleval.datasets.episode import Episode
from rleval.errors import RlevalError, brief
from rleval.spaces.trees import Array
from rleval.usercode import references

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_ROUNDING = 2.0**-23
"""A float32 reward of 0.7 is a little less than 0.7, yet it reaches that threshold."""


def as_number(value: Any, what: str) -> float:
    if type(value) in _NUMBERS:
        return float(value)
    if value is None or value is infos.ABSENT:
        return math.nan
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if not isinstance(value, Real):
        raise RlevalError(f"{what} is {brief(value)}, not a number")
    return float(value)


def as_numbers(returned: Any, who: str) -> dict[str, float]:
    """What a user's function returned for the record. Nested mappings get dotted names."""
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        raise RlevalError(f"{who} returned {brief(returned)}, not a mapping of names to numbers.")
    return {key: as_number(infos.lookup(returned, key), f"{who}: {key!r}") for key in infos.keys(returned)}


def per_step(episode: Episode, of: str) -> Array:
    """The reward, or an info key, at each step."""
    if of == "reward":
        return episode.rewards
    key = of.removeprefix("info.")
    found = (info[key] if key in info else infos.lookup(info, key) for info in episode.infos)
    return np.array([as_number(value, of) for value in found])


def value_of(metric: MetricConfig, episode: Episode) -> float:
    if metric.of is None:
        value = as_number(references.resolve(metric.function)(episode), "its result")
    else:
        parts = [(each, of, per_step(each, of)) for each, of in _sources(episode, metric.of)]
        if metric.reduce == "last":
            value = _reduced(np.array([steps[-1] for *_, steps in parts]), "mean")
        elif any(_holds_nan(*each) for each in parts):
            return math.nan
        else:
            value = _reduced(np.concatenate([steps for *_, steps in parts]), metric.reduce or "sum")
    if math.isnan(value) and metric.default is not None:
        value = metric.default
    if math.isnan(value) or (metric.at_least is None and metric.at_most is None):
        return value
    low = -math.inf if metric.at_least is None else metric.at_least - _ROUNDING * abs(metric.at_least)
    high = math.inf if metric.at_most is None else metric.at_most + _ROUNDING * abs(metric.at_most)
    return float(low <= value <= high)


def _sources(episode: Episode, of: str) -> list[tuple[Episode, str]]:
    """With several agents, an info key that names none of them is read for each of the policy's."""
    if of == "reward" or not (agents := episode.agents):
        return [(episode, of)]
    key = of.removeprefix("info.")
    if named := [name for name in episode.returns or () if key.startswith(f"{name}.")]:
        names, key = [name := max(named, key=len)], key.removeprefix(f"{name}.")
    elif any(infos.lookup(info, key) is not infos.ABSENT for info in episode.infos):
        return [(episode, of)]
    else:
        names = list(episode.seat)
    return [
        (agents[name], f"info.{key}") if name in agents else (episode, f"info.{name}.{key}") for name in names
    ]


def _holds_nan(episode: Episode, of: str, steps: Array) -> bool:
    """Unlike an absent key, a NaN is a value that went wrong, so it is not passed over."""
    if of == "reward":
        return bool(np.isnan(steps).any())
    key = of.removeprefix("info.")
    found = (infos.lookup(episode.infos[step], key) for step in np.flatnonzero(np.isnan(steps)))
    return any(value is not None and value is not infos.ABSENT for value in found)


def _reduced(steps: Array, reduce: Literal["sum", "mean", "min", "max"]) -> float:
    known = steps[~np.isnan(steps)]
    if not known.size:
        return math.nan
    match reduce:
        case "sum":
            return _total(known)
        case "mean":
            return _total(known) / known.size
        case "min":
            return float(known.min())
        case "max":
            return float(known.max())
        case _:
            assert_never(reduce)


def _total(values: Array) -> float:
    """Summed exactly, so that ten rewards of 0.1 reach a threshold of 1."""
    return math.fsum(values.tolist()) if np.isfinite(values).all() else float(sum(values.tolist()))
