"""What estimators find, and which of them to go by."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rleval.config.fields import Estimator
from rleval.ope.estimators import Method, of_kind
from rleval.ope.intervals import UNDEFINED, Uncertain
from rleval.spaces.trees import Array

_CLEARLY_NARROWER = 0.8


@dataclass(frozen=True)
class Fit:
    """A policy's value in a model of the log."""

    model: str
    value: float
    influence: Array
    """For each episode that the model saw, how far the value moves if a resample has it once more."""
    groups: Array
    """The episodes of one group share their influence."""
    episodes: int
    steps: int
    allowance: float
    """The half-width, at 95%, of the error that resampling does not show."""
    unsupported: float
    """How much of the target's play is in states, or with actions, that the log lacks."""
    misfit: float = math.nan
    """The share of variance that the model leaves unexplained on episodes that it was not fitted to."""
    distance: float | None = None
    """For a model on features: the chi-square divergence of the target from the behaviour, at one step."""
    shared: Array | None = None
    """See `Uncertain.shared`."""
    doubts: list[str] = field(default_factory=list)

    @property
    def is_played(self) -> bool:
        """Whether the value comes from rollouts, and so owes nothing to the Q-function that DR uses."""
        return self.model in ("dynamics", "ensemble")


@dataclass(frozen=True)
class CrossFit:
    """Values from a Q-function that was fitted without the episode that they are for."""

    first: Array
    """V(s_0), by episode."""
    residuals: Array
    """r + gamma V(s') - Q(s, a), by step."""


@dataclass(frozen=True)
class Finding:
    doubts: list[str]
    """The reasons not to trust it. It is trusted if there are none."""
    estimate: Uncertain = UNDEFINED
    difference: Uncertain = UNDEFINED
    """From the behaviour policy's mean."""
    fit: Fit | None = None
    leans_on_model: bool = False
    """True where the weights alone would not be trusted."""
    too_wide: str | None = None
    """The doubt, if any, that says no more than that the interval is wide."""

    @property
    def is_comparable(self) -> bool:
        """A difference is judged by its own interval, which may be narrow where that of each value is not."""
        return all(doubt == self.too_wide for doubt in self.doubts)


Findings = dict[Estimator, Finding]


def recommended(findings: Mapping[Estimator, Finding], confidence: float) -> Estimator | None:
    """Weights assume less than a model does, so the model is preferred only where it is clearly tighter."""
    trusted = {name: each for name, each in findings.items() if not each.doubts}
    methods = of_kind(Method, trusted)

    def rank(name: Estimator) -> tuple[bool, bool, int]:
        fit = trusted[name].fit
        return trusted[name].leans_on_model, bool(fit and fit.doubts), -methods[name].preference

    best = min(trusted, key=rank, default=None)
    if best is None or "fqe" not in trusted:
        return best
    model, weighted = (np.ptp(trusted[name].estimate.interval(confidence)) for name in ("fqe", best))
    return "fqe" if model < _CLEARLY_NARROWER * weighted else best
