"""What a resample draws: single episodes or, from a large log, bundles of them.

Episodes are in a random order, so bundles of neighbours are independent too. Every estimator is a function
of sums over episodes, which bundling leaves as they are. It only makes a resample cheap.
"""

import numpy as np

from rleval.spaces.trees import Array

MOST_BUNDLES = 1000
"""With this many, the width of an interval varies by about 2% from one way of bundling to another."""


def count(episodes: int) -> int:
    return min(episodes, MOST_BUNDLES)


def of(episodes: int) -> Array:
    """Each episode's bundle. Their sizes differ by one at most."""
    return np.arange(episodes) * count(episodes) // episodes


def sums(by_episode: Array) -> Array:
    return np.bincount(of(len(by_episode)), by_episode)
