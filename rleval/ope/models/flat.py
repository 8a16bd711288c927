"""Observations as flat rows, for the models that predict the next one."""

import numpy as np

from rleval.ope.logs.log import Log
from rleval.ope.models.features import Standardizer, UnsuitableModelError, finite
from rleval.ope.models.folds import GROUPS
from rleval.spaces import trees
from rleval.spaces.categorical import Columns
from rleval.spaces.trees import Array, Tree


class FlatStates:
    """The states of a log, and what they show of where a state can lie."""

    def __init__(self, log: Log, most_numbers: int) -> None:
        self._example = log.states[np.arange(1)]
        self._sizes = [leaf.size for leaf in trees.leaves(self._example)]
        if not 0 < sum(self._sizes) <= most_numbers:
            raise UnsuitableModelError(f"It takes observations of 1 to {most_numbers} numbers.")
        if isinstance(log.observation_space, Columns) or log.masks is not None:
            raise UnsuitableModelError("It cannot predict categories or action masks.")
        if log.horizon == 1 or log.episodes < GROUPS:
            raise UnsuitableModelError(f"It takes {GROUPS} episodes of more than one step.")
        self.rows = finite(trees.flatten(log.states[np.arange(log.state_count)]).astype(np.float32))
        self.standard, self.is_whole = Standardizer(self.rows), (self.rows % 1 == 0).all(axis=0)
        # Values that pile up at an end were clipped there. Otherwise there is room to leave the log's range.
        least, most = self.rows.min(axis=0), self.rows.max(axis=0)
        self.low = np.where((self.rows == least).sum(axis=0) > 2, least, 2 * least - most)
        self.high = np.where((self.rows == most).sum(axis=0) > 2, most, 2 * most - least)

    def constrained(self, rows: Array) -> Array:
        rows = np.clip(rows, self.low, self.high)
        rows[:, self.is_whole] = rows[:, self.is_whole].round()
        return np.asarray(rows)

    def observations(self, rows: Array) -> Tree:
        """In the form that the policy takes."""
        parts = iter(np.split(rows, np.cumsum(self._sizes)[:-1], axis=1))
        return trees.apply(
            lambda leaf: next(parts).reshape(-1, *leaf.shape[1:]).astype(leaf.dtype), self._example
        )
