"""A Q-function that is linear in features of the state, times the action's code."""

from dataclasses import dataclass

import numpy as np

from rleval.ope.actions import ActionCode
from rleval.ope.fqe.features import Features
from rleval.ope.fqe.fit import value_bounds
from rleval.ope.log import Log
from rleval.trees import Array

_ACTION_COLUMNS = 260
_WHOLE_ERROR = 0.05


class Design:
    """The columns: every feature by itself, and the first ones again for each column of the code."""

    def __init__(self, log: Log, features: Features, code: ActionCode) -> None:
        self.features, self.code = features, code
        self._known = np.concatenate([features(rows) for rows in log.in_chunks(np.arange(log.state_count))])
        width = self._known.shape[1]
        self._crossed = (
            width if features.name == "network" else min(width, max(4, _ACTION_COLUMNS // code.width))
        )
        self.size = width + code.width * self._crossed

    def of_states(self, states: Array) -> Array:
        return self._known[states] if states.max() < len(self._known) else self.features(states)

    def __call__(self, states: Array, codes: Array) -> Array:
        features = self.of_states(states)
        crossed = codes[:, :, None] * features[:, None, : self._crossed]
        return np.hstack([features, crossed.reshape(len(features), -1)])

    def of_steps(self, log: Log, steps: Array) -> Array:
        return self(log.at[steps], self.code.of(log.actions[steps]))


@dataclass(frozen=True)
class Backups:
    """Steps of a log, ready to be valued by coefficients, which have a row per number of steps left."""

    taken: Array
    onward: Array
    rewards: Array
    discounts: Array
    left: Array
    bounds: tuple[Array, Array]

    def _values(self, design: Array, left: Array, coefficients: Array) -> tuple[Array, Array]:
        """As they are, and within the bounds that the rewards allow."""
        rows = coefficients[np.minimum(left, len(coefficients) - 1)]
        values = np.nan_to_num(np.einsum("ij,ij->i", design, rows)).astype(float)
        return values, values.clip(self.bounds[0][left], self.bounds[1][left])

    def targets_and_values(self, coefficients: Array) -> tuple[Array, Array]:
        targets = self.rewards + self.discounts * self._values(self.onward, self.left - 1, coefficients)[1]
        return targets, self._values(self.taken, self.left, coefficients)[1]

    def loss(self, coefficients: Array, basis: Array) -> float:
        """The part of the Bellman error that follows the features, of which `basis` is a whitened form.

        The whole error holds the noise of the next state's value too, and so favours values that are too
        flat. A little of it counts, as do values beyond the bounds, to expose backups that blow up.
        """
        taken, bounded = self._values(self.taken, self.left, coefficients)
        onward = self._values(self.onward, self.left - 1, coefficients)[0]
        errors = self.rewards + self.discounts * onward - taken
        rest = _WHOLE_ERROR * errors**2 + (taken - bounded) ** 2 / self.left
        return float((((errors @ basis) ** 2).sum() + rest.sum()) / len(errors))


class Reader:
    """Reads one policy's values in a log off coefficients."""

    def __init__(self, design: Design, log: Log, codes: Array, gamma: float) -> None:
        self._design, self._log, self._codes, self._gamma = design, log, codes, gamma
        self._bounds = value_bounds(log, gamma)

    def backups(self, steps: Array) -> Backups:
        log, after = self._log, self._log.following(steps)
        return Backups(
            taken=self._design.of_steps(log, steps),
            onward=self._design(after, self._codes[after]),
            rewards=log.rewards[steps],
            discounts=self._gamma * ~log.terminates[steps],
            left=log.horizon - log.time[steps],
            bounds=self._bounds,
        )

    def first_values(self, episodes: range, weights: Array) -> Array:
        """By episode, and by column of `weights`: the coefficients for the whole horizon."""
        log = self._log
        states = log.at[log.starts[episodes.start : episodes.stop]]
        found = [self._design(rows, self._codes[rows]) @ weights for rows in log.in_chunks(states)]
        low, high = self._bounds
        return np.asarray(np.nan_to_num(np.concatenate(found)).astype(float).clip(low[-1], high[-1]))
