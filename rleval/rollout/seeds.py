"""Episode i as a function of (seed, i): its reset seed and its action noise."""

import numpy as np

from rleval.trees import Array

_RESET_SEEDS = 2**31
_STEPS_PER_DRAW = 64


def reset_seeds(seed: int, episodes: range) -> list[int]:
    """An odd stride visits each 31-bit number once, so no two episodes of a seed share a reset seed."""
    first, stride = np.random.SeedSequence(seed).generate_state(2).tolist()
    return [(first + (stride | 1) * episode) % _RESET_SEEDS for episode in episodes]


class Noise:
    """The uniform numbers of one episode: a row of `width` for each step, whatever the policy."""

    def __init__(self, seed: int, episode: int, width: int) -> None:
        self._generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(episode,)))
        self._rows = np.empty((0, width))
        self._used = 0

    def next(self) -> Array:
        if self._used == len(self._rows):
            self._rows, self._used = self._generator.random((_STEPS_PER_DRAW, self._rows.shape[1])), 0
        self._used += 1
        return np.asarray(self._rows[self._used - 1])
