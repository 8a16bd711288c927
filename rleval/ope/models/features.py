"""Observations as numbers that a linear model can use."""

import math
from typing import Protocol

import numpy as np

from rleval import spaces
from rleval.ope.logs.log import Log
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree

_SAMPLE = 2000
_SMALLEST_IMAGE = 8
_MAX_DIRECTIONS = 64
_MAX_LINEAR = 32


class UnsuitableModelError(Exception):
    """No model of this kind can be fitted to the log. The message says why."""


class Features(Protocol):
    """A feature map. Both methods take indices of the log's states."""

    name: str

    def __call__(self, states: Array) -> Array:
        """The first column is 1, and the most useful ones come next."""

    def position(self, states: Array) -> Array:
        """Coordinates in which states that are alike lie close together, with a total variance of 1."""


def finite(observations: Array) -> Array:
    if not np.isfinite(observations).all():
        raise UnsuitableModelError("The log's observations hold NaN or infinity.")
    return observations


def is_image(batch: Array) -> bool:
    return sum(side >= _SMALLEST_IMAGE for side in batch.shape[1:]) >= 2


def has_images(log: Log) -> bool:
    return any(map(is_image, trees.leaves(log.states[np.arange(1)])))


def numbers(space: Space | None, batch: Tree) -> Array:
    return finite(trees.flatten(batch).astype(np.float32) if space is None else spaces.features(space, batch))


def count_of_numbers(log: Log) -> int:
    return numbers(log.observation_space, log.states[np.arange(1)]).size


def subsample(rows: Array, most: int) -> Array:
    """At most this many rows, drawn at random so that no period in the data lines up with them."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


class Standardizer:
    """Centres columns and brings them to one scale. A rare indicator is not blown up."""

    def __init__(self, sample: Array) -> None:
        self.centre, spread = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
        self.spread = np.where(np.isin(sample, (0, 1)).all(axis=0), 0.5, np.where(spread > 0, spread, 1))

    def __call__(self, rows: Array) -> Array:
        return np.asarray((rows - self.centre) / self.spread, np.float32)


class Fourier:
    """1, the inputs, and cosines of random directions at many wavelengths (Rahimi and Recht, 2007)."""

    def __init__(
        self, inputs: int, width: int, scales: tuple[float, float], generator: np.random.Generator
    ) -> None:
        self._linear = min(inputs, _MAX_LINEAR)
        scale = np.exp(generator.uniform(math.log(scales[0]), math.log(scales[1]), width))
        self._directions = (generator.normal(size=(inputs, width)) * scale).astype(np.float32)
        self._phases = generator.uniform(0, 2 * np.pi, width).astype(np.float32)

    def __call__(self, position: Array) -> Array:
        found = position @ self._directions
        found += self._phases
        np.cos(found, out=found)
        found[:, 0], found[:, 1 : 1 + self._linear] = 1, position[:, : self._linear]
        return np.asarray(found)


class FourierFeatures:
    name = "linear"

    def __init__(self, log: Log, seed: int) -> None:
        self._log = log
        sample = numbers(
            log.observation_space,
            log.states[subsample(log.at, min(_SAMPLE, 2**23 // log.states.row_bytes + 16))],
        )
        self._standard = Standardizer(sample)
        _, sizes, directions = np.linalg.svd(self._standard(sample), full_matrices=False)
        total = np.sqrt((sizes[:_MAX_DIRECTIONS] ** 2).sum() / len(sample))
        self._projection = directions[:_MAX_DIRECTIONS].T / (total or np.float32(1))
        self._fourier = Fourier(self._projection.shape[1], 200, (0.5, 4), np.random.default_rng(seed))

    def position(self, states: Array) -> Array:
        return np.asarray(
            self._standard(numbers(self._log.observation_space, self._log.states[states])) @ self._projection
        )

    def __call__(self, states: Array) -> Array:
        return self._fourier(self.position(states))
