"""A model of the behaviour policy, for a log without probabilities.

It is fitted to the very steps that it then weights, which lowers the variance of the estimates.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scipy import optimize, special

from rleval import spaces
from rleval.config.ope import Estimation
from rleval.ope.action_encoding import encoding_for
from rleval.ope.logs.log import Log
from rleval.ope.models.cache import FitCache
from rleval.ope.models.features import Features, FourierFeatures, has_images, subsample
from rleval.ope.models.folds import is_held_out
from rleval.ope.models.table import distinct_states, recurs
from rleval.policies.distributions import Gaussian
from rleval.spaces import trees
from rleval.spaces.trees import Array

_MAX_STEPS = 50_000
_STRENGTHS = (1.0, 1e-2, 1e-3, 1e-4, 1e-5)
_MAX_AUTOCORRELATION = 0.05

Likelihood = Callable[[Array, Array], tuple[Array, Array]]
"""From the steps and their predictors: the log-likelihood of each logged action, and its gradient."""


_cache: FitCache[tuple[Log, list[str]]] = FitCache()


def with_fitted_behaviour(log: Log, settings: Estimation, owner: object) -> tuple[Log, list[str]]:
    """The log with estimated probabilities, and the doubts about them. It is kept while `owner` lives."""
    key = (log.digest, settings.seed, settings.device)
    return _cache.get(owner, key, log.steps, lambda: _fitted(log, settings))


def _fitted(log: Log, settings: Estimation) -> tuple[Log, list[str]]:
    space = log.action_space
    if not isinstance(space, Box) and (counted := _counted(log)):
        return counted
    features = _features(log, settings)
    likelihood, outputs = _normal(log, space) if isinstance(space, Box) else _softmax(log)
    steps = subsample(np.arange(log.steps), _MAX_STEPS)
    design = np.concatenate([features(rows) for rows in log.in_chunks(log.at[steps])])
    weights = _regress(likelihood, steps, design, is_held_out(log)[steps], outputs)
    predicted = np.concatenate([features(rows) @ weights for rows in log.in_chunks(log.at)]).astype(float)
    logp, gradient = likelihood(np.arange(log.steps), predicted)
    if not isinstance(space, Box):
        return replace(log, logp=logp), _autocorrelation_doubts(log, gradient)
    actions, (centre, spread) = np.clip(log.actions, space.low, space.high), _scale(log, space)
    mean, log_std = (part.reshape(actions.shape) for part in np.split(predicted, 2, axis=1))
    fitted = Gaussian(
        centre + spread * mean, spread * np.exp(log_std.clip(-7, 3)), space.low, space.high, False
    )
    logp, point_mass = fitted.likelihood(actions)
    doubts = _autocorrelation_doubts(log, gradient[:, : outputs // 2].clip(-5, 5))
    return replace(log, actions=actions, logp=logp, point_mass=point_mass), doubts


def _counted(log: Log) -> tuple[Log, list[str]] | None:
    """Where states recur, an action's probability is its share of the visits."""
    if (states := distinct_states(log, max(2, log.state_count // 2))) is None:
        return None
    states = states[log.at]
    actions = np.unique(trees.flatten(log.actions), axis=0, return_inverse=True)[1].ravel()
    cells = np.unique(states * (actions.max() + 1) + actions, return_inverse=True)[1]
    if states.max() > 1 and not recurs(cells):
        return None
    visits, is_commonest = np.bincount(states)[states], actions == np.bincount(actions).argmax()
    residuals = is_commonest - np.bincount(states, is_commonest)[states] / visits
    return replace(log, logp=np.log(np.bincount(cells)[cells] / visits)), _autocorrelation_doubts(
        log, residuals[:, None]
    )


def _features(log: Log, settings: Estimation) -> Features:
    if not has_images(log):
        return FourierFeatures(log, settings.seed)
    from rleval.ope.models.network import NetworkFeatures

    return NetworkFeatures(log, np.zeros((log.steps, 0)), encoding_for(log).position(log.actions), settings)


def _softmax(log: Log) -> tuple[Likelihood, int]:
    """Each part of an action by itself, over the values that were logged for it."""
    assert isinstance(log.action_space, Discrete | MultiDiscrete | MultiBinary)
    sizes, starts = spaces.choices(log.action_space)
    parts = [np.unique(column, return_inverse=True) for column in trees.flatten(log.actions).astype(int).T]
    edges, offsets = np.cumsum([0, *(len(values) for values, _ in parts)]), np.cumsum(sizes) - sizes - starts
    columns = np.concatenate([values + offset for (values, _), offset in zip(parts, offsets, strict=True)])

    def likelihood(steps: Array, scores: Array) -> tuple[Array, Array]:
        if log.masks is not None:
            scores = np.where(trees.flatten(log.masks[log.at[steps]])[:, columns], scores, -50.0)
        logp, gradient, rows = np.zeros(len(steps)), np.empty_like(scores), np.arange(len(steps))
        for (_, chosen), start, stop in zip(parts, edges, edges[1:], strict=False):
            logs = special.log_softmax(scores[:, start:stop], axis=1)
            logp, gradient[:, start:stop] = logp + logs[rows, chosen[steps]], -np.exp(logs)
            gradient[rows, start + chosen[steps]] += 1
        return logp, gradient

    return likelihood, int(edges[-1])


def _scale(log: Log, space: Box) -> tuple[Array, Array]:
    actions = np.clip(log.actions, space.low, space.high).astype(float)
    return actions.mean(axis=0), actions.std(axis=0) + 1e-9


def _normal(log: Log, space: Box) -> tuple[Likelihood, int]:
    """A mean and a log-deviation for each coordinate. An action on a bound stands for the tail beyond it."""
    centre, spread = _scale(log, space)
    values = trees.flatten((np.clip(log.actions, space.low, space.high) - centre) / spread)
    sides = trees.flatten((log.actions <= space.low).astype(int) - (log.actions >= space.high))

    def likelihood(steps: Array, predicted: Array) -> tuple[Array, Array]:
        mean, log_std = np.split(predicted, 2, axis=1)
        log_std, side = log_std.clip(-7, 3), sides[steps]
        score = (values[steps] - mean) * np.exp(-log_std)
        density, tail = -(score**2) / 2 - np.log(2 * np.pi) / 2, special.log_ndtr(side * score)
        slope = np.where(side == 0, -score, side * np.exp(np.minimum(density - tail, 20)))
        gradient = np.hstack([-slope * np.exp(-log_std), -slope * score - (side == 0)])
        return np.where(side == 0, density - log_std, tail).sum(axis=1), gradient

    return likelihood, 2 * values.shape[1]


def _regress(likelihood: Likelihood, steps: Array, design: Array, held: Array, outputs: int) -> Array:
    """Penalised maximum likelihood. The penalty is lowered for as long as held-out episodes gain by it."""
    # In whitened coordinates the optimiser needs a few dozen rounds, and not thousands.
    sizes, turn = np.linalg.eigh((design.T @ design).astype(float) / len(design))

    def fit(rows: Array, strength: float, start: Array) -> Array:
        basis, part = turn / np.sqrt(sizes.clip(0) + strength), design[rows]
        penalty = np.r_[0.0, np.full(len(sizes) - 1, strength)][:, None]

        def loss(flat: Array) -> tuple[float, Array]:
            weights = start + basis @ flat.reshape(start.shape)
            logp, slope = likelihood(steps[rows], (part @ weights.astype(np.float32)).astype(float))
            gradient = penalty * weights - part.T @ slope.astype(np.float32) / len(part)
            return float((penalty * weights**2).sum() / 2 - logp.mean()), (basis.T @ gradient).ravel()

        found = optimize.minimize(
            loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-7}
        )
        return np.asarray(start + basis @ found.x.reshape(start.shape))

    weights, best, chosen = np.zeros((design.shape[1], outputs)), -np.inf, _STRENGTHS[0]
    for strength in _STRENGTHS if held.any() and not held.all() else ():
        tried = fit(~held, strength, weights)
        if (score := likelihood(steps[held], design[held] @ tried)[0].mean()) < best:
            break
        weights, best, chosen = tried, score, strength
    return fit(np.ones(len(steps), bool), chosen, weights).astype(np.float32)


def _autocorrelation_doubts(log: Log, residuals: Array) -> list[str]:
    """If the model sees all that the actions depend on, its residuals are uncorrelated from step to step."""
    follows = np.flatnonzero(log.time > 0)
    products = (residuals[follows] * residuals[follows - 1]).sum(axis=1)
    if abs(products.sum()) <= max(
        _MAX_AUTOCORRELATION * (residuals**2).sum(), 4 * np.sqrt((products**2).sum())
    ):
        return []
    return [
        "The logged actions depend on more than the observation, as with several behaviour policies or one "
        "with memory, so a fitted model gives wrong probabilities. Log them, or use one policy's log at a "
        "time."
    ]
