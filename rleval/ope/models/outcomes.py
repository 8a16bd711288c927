"""Predicting whether a step terminates, and its reward.

Both see the predicted next observation and not the logged one, since a rollout has no other.
"""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from rleval.ope.models.ensemble import TRIAL, Ensemble, ridge
from rleval.ope.models.features import Fourier, UnsuitableModelError, subsample
from rleval.ope.models.folds import depends_on_time, unexplained
from rleval.spaces.trees import Array

_MAX_STEPS = 20_000
_EXPLAINED = 0.02
_UNCORRELATED = 0.05


class TerminationModel:
    """A decision tree, which finds a threshold exactly and keeps to it beyond the data."""

    def __init__(self, ensemble: Ensemble, after: Array) -> None:
        log, self._score = ensemble.log, None
        self._trees: list[Any] = []
        ends, shown = log.terminates, np.flatnonzero(log.has_next_state)
        if not ends[shown].any():
            return
        episode = log.episode[shown]
        near = shown[~log.goes_on[episode] & (log.lengths[episode] - log.time[shown] <= 5)]
        steps = np.union1d(subsample(near, _MAX_STEPS // 2), subsample(shown, _MAX_STEPS // 2))
        held, known = shown[ensemble.held[shown]], steps[~ensemble.held[steps]]

        def tree(member: int) -> Any:
            fitted = DecisionTreeClassifier(random_state=0)
            return fitted.fit(self.inputs(after[steps]), ends[steps], ensemble.counts(member, steps))

        def mistakes() -> int:
            return int((tree(TRIAL).predict(self.inputs(after[held])) != ends[held]).sum())

        wrong = mistakes()
        if wrong > 0.1 * ends[held].sum() + 1 and ends[known].any():
            # A tree cuts along the axes. A quadratic score lets it follow a slanted or a curved edge.
            logistic = LogisticRegression(C=100, solver="newton-cholesky")
            quadratic = make_pipeline(StandardScaler(), PolynomialFeatures(include_bias=False), logistic)
            self._score = quadratic.fit(after[known].astype(float), ends[known])
            if (with_score := mistakes()) >= wrong:
                self._score = None
            wrong = min(wrong, with_score)
        if wrong > 0.5 * ends[held].sum() + 1:
            raise UnsuitableModelError("The observation does not show when an episode terminates.")
        self._trees = [tree(member) for member in ensemble.members]

    def inputs(self, after: Array) -> Array:
        if self._score is None:
            return after
        return np.column_stack([after, self._score.decision_function(after)]).astype(np.float32)

    def __call__(self, member: int, inputs: Array) -> Array:
        if not self._trees:
            return np.zeros(len(inputs), bool)
        return np.asarray(self._trees[member].predict(inputs, check_input=False))


class RewardModel:
    """Ridge regression with a bonus on termination or, for a reward that jumps, a decision tree."""

    def __init__(self, ensemble: Ensemble, fourier: Fourier, position: Array, after: Array) -> None:
        log = ensemble.log
        rewards, ends = log.rewards, log.terminates
        self._range = rewards.min(), rewards.max()
        steps, last = subsample(np.flatnonzero(~ends), 2 * _MAX_STEPS), np.flatnonzero(ends)
        sums = ensemble.sums(steps, fourier, position[steps], rewards[steps, None])
        held = np.flatnonzero(ensemble.held)
        held = np.union1d(held[:_MAX_STEPS], held[log.time[held] == log.horizon - 1])
        held_features, last_features = fourier(position[held]), fourier(position[last])
        rows = np.union1d(subsample(steps, _MAX_STEPS), last)

        def smooth(member: int, strength: float) -> tuple[Array, float]:
            weights, counts = ridge(*sums[member], strength)[:, 0], ensemble.counts(member, last)
            return weights, float(counts @ (rewards[last] - last_features @ weights) / max(counts.sum(), 1))

        def tree(member: int) -> Any:
            inputs = _tree_inputs(position[rows], after[rows], ends[rows])
            fitted = DecisionTreeRegressor(min_samples_leaf=3, random_state=0)
            return fitted.fit(inputs, rewards[rows], ensemble.counts(member, rows))

        def errors(model: Any) -> Array:
            return np.asarray(
                rewards[held] - self._predict(model, held_features, position[held], after[held], ends[held])
            )

        def misfit(model: Any) -> float:
            return float(unexplained(errors(model), rewards))

        strength = min((1e-8, 1e-6, 1e-4, 1e-2, 1.0), key=lambda each: misfit(smooth(TRIAL, each)))
        trial = smooth(TRIAL, strength)
        if misfit(trial) > 1e-3:
            trial = min(trial, tree(TRIAL), key=misfit)
        left = errors(trial)
        # Noise averages out. Errors that run on from step to step are a pattern that was missed.
        if misfit(trial) > _EXPLAINED and left[1:] @ left[:-1] > _UNCORRELATED * (left @ left):
            raise UnsuitableModelError("The observation and the action do not show the reward.")
        if depends_on_time(log, held, left, 1.0):
            raise UnsuitableModelError("The reward depends on the time.")
        self._models = [
            smooth(each, strength) if isinstance(trial, tuple) else tree(each) for each in ensemble.members
        ]

    def _predict(self, model: Any, features: Array, position: Array, after: Array, ends: Array) -> Array:
        if isinstance(model, tuple):
            return np.asarray(np.clip(features @ model[0] + ends * model[1], *self._range))
        return np.asarray(model.predict(_tree_inputs(position, after, ends), check_input=False))

    def __call__(self, member: int, features: Array, position: Array, after: Array, ends: Array) -> Array:
        return self._predict(self._models[member], features, position, after, ends)


def _tree_inputs(position: Array, after: Array, ends: Array) -> Array:
    return np.hstack([position, after, ends[:, None]], dtype=np.float32)
