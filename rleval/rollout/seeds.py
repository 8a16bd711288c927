"""Episode i as a function of (seed, i): its reset seed and its action noise."""

import math
from collections.abc import Iterator

import numpy as np

from rleval.spaces import Space
from rleval.spaces.trees import Array

NO_NOISE = np.empty((0, 0))
"""All that a greedy policy needs."""

NoiseKey = tuple[int, int]
"""The seed and the index that an episode's action noise comes from."""

_RESET_SEEDS = 2**31
_EPISODES_KNOWN = 2**20
_STEPS_PER_DRAW = 64


def reset_seeds(seed: int, episodes: range) -> list[int]:
    first, stride = _series(seed)
    return [(first + stride * episode) % _RESET_SEEDS for episode in episodes]


def _series(seed: int) -> tuple[int, int]:
    """An odd stride visits each 31-bit number once, so no two episodes of a seed share a reset seed."""
    first, stride = np.random.SeedSequence(seed).generate_state(2).tolist()
    return first, stride | 1


def noise_keys(seed: int, given: list[int]) -> list[NoiseKey]:
    """Reset seeds of `seed`'s own episodes get those episodes' noise. Others go by their place."""
    first, stride = _series(seed)
    back = pow(stride, -1, _RESET_SEEDS)
    numbers = [(each - first) * back % _RESET_SEEDS for each in given]
    if max(numbers) >= _EPISODES_KNOWN or max(given) >= _RESET_SEEDS:
        return [(seed, place) for place in range(len(given))]
    keys: dict[NoiseKey, None] = {}
    for place, number in enumerate(numbers):  # A seed that is given again gets new noise.
        keys[seed, _EPISODES_KNOWN + place if (seed, number) in keys else number] = None
    return list(keys)


def own_noise(reset_seed: int) -> NoiseKey:
    """For a named scenario that states none. It depends neither on the others nor on the run's seed."""
    return reset_seed, _RESET_SEEDS


def noise_generator(seed: int, episode: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(episode,)))


def agent_noise(key: NoiseKey, place: int, width: int) -> Iterator[Array]:
    """A row for each move of the agent at this place among the env's, whoever plays it and the others."""
    generator = np.random.default_rng(np.random.SeedSequence(key[0], spawn_key=(key[1], place)))
    while True:
        yield from generator.random((_STEPS_PER_DRAW, width))


def noise_width(action_space: Space) -> int:
    """A uniform number for each part of an action, and one that decides whether to explore."""
    return math.prod(action_space.shape or ()) + 1


class Noise:
    """The uniform numbers of episodes that run side by side, each in a slot.

    An episode gets a row from its own generator at each step, whatever the policy or its neighbours do.
    """

    def __init__(self, slots: int, width: int) -> None:
        self._used = 0
        self._generators: dict[int, np.random.Generator] = {}
        self._table = np.empty((slots, _STEPS_PER_DRAW, width))

    def start(self, slot: int, key: NoiseKey) -> None:
        self._generators[slot] = noise_generator(*key)
        self._generators[slot].random(out=self._table[slot, self._used :])

    def next(self, slots: Array) -> Array:
        """A row for each of the slots, which must be all that are still playing."""
        if self._used == _STEPS_PER_DRAW:
            self._used = 0
            for slot in slots.tolist():
                self._generators[slot].random(out=self._table[slot])
        self._used += 1
        return np.asarray(self._table[slots, self._used - 1])
