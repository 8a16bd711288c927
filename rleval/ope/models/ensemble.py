"""Regressions that are fitted several times over: to all episodes, to most of them, and to resamples."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from rleval.ope.logs.log import Log
from rleval.ope.models.folds import group_by_episode, groups_of, is_held_out
from rleval.spaces.trees import Array

REFITS = 8
TRIAL = -1


def ridge(gram: Array, moments: Array, strength: float) -> Array:
    """The first column is the intercept, which is not shrunk."""
    penalty = np.diag(np.r_[1e-12, np.full(len(gram) - 1, strength)]) * max(gram[0, 0], 1)
    return np.asarray(linalg.cho_solve(linalg.cho_factor(gram + penalty), moments), np.float32)


class Ensemble:
    """Member 0 has all episodes, the next `REFITS` each a resample, and `TRIAL` those not held out."""

    def __init__(self, log: Log, generator: np.random.Generator) -> None:
        self.log, self.held = log, is_held_out(log)
        count = len(groups_of(log))
        draws = generator.multinomial(count, np.full(count, 1 / count), REFITS)
        resampled = np.vstack([np.ones(count), draws])[:, group_by_episode(log)]
        self._counts = np.vstack([resampled, ~self.held[log.starts]])
        self.members = range(REFITS + 1)

    def counts(self, member: int, steps: Array) -> Array:
        return np.asarray(self._counts[member, self.log.episode[steps]])

    def sums(
        self, steps: Array, features: Callable[[Array], Array], inputs: Array, outputs: Array
    ) -> list[tuple[Array, Array]]:
        """X'X and X'Y by member."""
        episode, grams, moments = self.log.episode[steps], np.zeros(()), np.zeros(())
        for group in groups_of(self.log):
            rows = (group.start <= episode) & (episode < group.stop)
            design, times = features(inputs[rows]).astype(float), self._counts[:, group.start, None, None]
            grams = grams + times * (design.T @ design)
            moments = moments + times * (design.T @ outputs[rows])
        return list(zip(grams, moments, strict=True))
