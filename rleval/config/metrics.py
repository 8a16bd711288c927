"""The settings that turn episodes into numbers."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Strict

from rleval.config.base import Problem, Settings, listed
from rleval.config.fields import Code, Name, Number, ProperShare, Reduction, Share
from rleval.config.statistics import StatisticSetting
from rleval.errors import nearest

BUILT_IN_METRICS = ("return", "discounted_return", "wrapped_return", "length")
BUILT_IN_COLUMNS = (*BUILT_IN_METRICS, "terminated", "truncated", "seed")
SUCCESS = "success"
"""Reported unasked where final infos hold `is_success`, unless the user has a metric of this name."""


def is_per_step(of: str) -> bool:
    return re.fullmatch(r"reward|info\..+", of) is not None


def not_a_quantity(of: str, metrics: Sequence[str] = ()) -> str:
    hint = nearest(of, ["reward", *metrics, f"info.{of.partition('.')[2] or of}"], 0.3)
    return f"{of!r} is not allowed.{hint} ({', '.join(['reward', 'info.<key>', *metrics])})"


def _quantity(of: str) -> str:
    if not is_per_step(of):
        raise ValueError(not_a_quantity(of))
    return of


Quantity = Annotated[str, Strict(), AfterValidator(_quantity)]


class MetricConfig(Settings):
    """A number for each episode: from the reward, from an info key, or from a function.

    Example:
        >>> from rleval.config import MetricConfig
        >>> collided = MetricConfig(name="collided", of="info.collision", reduce="max")
        >>> steps_right = MetricConfig(name="steps_right", function=lambda episode: episode.actions.sum())
    """

    name: Name
    """The metric's name in the results."""
    of: Quantity | None = None
    """`reward`, or `info.<key>` with dots for nested keys."""
    reduce: Reduction | None = None
    """How the steps' values become one; `sum` by default. `last` is the value at the final step."""
    function: Code | None = None
    """`module:function` from an Episode to a number or None, in place of `of`."""
    at_least: Number | None = None
    """Give 1 where the value reaches this, and otherwise 0, so that the mean is a share."""
    at_most: Number | None = None
    """Give 1 where the value does not exceed this, and otherwise 0."""
    default: Number | None = None
    """The value for an episode that has none. Without it such an episode counts as missing."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if (data.get("of") is None) == (data.get("function") is None):
            yield (), "a metric needs either `of` or `function`, and not both."
        elif data.get("function") is not None and data.get("reduce") is not None:
            yield ("reduce",), "a function gives one number, so there is nothing to reduce."
        if data.get("name") in BUILT_IN_COLUMNS:
            yield ("name",), f"{data['name']!r} is built in. Choose another name."
        low, high = data.get("at_least"), data.get("at_most")
        if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
            yield ("at_most",), f"{high} is below at_least, {low}, so no episode could count."


def _beyond_the_mean(statistics: list[Any]) -> list[Any]:
    return list({str(each): each for each in statistics if each != "mean"}.values())


class Measuring(Settings):
    """How episodes become numbers."""

    gamma: Share = 0.99
    """The discount of `discounted_return`, of the estimates and of training."""
    confidence: ProperShare = 0.95
    """The level of every confidence interval."""
    metrics: list[MetricConfig] = []
    """Custom metrics, reported beside the return and the length."""
    statistics: Annotated[list[StatisticSetting], AfterValidator(_beyond_the_mean)] = []
    """What a summary gives beside each metric's mean, such as `median`. Those of the gate are added."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        yield from super().conflicts(data)
        names = [metric.get("name") for metric in listed(data.get("metrics"))]
        for index, name in enumerate(names):
            if name is not None and name in names[:index]:
                yield ("metrics", index, "name"), f"{name!r} is the name of an earlier metric."
