"""What a model of a bandit misses because the target knows better than it does which actions pay.

The model's held-out errors are weighted towards the target's actions. The weights are a least-squares fit of
the importance ratios (Chernozhukov, Newey and Singh, 2022), which needs no logged probabilities.
"""

import math
from dataclasses import replace

import numpy as np

from rleval.ope.findings import Fit
from rleval.spaces.trees import Array

_POWERS = (0.0, 0.5, 1.0)
_MISSED = 0.5
"""The weights may miss this much again of what they find."""
_UNLEARNT = 0.25
"""The logger's choices may follow what the model has not learnt. This is its size, against what it has."""


def corrected(fit: Fit, chances: Array, taken: Array, rewards: Array, errors: Array) -> Fit:
    """`chances` are the target's, and `taken` marks the logged action. Both are by step and action."""
    logged = np.column_stack([(taken * chances**power).sum(axis=1, dtype=float) for power in _POWERS])
    wanted = [(chances ** (1 + power)).sum(axis=1, dtype=float).mean() for power in _POWERS]
    weights = logged @ np.linalg.lstsq(logged.T @ logged / len(logged), wanted, rcond=1e-6)[0]
    shift, error = float((weights * errors).mean()), (weights * errors).std() / math.sqrt(len(errors))
    unlearnt = _UNLEARNT * min((rewards - errors).std(), errors.std()) * math.sqrt(min(fit.distance or 0, 1))
    allowance = math.hypot(fit.allowance, _MISSED * shift, 2 * error, unlearnt)
    return replace(fit, value=fit.value + shift, allowance=allowance)
