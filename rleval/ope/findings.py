"""What estimators find, and which of them to go by."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rleval.config.fields import Estimator
from rleval.ope.bootstrap import UNDEFINED, Uncertain
from rleval.ope.fqe.fit import Fit

_ORDER: tuple[Estimator, ...] = ("wdr", "wpdis", "wis", "dr", "pdis", "is", "fqe")
_CLEARLY_NARROWER = 0.8


@dataclass(frozen=True)
class Finding:
    doubts: list[str]
    estimate: Uncertain = UNDEFINED
    difference: Uncertain = UNDEFINED
    """From the behaviour policy's mean."""
    fit: Fit | None = None
    leans_on_model: bool = False
    """True where the weights alone would not be trusted."""


Findings = dict[Estimator, Finding]


def recommended(findings: Mapping[Estimator, Finding], confidence: float) -> Estimator | None:
    """Weights assume less than a model does, so the model is preferred only where it is clearly tighter."""
    trusted = {name: each for name, each in findings.items() if not each.doubts}

    def rank(name: Estimator) -> tuple[bool, bool, int]:
        fit = trusted[name].fit
        return trusted[name].leans_on_model, bool(fit and fit.doubts), _ORDER.index(name)

    best = min(trusted, key=rank, default=None)
    if best is None or "fqe" not in trusted:
        return best
    model, weighted = (np.ptp(trusted[name].estimate.interval(confidence)) for name in ("fqe", best))
    return "fqe" if model < _CLEARLY_NARROWER * weighted else best
