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
    """The first trusted one, unless a later one is clearly tighter. The model assumes most, so it is last."""
    trusted = [name for name in _ORDER if name in findings and not findings[name].doubts]
    trusted = [name for name in trusted if not findings[name].leans_on_model] or trusted
    widths = {name: np.ptp(findings[name].estimate.interval(confidence)) for name in trusted}
    best = next(iter(trusted), None)
    for name in trusted:
        # A plain mean of weights looks tightest just when it has missed the large ones.
        if best and name not in ("dr", "pdis", "is") and widths[name] < _CLEARLY_NARROWER * widths[best]:
            best = name
    return best
