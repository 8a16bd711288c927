"""A policy's choices for a batch of observations, in the env's own units.

Playing and off-policy estimation both ask these classes for log-probabilities, so a policy on its own
log has a ratio of 1. None of them draws random numbers: `sample` is handed uniform ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from rleval.spaces.trees import Array

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
_SAME_ACTION = 1e-5
"""Continuous actions this close are the same: a network's output rounds differently from batch to batch."""


class Likelihood(NamedTuple):
    logp: Array
    point_mass: Array
    """Where `logp` is a probability and not a density. The two kinds cannot be divided by each other."""


class Distribution(Protocol):
    def sample(self, uniform: Array) -> Array:
        """An action per row, from a row of uniform numbers each."""

    def likelihood(self, actions: Array) -> Likelihood: ...


def _rows(actions: Array) -> Array:
    return actions.reshape(len(actions), -1)


def _everywhere(rows: int) -> Array:
    return ~np.zeros(rows, bool)  # Quicker than np.ones, and this runs at every step.


@dataclass(frozen=True)
class Certain:
    """One action per row, for sure."""

    actions: Array

    def most_likely(self) -> Array:
        return self.actions

    def sample(self, uniform: Array) -> Array:
        return self.actions

    def likelihood(self, actions: Array) -> Likelihood:
        if actions is self.actions:
            return Likelihood(np.zeros(len(actions)), _everywhere(len(actions)))
        mine, theirs = _rows(self.actions), _rows(actions)
        is_continuous = mine.dtype.kind == "f"
        same = np.abs(mine - theirs) <= _SAME_ACTION * (1 + np.abs(mine)) if is_continuous else mine == theirs
        return Likelihood(np.where(same.all(axis=1), 0.0, -np.inf), _everywhere(len(mine)))


@dataclass(frozen=True)
class Categorical:
    """An independent choice for each part of a discrete action."""

    scores: Array
    """Logits by row, part and value. A value that is masked, or that a part lacks, has -inf."""
    starts: Array
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    def most_likely(self) -> Array:
        return self._actions(self.scores.argmax(axis=2))

    def sample(self, uniform: Array) -> Array:
        below = self._shifted_and_cumulative[1]
        return self._actions((below / below[-1] <= uniform.T[: len(self.starts)]).sum(axis=0).T)

    def likelihood(self, actions: Array) -> Likelihood:
        (rows, parts, _), (shifted, below) = self.scores.shape, self._shifted_and_cumulative
        indices = _rows(actions).astype(int) - self.starts
        chosen = shifted[indices, np.arange(parts), np.arange(rows)[:, None]]
        return Likelihood((chosen - np.log(below[-1].T)).sum(axis=1), _everywhere(rows))

    @cached_property
    def _shifted_and_cumulative(self) -> tuple[Array, Array]:
        """By value, part and row, since numpy is slow along a short last axis. The largest score is 0."""
        shifted = self.scores.T.copy()
        shifted -= shifted.max(axis=0)
        return shifted, np.exp(shifted).cumsum(axis=0)

    def _actions(self, indices: Array) -> Array:
        return np.asarray((indices + self.starts).reshape(-1, *self.shape), self.dtype)


@dataclass(frozen=True)
class Gaussian:
    """A normal draw, clipped to the bounds or squashed into them by tanh.

    An action on a bound stands for every draw that ends there, so it has the probability of that tail.
    """

    mean: Array
    std: Array
    low: Array
    high: Array
    squashed: bool

    def most_likely(self) -> Array:
        return self._actions(self.mean)

    def sample(self, uniform: Array) -> Array:
        noise = special.ndtri(np.maximum(uniform[:, : self.low.size], 2.0**-54)).reshape(self.mean.shape)
        return self._actions(self.mean + self.std * noise)

    def likelihood(self, actions: Array) -> Likelihood:
        score, logp = self._scores(actions)
        at_low, at_high = actions <= self.low, actions >= self.high
        if np.count_nonzero(on_bound := at_low | at_high):
            logp = np.where(on_bound, special.log_ndtr(np.where(at_low, score, -score)), logp)
        return Likelihood(_rows(logp).sum(axis=1), np.asarray(_rows(on_bound).all(axis=1)))

    def log_density(self, actions: Array) -> Array:
        """For logs that hold the draw from before clipping, with its plain density."""
        logp = self._scores(actions)[1]
        if self.squashed:
            logp = np.where((actions < self.low) | (actions > self.high), -np.inf, logp)
        return np.asarray(_rows(logp).sum(axis=1))

    def _actions(self, draws: Array) -> Array:
        if self.squashed:
            draws = self.low + (np.tanh(draws) + 1) * (self.high.astype(float) - self.low) / 2
        return np.asarray(draws.clip(self.low, self.high), dtype=self.low.dtype)

    def _scores(self, actions: Array) -> tuple[Array, Array]:
        """The standard score of the draw behind each action, and the action's log-density."""
        draws, log_slope = actions.astype(float), np.zeros(())
        if self.squashed:
            half = (self.high.astype(float) - self.low) / 2
            edge = 1 - float(np.finfo(self.low.dtype).epsneg)
            unit = ((draws - self.low) / half - 1).clip(-edge, edge)
            draws, log_slope = np.arctanh(unit), np.log(half) + np.log1p(-unit) + np.log1p(unit)
        score = (draws - self.mean) / self.std
        return score, -0.5 * score**2 - np.log(self.std) - _LOG_ROOT_2PI - log_slope


@dataclass(frozen=True)
class Uniform:
    """Any action strictly inside a box."""

    low: Array
    high: Array

    def sample(self, uniform: Array) -> Array:
        shares = uniform[:, : self.low.size].reshape(-1, *self.low.shape)
        actions = (self.low + shares * (self.high.astype(float) - self.low)).astype(self.low.dtype)
        return np.asarray(
            np.clip(actions, np.nextafter(self.low, self.high), np.nextafter(self.high, self.low))
        )

    def likelihood(self, actions: Array) -> Likelihood:
        inside = _rows((actions > self.low) & (actions < self.high)).all(axis=1)
        log_density = -np.log(self.high.astype(float) - self.low).sum()
        return Likelihood(np.where(inside, log_density, -np.inf), np.zeros(len(actions), bool))


@dataclass(frozen=True)
class Mixture:
    """`other` with probability `epsilon`, and otherwise `main`."""

    main: Distribution
    other: Distribution
    epsilon: float

    def sample(self, uniform: Array) -> Array:
        actions = self.main.sample(uniform).copy()
        explores = uniform[:, -1] < self.epsilon
        actions[explores] = self.other.sample(uniform)[explores]
        return actions

    def likelihood(self, actions: Array) -> Likelihood:
        main, other = self.main.likelihood(actions), self.other.likelihood(actions)
        with np.errstate(divide="ignore"):
            from_main, from_other = main.logp + np.log1p(-self.epsilon), other.logp + np.log(self.epsilon)
        is_mass = main.point_mass & (from_main > -np.inf)
        logp = np.where(is_mass & ~other.point_mass, from_main, np.logaddexp(from_main, from_other))
        return Likelihood(logp, is_mass | other.point_mass)
