"""A Q-function that is linear in features of the state, times the action's encoding."""

from collections.abc import Iterator

import numpy as np

from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.logs.log import Log
from rleval.ope.models.features import Features
from rleval.ope.models.folds import value_bounds
from rleval.spaces.trees import Array

_ACTION_COLUMNS = 260
_WHOLE_ERROR = 0.05
_SLACK = 0.25


class Design:
    """The design matrix: each state feature, and the first ones again times the action code."""

    def __init__(
        self, log: Log, features: Features, encoding: ActionEncoding, predictions: Array | None = None
    ) -> None:
        """`predictions` are further columns, by state and column of the encoding."""
        self.features, self.encoding, self._predictions = features, encoding, predictions
        self.name = features.name if predictions is None else "trees"
        first = features(np.arange(1))
        width, self._known = first.size, np.empty((log.state_count, first.size), first.dtype)
        for rows in log.in_chunks(np.arange(log.state_count)):
            self._known[rows] = features(rows)
        self._crossed = (
            width if features.name == "network" else min(width, max(4, _ACTION_COLUMNS // encoding.width))
        )
        self._predicted = 0 if predictions is None else predictions.shape[2]
        self.size = width + encoding.width * self._crossed + self._predicted

    def of_states(self, states: Array) -> Array:
        return self._known[states] if states.max() < len(self._known) else self.features(states)

    def __call__(self, states: Array, codes: Array) -> Array:
        features = self.of_states(states)
        crossed = codes[:, :, None] * features[:, None, : self._crossed]
        columns = [features, crossed.reshape(len(features), -1)]
        if self._predictions is not None:
            columns.append(np.einsum("ia,iak->ik", codes, self._predictions[states]))
        return np.hstack(columns)

    def parts(self, states: Array, coefficients: Array) -> tuple[Array, Array]:
        """With a row of coefficients for each state: its level, and what each column of the encoding adds."""
        features = self.of_states(states)
        own, crossed, predicted = np.hsplit(coefficients, [features.shape[1], self.size - self._predicted])
        crossed = crossed.reshape(len(states), -1, self._crossed)
        gains = np.einsum("ij,ikj->ik", features[:, : self._crossed], crossed)
        if self._predictions is not None:
            gains += np.einsum("ik,iak->ia", predicted, self._predictions[states])
        return np.einsum("ij,ij->i", features, own), gains

    def of_steps(self, log: Log, steps: Array) -> Array:
        return self(log.at[steps], self.encoding.of(log.actions[steps]))


def _values(design: Array, left: Array, coefficients: Array) -> Array:
    """`coefficients` has a row for each number of steps left."""
    rows = coefficients[np.minimum(left, len(coefficients) - 1)]
    return np.asarray(np.nan_to_num(np.einsum("ij,ij->i", design, rows)), float)


class PolicyValues:
    """One policy's Q and V on a log, for given coefficients."""

    def __init__(self, design: Design, log: Log, codes: Array, gamma: float) -> None:
        self._design, self._log, self._codes, self._gamma = design, log, codes, gamma
        self._bounds = value_bounds(log, gamma)

    def losses(self, steps: Array, tried: list[Array], basis: Array) -> Iterator[float]:
        """For each set of coefficients: the part of the Bellman error that follows the features.

        `basis` is a whitened form of those. The whole error holds the noise of the next state's value too,
        and so favours values that are too flat. A little of it counts, as do values beyond the bounds, to
        expose backups that blow up.
        """
        log, after = self._log, self._log.following(steps)
        here, onward = self._design.of_steps(log, steps), self._design(after, self._codes[after])
        discounts, left = self._gamma * ~log.terminates[steps], log.horizon - log.time[steps]
        for coefficients in tried:
            taken = _values(here, left, coefficients)
            bounded = taken.clip(self._bounds[0][left], self._bounds[1][left])
            errors = log.rewards[steps] + discounts * _values(onward, left - 1, coefficients) - taken
            rest = _WHOLE_ERROR * errors**2 + (taken - bounded) ** 2 / left
            yield float((((errors @ basis) ** 2).sum() + rest.sum()) / len(errors))

    def targets_and_values(self, steps: Array, coefficients: Array) -> tuple[Array, Array]:
        """r + gamma V(s') and Q(s, a), for consecutive steps.

        DR is unbiased only while V is the target's mean of Q, which bounding each by itself would undo. So Q
        is the bounded V plus the action's advantage, or without it where V is far out of bounds.
        """
        log, first = self._log, self._log.at[steps[0]]
        here, after = log.at[steps] - first, log.following(steps) - first
        states, left = first + np.arange(after[-1] + 1), np.empty(after[-1] + 1, int)
        left[after] = log.horizon - log.time[steps] - 1
        left[here] = log.horizon - log.time[steps]
        level, gains = self._design.parts(states, coefficients[np.minimum(left, len(coefficients) - 1)])
        usual = (gains * self._codes[states]).sum(axis=1)
        free, (low, high) = np.nan_to_num(level + usual).astype(float), (each[left] for each in self._bounds)
        values = free.clip(low, high)
        advantage = (gains[here] * self._design.encoding.of(log.actions[steps])).sum(axis=1) - usual[here]
        is_sane = (np.abs(free - values) <= _SLACK * (high - low))[here] & np.isfinite(advantage)
        return (
            log.rewards[steps] + self._gamma * ~log.terminates[steps] * values[after],
            values[here] + np.where(is_sane, advantage, 0),
        )

    def first_values(self, episodes: range, weights: Array) -> Array:
        """By episode, and by column of `weights`: the coefficients for the whole horizon."""
        log = self._log
        states = log.at[log.starts[episodes.start : episodes.stop]]
        found = [self._design(rows, self._codes[rows]) @ weights for rows in log.in_chunks(states)]
        low, high = self._bounds
        return np.asarray(np.nan_to_num(np.concatenate(found)).astype(float).clip(low[-1], high[-1]))
