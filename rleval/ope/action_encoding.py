"""Encodings of actions as vectors ("codes"). Q is linear in them, so V needs only a policy's mean code."""

from itertools import combinations
from typing import Protocol

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scipy import special

from rleval import spaces
from rleval.ope.logs.log import Log
from rleval.policies.distributions import Categorical, Certain, Distribution, Gaussian
from rleval.spaces import trees
from rleval.spaces.trees import Array

_MAX_COLUMNS = 256
_MAX_COMBINATIONS = 64
_MAX_PAIRED = 6
_NODES = np.linspace(-4, 4, 33)
_NODE_WEIGHTS = special.softmax(-(_NODES**2) / 2)


class ActionEncoding(Protocol):
    width: int

    def of(self, actions: Array) -> Array: ...

    def mean(self, choices: Distribution) -> Array: ...

    def position(self, actions: Array) -> Array:
        """Coordinates in which actions that are alike lie close together: the encoding's first columns."""


def encoding_for(log: Log) -> ActionEncoding:
    space = log.action_space
    if isinstance(space, Box):
        return SmoothBasis(space, log.actions)
    assert isinstance(space, Discrete | MultiDiscrete | MultiBinary)
    return OneHot(*spaces.choices(space), log.actions)


def logged_codes(log: Log, encoding: ActionEncoding) -> Array:
    """The code of the logged action at each step."""
    return np.concatenate([encoding.of(log.actions[rows]) for rows in log.in_chunks(np.arange(log.steps))])


class OneHot:
    """A column for each logged action or, where those are many, for each logged value of each part.

    Actions that the log lacks have no column, so a row's sum says how much of a policy the log has seen.
    """

    def __init__(self, sizes: Array, starts: Array, logged: Array) -> None:
        flat, self._starts = trees.flatten(logged).astype(int), starts
        parts = list(range(len(sizes)))
        is_joint = len(parts) == 1 or np.prod(sizes, dtype=float) <= _MAX_COMBINATIONS
        self._columns: list[tuple[list[int], Array]] = []
        for group in [parts] if is_joint else [[part] for part in parts]:
            # Along an axis, numpy takes thirty times as long.
            values, counts = np.unique(flat[:, group], axis=0 if group[1:] else None, return_counts=True)
            commonest = np.sort(
                np.argsort(-counts, kind="stable")[: max(2, _MAX_COLUMNS * len(group) // len(parts))]
            )
            self._columns.append((group, values[commonest].reshape(-1, len(group))))
        self.is_joint, self.width = is_joint, sum(len(values) for _, values in self._columns)

    def of(self, actions: Array) -> Array:
        flat = trees.flatten(actions)
        found = [(flat[:, None, group] == values).all(axis=2) for group, values in self._columns]
        return np.concatenate(found, axis=1, dtype=np.float32)

    position = of

    def mean(self, choices: Distribution) -> Array:
        if isinstance(choices, Certain):
            return self.of(choices.actions)
        assert isinstance(choices, Categorical)
        chances = special.softmax(choices.scores, axis=2)
        found = [
            chances[:, group, values - self._starts[group]].prod(axis=2) for group, values in self._columns
        ]
        return np.concatenate(found, axis=1, dtype=np.float32)


class SmoothBasis:
    """A few smooth functions of each coordinate over its logged range, and products of two coordinates."""

    def __init__(self, space: Box, logged: Array) -> None:
        self._bounds = space.low.ravel(), space.high.ravel()
        flat = np.clip(trees.flatten(logged), *self._bounds).astype(float)
        self._centre, self._half = (flat.max(axis=0) + flat.min(axis=0)) / 2, np.ptp(flat, axis=0) / 2 + 1e-9
        self._waves = np.arange(1, max(1, 8 // flat.shape[1]) + 1)
        self._pairs = list(combinations(range(flat.shape[1]), 2)) if flat.shape[1] <= _MAX_PAIRED else []
        self.width = self.of(logged[:1]).shape[1]

    def position(self, actions: Array) -> Array:
        """The env got a clipped action, even where the log holds the draw from before."""
        return np.asarray(
            (np.clip(trees.flatten(actions), *self._bounds) - self._centre) / self._half, np.float32
        )

    def of(self, actions: Array) -> Array:
        return self._joined(self._each(actions))

    def mean(self, choices: Distribution) -> Array:
        if isinstance(choices, Certain):
            return self.of(choices.actions)
        assert isinstance(choices, Gaussian)
        # An even grid copes with the kink of clipping. One node serves all coordinates, being independent.
        shape = (len(choices.mean), choices.low.size)
        at_nodes = (self._each(choices.sample(np.full(shape, special.ndtr(node)))) for node in _NODES)
        return self._joined(
            np.asarray(sum(w * each for w, each in zip(_NODE_WEIGHTS, at_nodes, strict=True)))
        )

    def _each(self, actions: Array) -> Array:
        """By row, coordinate and function. Quick waves are small, so that a ridge favours slow ones."""
        unit = self.position(actions)[:, :, None]
        waves = np.sin(np.pi / 2 * self._waves * (np.clip(unit, -1, 1) + 1)) / self._waves
        return np.concatenate([unit, unit**2, waves], axis=2)

    def _joined(self, each: Array) -> Array:
        products = [each[:, one, :1] * each[:, other, :1] for one, other in self._pairs]
        by_function = each.transpose(0, 2, 1).reshape(len(each), -1)
        return np.concatenate([by_function, *products], axis=1, dtype=np.float32)
