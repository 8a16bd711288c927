"""What an estimator is given, and the three kinds of estimator. `rleval.catalog` lists them by name.

An estimator is only its formula. Its kind decides how it gets its interval, and when it is trusted.
"""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import TypeVar

import numpy as np

from rleval.catalog import ESTIMATORS
from rleval.datasets.steps import Steps
from rleval.ope.intervals import Estimate
from rleval.spaces.trees import Array


@dataclass(frozen=True)
class WeightedSteps:
    """A row per step. w_it is the product of episode i's ratios up to step t, and w_i is its last one."""

    rows: Steps
    log_weights: Array
    """log w_it"""
    rewards: Array
    gamma: float

    @classmethod
    def of_ratios(cls, rows: Steps, log_ratios: Array, rewards: Array, gamma: float) -> "WeightedSteps":
        sums, is_long = np.array(log_ratios, float), rows.lengths > 1
        for start, length in zip(rows.starts[is_long].tolist(), rows.lengths[is_long].tolist(), strict=True):
            np.add.accumulate(part := sums[start : start + length], out=part)
        return cls(rows, sums, rewards, gamma)

    def with_rewards(self, rewards: Array, gamma: float) -> "WeightedSteps":
        return replace(self, rewards=rewards, gamma=gamma)

    @property
    def overlaps(self) -> bool:
        return bool(np.isfinite(self.final_log_weights).any())

    @cached_property
    def final_log_weights(self) -> Array:
        """log w_i"""
        return self.rows.at_ends(self.log_weights)

    @cached_property
    def discounted(self) -> Array:
        return self.rows.discounted(self.rewards, self.gamma)

    @cached_property
    def returns(self) -> Array:
        """G_i = sum_t gamma^t r_it"""
        return self.rows.totals(self.discounted)

    @property
    def relative_weights(self) -> Array:
        """w_i / max_j w_j"""
        found: Array = self.final_log_weights - self.final_log_weights.max()
        return np.exp(found, out=found)

    @property
    def effective_sample_size(self) -> float:
        """(sum_i w_i)^2 / sum_i w_i^2"""
        weights = self.relative_weights
        return float(weights.sum() ** 2 / (weights**2).sum())


@dataclass(frozen=True, kw_only=True)
class Method:
    preference: int = 0
    """Of the trusted estimators, the one with the highest is recommended."""


@dataclass(frozen=True)
class ImportanceSampling(Method):
    """Uses the importance weights alone, and is trusted where they are."""

    formula: Callable[[WeightedSteps], Estimate]
    _: KW_ONLY
    is_self_normalized: bool = False
    """Whether it divides by the sum of the weights. If not, trust also needs their mean to be near 1."""


@dataclass(frozen=True)
class DoublyRobust(Method):
    """Uses the weights and a Q-function, and is trusted where either is."""

    formula: Callable[[WeightedSteps, Array], Estimate]
    """Gets steps whose rewards are r + gamma V(s') - Q(s, a), and V of each episode's first state."""


FQE = Method(preference=1)
"""Uses a model alone. `rleval.ope.models` chooses and fits it."""

Kind = TypeVar("Kind", bound=Method)


def of_kind(kind: type[Kind], names: Iterable[str]) -> dict[str, Kind]:
    methods = {name: resolve_name(ESTIMATORS[name]) for name in names}
    return {name: method for name, method in methods.items() if isinstance(method, kind)}
