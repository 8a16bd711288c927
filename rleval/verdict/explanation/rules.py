"""A rule about a start. Its text says exactly what it holds for."""

import math
from dataclasses import dataclass

import numpy as np

from rleval.spaces.trees import Array
from rleval.verdict.explanation.features import Feature, Starts


@dataclass(frozen=True)
class Condition:
    """A feature lies strictly between two bounds, or outside them. A start that lacks it does neither."""

    column: int
    low: float
    high: float
    is_outside: bool = False
    is_whole: bool = False
    """The feature has only whole numbers, and the bounds lie halfway between two."""

    def holds(self, values: Array) -> Array:
        each = values[:, self.column]
        if self.is_outside:
            return np.asarray((each < self.low) | (each > self.high))
        return np.asarray((each > self.low) & (each < self.high))

    def text(self, feature: Feature) -> str:
        name = feature.name
        if feature.category is not None:
            if self.high == math.inf:
                return f"{name} == {feature.category!r}"
            return (
                f"{name} != {feature.category!r}" if feature.other is None else f"{name} == {feature.other!r}"
            )
        below, above = ("<=", ">=") if self.is_whole else ("<", ">")
        inwards = (-0.5 if self.is_outside else 0.5) * self.is_whole
        low, high = (
            f"{each + 0.0!r}".removesuffix(".0") for each in (self.low + inwards, self.high - inwards)
        )
        if self.is_outside:
            return f"{name} {below} {low} or {name} {above} {high}"
        if low == high:
            return f"{name} == {low}"
        if self.low == -math.inf:
            return f"{name} {below} {high}"
        return f"{name} {above} {low}" if self.high == math.inf else f"{low} {below} {name} {below} {high}"


@dataclass(frozen=True)
class Rule:
    conditions: tuple[Condition, ...]
    """One or two, which must all hold. The first tells the most."""

    def holds(self, values: Array) -> Array:
        return np.asarray(np.logical_and.reduce([each.holds(values) for each in self.conditions]))

    def text(self, starts: Starts) -> str:
        texts = [(each.text(starts.features[each.column]), each.is_outside) for each in self.conditions]
        return " and ".join(f"({text})" if has_or and texts[1:] else text for text, has_or in texts)


def roundest_between(low: float, high: float) -> float:
    """The number with the fewest digits in the middle half of the gap."""
    middle, reach = low / 2 + high / 2, high / 4 - low / 4
    rounded = (0.0, *(float(f"{middle:.{digits}e}") for digits in range(17)))
    return next(each for each in rounded if abs(each - middle) <= reach)
