"""Whether the log has seen anything like a state and an action."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from rleval.ope.models.features import subsample
from rleval.spaces.trees import Array

MAX_POINTS = 30_000
MAX_QUESTIONS = 3000
_FURTHER = 1.5


class Support:
    """A point is outside if it is much further from the log than 99% of held-out steps are from the rest."""

    def __init__(self, points: Array, is_held_out: Array) -> None:
        self._reach = 0.0
        if is_held_out.any() and not is_held_out.all():
            self._nearest = NearestNeighbors(n_neighbors=1).fit(points[~is_held_out])
            asked = points[subsample(np.flatnonzero(is_held_out), MAX_QUESTIONS)]
            self._reach = _FURTHER * float(np.quantile(self._distances(asked), 0.99))
        self._nearest = NearestNeighbors(n_neighbors=1).fit(points)

    def _distances(self, points: Array) -> Array:
        return np.asarray(self._nearest.kneighbors(points)[0][:, 0])

    def is_outside(self, points: Array) -> Array:
        return np.asarray(self._distances(points) > self._reach + 1e-3)
