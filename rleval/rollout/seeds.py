"""Episode i as a function of (seed, i): its reset seed and its action noise."""

import math

import numpy as np

from rleval.spaces import Space
from rleval.trees import Array

NO_NOISE = np.empty((0, 0))
"""All that a greedy policy needs."""

_RESET_SEEDS = 2**31
_STEPS_PER_DRAW = 64


def reset_seeds(seed: int, episodes: range) -> list[int]:
    """An odd stride visits each 31-bit number once, so no two episodes of a seed share a reset seed."""
    first, stride = np.random.SeedSequence(seed).generate_state(2).tolist()
    return [(first + (stride | 1) * episode) % _RESET_SEEDS for episode in episodes]


def noise_generator(seed: int, episode: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(episode,)))


def noise_width(action_space: Space) -> int:
    """A uniform number for each part of an action, and one that decides whether to explore."""
    return math.prod(action_space.shape or ()) + 1


class Noise:
    """The uniform numbers of episodes that run side by side, each in a lane.

    An episode gets a row from its own generator at each step, whatever the policy or its neighbours do.
    """

    def __init__(self, seed: int, lanes: int, width: int) -> None:
        self._seed, self._used = seed, 0
        self._generators: dict[int, np.random.Generator] = {}
        self._table = np.empty((lanes, _STEPS_PER_DRAW, width))

    def start(self, lane: int, episode: int) -> None:
        self._generators[lane] = noise_generator(self._seed, episode)
        self._generators[lane].random(out=self._table[lane, self._used :])

    def next(self, lanes: Array) -> Array:
        """A row for each of the lanes, which must be all that are still playing."""
        if self._used == _STEPS_PER_DRAW:
            self._used = 0
            for lane in lanes.tolist():
                self._generators[lane].random(out=self._table[lane])
        self._used += 1
        return np.asarray(self._table[lanes, self._used - 1])
