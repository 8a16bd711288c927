"""Tests by betting (Shafer, 2021), of gains that have a mean of at most 0 and are never below -1.

Staking a share s of one's wealth on every step multiplies it by prod (1 + s gain). Whatever the gains depend
on, and however heavy their tail, that reaches 1 / alpha with a chance of at most alpha.
"""

import math

import numpy as np

from rleval.spaces.trees import Array

ALPHA = 1e-4
"""For each test. A log meets up to ten."""
SLACK = 1.03
"""Probabilities this far off, as from rounding, are as good as right."""
STAKES = np.array([0.9, 0.4, 0.12, 0.03, 0.006], np.float32)


def enough(bets: int = 1) -> float:
    """The log of the wealth that shows the mean to be above 0, where the best of so many bets is taken."""
    return math.log(bets * len(STAKES) / ALPHA)


def wins(gains: Array, bets: int = 1) -> bool:
    if (gains := np.minimum(gains, 1e6).astype(np.float32)).sum() <= 0:
        return False
    return bool(np.log1p(STAKES[:, None] * gains).sum(axis=1, dtype=float).max() > enough(bets))
