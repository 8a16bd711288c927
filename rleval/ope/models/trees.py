"""Boosted trees, for features with thresholds and interactions. They predict only for unseen episodes."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from rleval.ope.action_encoding import ActionEncoding, OneHot, logged_codes
from rleval.ope.logs.log import Log
from rleval.ope.models.features import (
    FourierFeatures,
    Standardizer,
    count_of_numbers,
    has_images,
    numbers,
    subsample,
)
from rleval.ope.models.folds import GROUPS, group_by_episode, is_held_out, unexplained
from rleval.spaces.trees import Array

MAX_ACTIONS, MAX_NUMBERS = 255, 512
_FOLDS = 5
_MIN_STEPS, _MAX_STEPS = 200, 60_000
_SIZE = 30.0
"""The deviation that predictions are given, so that a ridge leaves them alone."""


def suits_trees(log: Log, encoding: ActionEncoding) -> bool:
    is_listed = isinstance(encoding, OneHot) and encoding.is_joint and encoding.width <= MAX_ACTIONS
    return (
        is_listed and log.episodes >= GROUPS and not has_images(log) and count_of_numbers(log) <= MAX_NUMBERS
    )


def _one_thread() -> Any:
    return threadpool_limits(limits=1, user_api="openmp")


def _boosted(inputs: Array, outputs: Array, seed: int, categories: list[int] | None = None) -> Any:
    model = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_iter=200,
        max_leaf_nodes=8,
        max_bins=max(63, int(inputs[:, categories].max()) + 1) if categories else 63,
        early_stopping=len(inputs) >= _MIN_STEPS,
        n_iter_no_change=20,
        categorical_features=categories,
        random_state=seed % 2**32,
    )
    return model.fit(inputs, outputs)


class _Predictor:
    """Trees that all actions share, and a few for each, since shared ones are slow to tell actions apart."""

    def __init__(self, inputs: Array, outputs: Array, seed: int, *, has_own: bool) -> None:
        """The first column of the inputs is the action."""
        self.shared, self.own = _boosted(inputs, outputs, seed, [0]), {}
        left = outputs - self.shared.predict(inputs)
        for action in np.unique(inputs[:, 0]) if has_own else ():
            if (rows := inputs[:, 0] == action).sum() >= _MIN_STEPS:
                leaves = int(np.clip(rows.sum() // _MIN_STEPS, 2, 8))
                own = HistGradientBoostingRegressor(
                    learning_rate=0.2, max_iter=10, max_leaf_nodes=leaves, max_bins=63, early_stopping=False
                )
                self.own[action] = own.fit(inputs[rows], left[rows])

    def __call__(self, inputs: Array) -> Array:
        found: Array = self.shared.predict(inputs)
        for action, own in self.own.items():
            if (rows := inputs[:, 0] == action).any():
                found[rows] += own.predict(inputs[rows])
        return found


class Trees:
    """Predicts outcomes from the observation and the action."""

    def __init__(self, log: Log, encoding: ActionEncoding, outcomes: Array, seed: int) -> None:
        """`outcomes` has columns by step. The first is the reward."""
        self._log, self._width, self._outcomes, self._seed = log, encoding.width, outcomes, seed
        self._actions = logged_codes(log, encoding).argmax(axis=1)
        self._folds, self._has_own = group_by_episode(log) * _FOLDS // GROUPS, True
        held = subsample(np.flatnonzero(is_held_out(log)), _MAX_STEPS)  # They are the last fold.
        inputs, rewards = self._of_steps(held), outcomes[:, 0]
        with _one_thread():
            self._trial = self._fitted(_FOLDS - 1, 0)
            shared, both = (
                float(unexplained(each(inputs) - rewards[held], rewards))
                for each in (self._trial.shared.predict, self._trial)
            )
        if shared <= both:
            self._has_own, self._trial.own = False, {}
        self.error = min(shared, both)
        """The share of the reward's variance that is left on the held-out episodes."""

    def _of_steps(self, steps: Array) -> Array:
        return _inputs(self._log, self._log.at[steps], self._actions[steps])

    def _fitted(self, fold: int, column: int) -> _Predictor:
        steps = subsample(np.flatnonzero(self._folds[self._log.episode] != fold), _MAX_STEPS)
        outputs = self._outcomes[steps, column]
        return _Predictor(self._of_steps(steps), outputs, self._seed, has_own=self._has_own)

    def predictions(self, whole: Log) -> Array:
        """By state, action and outcome. `whole` may have further episodes."""
        folds = np.r_[self._folds, np.arange(whole.episodes - len(self._folds)) % _FOLDS]
        fold_of = whole.by_state(folds[whole.episode])
        found = np.empty((whole.state_count, self._width, self._outcomes.shape[1]), np.float32)
        with _one_thread():
            for fold, column in np.ndindex(_FOLDS, found.shape[2]):
                predict = self._trial if (fold, column) == (_FOLDS - 1, 0) else self._fitted(fold, column)
                for states in whole.in_chunks(np.flatnonzero(fold_of == fold)):
                    inputs = _inputs(whole, states, np.zeros(len(states)))
                    for action in range(self._width):
                        inputs[:, 0] = action
                        found[states, action, column] = predict(inputs)
        found -= found.mean(axis=(0, 1), dtype=float)
        found *= _SIZE / (found.std(axis=(0, 1), dtype=float) + 1e-3 * self._outcomes.std(axis=0) + 1e-30)
        return found


def _inputs(log: Log, states: Array, actions: Array) -> Array:
    return np.column_stack([actions, numbers(log.observation_space, log.states[states])])


def left_by_trees(log: Log, encoding: ActionEncoding, values: Array) -> Array:
    """What is left of the values, by step, after a line for each discrete action and then trees."""
    if count_of_numbers(log) <= MAX_NUMBERS:
        seen = numbers(log.observation_space, log.states[log.at])
    else:
        seen = np.vstack(list(map(FourierFeatures(log, 0).position, log.in_chunks(log.at))))
    seen, taken, left = Standardizer(seen)(seen), encoding.position(log.actions), values.astype(float)
    for rows in (taken == 1).T if suits_trees(log, encoding) else ():
        if rows.sum() > 2 * seen.shape[1]:
            left[rows] -= Ridge().fit(seen[rows], left[rows]).predict(seen[rows])
    inputs, found = np.hstack([seen, taken]), np.empty(len(left), np.float32)
    with _one_thread():
        for half in (log.episode % 2 == 0, log.episode % 2 == 1):
            found[half] = left[half] - _boosted(inputs[~half], left[~half], 0).predict(inputs[half])
    return found
