"""E-value tests (Shafer, 2021). The null hypothesis: `gains`, never below -1, have a mean of at most 0.

Under it, prod (1 + s gain) for a stake s is a supermartingale, and reaches 1 / alpha with a probability of at
most alpha. That holds however the gains depend on each other, and however heavy their tail is.
"""

import math

import numpy as np

from rleval.spaces.trees import Array

ALPHA = 1e-4
"""For each test. A log goes through up to ten."""
SLACK = 1.03
"""Probabilities this far off, as from rounding, are as good as right."""
STAKES = np.array([0.9, 0.4, 0.12, 0.03, 0.006], np.float32)


def log_threshold(tests: int = 1) -> float:
    """The log e-value that rejects, with Bonferroni's correction for the stakes and for so many `tests`."""
    return math.log(tests * len(STAKES) / ALPHA)


def rejects(gains: Array, tests: int = 1) -> bool:
    if (gains := np.minimum(gains, 1e6).astype(np.float32)).sum() <= 0:
        return False
    return bool(np.log1p(STAKES[:, None] * gains).sum(axis=1, dtype=float).max() > log_threshold(tests))
