"""Fitted Q evaluation by ridge regression.

With X the design of the logged steps, and Y that of the states after them under the target, a backup is
theta_h = (X'X + ridge)^-1 X' (r + gamma Y theta_{h-1}). Only X'Y depends on the target, and no backup
touches the data again.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from rleval.ope.findings import CrossFit, Fit
from rleval.ope.logs.log import Log
from rleval.ope.models.features import subsample
from rleval.ope.models.folds import (
    UNKNOWN_NEXT_WEIGHT,
    group_by_episode,
    groups_of,
    held_out_groups,
    is_held_out,
    jackknife_influence,
    unexplained,
)
from rleval.ope.models.q_function import Design, PolicyValues
from rleval.ope.models.support import MAX_POINTS, MAX_QUESTIONS, Support
from rleval.ope.target import Target
from rleval.spaces.trees import Array

RIDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
_MAX_TRIAL_STEPS = 8000
_ALL, _TRIAL = -1, -2
"""Two fits. Each other one is numbered for the group that it leaves out."""


class Linear:
    def __init__(self, log: Log, design: Design, outcomes: Array) -> None:
        """`outcomes` has columns by step that good features predict. The first is the reward."""
        self._log, self._design, self._groups = log, design, groups_of(log)
        self._gram = np.zeros((len(self._groups), self._design.size, self._design.size))
        self._shown_gram = np.zeros_like(self._gram)
        self._moments = np.zeros((*self._gram.shape[:2], outcomes.shape[1]))
        for group, steps, rows in self._designs():
            known = log.has_next_state[steps]
            shown, unshown = (part.T @ part for part in (rows[known], rows[~known]))
            self._gram[group] += shown.astype(float) + unshown
            self._shown_gram[group] += shown.astype(float) + UNKNOWN_NEXT_WEIGHT * unshown
            self._moments[group] += rows.T.astype(float) @ outcomes[steps]
        self._solved: dict[tuple[int, float], tuple[Array, Array]] = {}
        self._trial = subsample(np.flatnonzero(is_held_out(log)), _MAX_TRIAL_STEPS)
        rows, truth = design.of_steps(log, self._trial), outcomes[self._trial]
        tried = [unexplained(rows @ self._solve(_TRIAL, ridge)[0] - truth, outcomes) for ridge in RIDGES]
        sizes, turn = np.linalg.eigh((rows.T @ rows).astype(float))
        self._basis = rows @ (turn / np.sqrt(sizes.clip(0) + max(0.01 * len(rows), 20)))
        self.errors = np.min(tried, axis=0)
        """For each outcome, the share of variance that the features leave unexplained."""

    def _designs(self) -> Iterator[tuple[int, Array, Array]]:
        for group, episodes in enumerate(self._groups):
            for steps in self._log.in_chunks(self._log.steps_of(episodes)):
                yield group, steps, self._design.of_steps(self._log, steps)

    def _kept(self, fit: int) -> Array:
        numbers = np.arange(len(self._groups))
        kept = numbers < len(numbers) - held_out_groups(self._log) if fit == _TRIAL else numbers != fit
        return np.asarray(kept if kept.any() else ~kept, float)

    def _solve(self, fit: int, ridge: float) -> tuple[Array, Array]:
        """The coefficients of the outcomes, and the inverse that backups need. Policies share both."""
        if (fit, ridge) not in self._solved:
            gram, shown, moments = (
                np.tensordot(self._kept(fit), each, 1)
                for each in (self._gram, self._shown_gram, self._moments)
            )
            penalty = np.diag(np.r_[1e-9, np.full(len(gram) - 1, ridge)])
            inverse = np.linalg.inv(shown + penalty * shown[0, 0]) if self._log.horizon > 1 else np.zeros(0)
            self._solved[fit, ridge] = np.linalg.solve(gram + penalty * gram[0, 0], moments), inverse
        return self._solved[fit, ridge]

    def _products(self, codes: Array) -> Array:
        """X'Y by group, as X'X + X'(Y - X): rounding would otherwise leak value at each step."""
        log, products = self._log, self._shown_gram.copy()
        for group, steps, design in self._designs() if log.horizon > 1 else ():
            after = log.following(steps)
            change = self._design(after, codes[after])
            change[log.terminates[steps]] = 0
            change -= design
            change[~log.has_next_state[steps]] *= UNKNOWN_NEXT_WEIGHT
            products[group] += design.T @ change
        return products

    def _coefficients(self, fit: int, ridge: float, products: Array, gamma: float) -> Array:
        """A row for each number of steps left, from 0 to the horizon, unless they settle or blow up."""
        (outcomes, inverse), horizon = self._solve(fit, ridge), self._log.horizon
        rewards = outcomes[:, 0].astype(np.float32)
        found = [np.zeros_like(rewards), rewards]
        if horizon > 1:
            backup = (gamma * inverse @ np.tensordot(self._kept(fit), products, 1)).astype(np.float32)
            while (
                len(found) <= horizon
                and 1e-6 * np.abs(found[-1]).max() < np.abs(found[-1] - found[-2]).max() < 1e20
            ):
                for _ in range(min(10, horizon + 1 - len(found))):
                    found.append(rewards + backup @ found[-1])
        return np.asarray(np.nan_to_num(found).clip(-1e25, 1e25))

    def _chosen(self, policy: PolicyValues, products: Array, gamma: float) -> tuple[float, float]:
        """The ridge with the least held-out Bellman error, and how far off its neighbours' values are."""
        tried = [self._coefficients(_TRIAL, ridge, products, gamma) for ridge in RIDGES]
        best = int(np.argmin(list(policy.losses(self._trial, tried, self._basis))))
        values = policy.first_values(
            range(min(self._log.episodes, 2000)), np.array([each[-1] for each in tried]).T
        ).mean(axis=0)
        return RIDGES[best], float(np.abs(values[max(best - 1, 0) : best + 2] - values[best]).max())

    @np.errstate(over="ignore", invalid="ignore")
    def value(self, codes: Array, gamma: float) -> float:
        policy, products = PolicyValues(self._design, self._log, codes, gamma), self._products(codes)
        coefficients = self._coefficients(_ALL, self._chosen(policy, products, gamma)[0], products, gamma)
        return float(policy.first_values(range(self._log.episodes), coefficients[-1]).mean())

    @np.errstate(over="ignore", invalid="ignore")
    def fit(self, whole: Log, target: Target, gamma: float) -> tuple[Fit, CrossFit]:
        """`whole` may have further episodes after those that the model is fitted to."""
        log, groups = self._log, group_by_episode(self._log)
        policy, products = (
            PolicyValues(self._design, whole, target.codes, gamma),
            self._products(target.codes),
        )
        ridge, allowance = self._chosen(policy, products, gamma)
        targets, residuals, weights = np.empty(log.steps), np.empty(whole.steps), []
        for fit, episodes in [*enumerate(self._groups), (_ALL, range(log.episodes, whole.episodes))]:
            coefficients = self._coefficients(fit, ridge, products, gamma)
            weights.append(coefficients[-1])
            for steps in whole.in_chunks(whole.steps_of(episodes)) if episodes else ():
                aims, values = policy.targets_and_values(steps, coefficients)
                residuals[steps] = aims - values
                if fit != _ALL:
                    targets[steps] = aims
        first, totals = np.empty(whole.episodes), np.empty((len(self._groups), len(weights)))
        for group, episodes in enumerate(self._groups):
            firsts = policy.first_values(episodes, np.array(weights).T)
            first[episodes.start : episodes.stop], totals[group] = firsts[:, group], firsts.sum(axis=0)
        if whole.episodes > log.episodes:
            first[log.episodes :] = policy.first_values(range(log.episodes, whole.episodes), weights[-1])
        sizes = np.bincount(groups)
        left_out = [self._kept(fit) @ totals[:, fit] / (self._kept(fit) @ sizes) for fit in range(len(sizes))]
        fitted = Fit(
            model=self._design.name,
            value=float(totals[:, _ALL].sum() / log.episodes),
            influence=jackknife_influence(np.array(left_out), groups),
            groups=groups,
            episodes=log.episodes,
            steps=log.steps,
            allowance=allowance,
            unsupported=self._unsupported(target.drawn, gamma),
            distance=self._distance(target.codes),
            misfit=float(unexplained(residuals[: log.steps], targets)),
        )
        return fitted, CrossFit(first, residuals)

    def smoothed(self, codes: Array) -> tuple[Array, Array]:
        """For some states: the codes, and what the features make of them."""
        states = subsample(self._log.at, MAX_POINTS)
        return codes[states], self._smoother(states, RIDGES[1])(codes[states])

    def _smoother(self, states: Array, ridge: float) -> Callable[[Array], Array]:
        """From values in these states to their regression on the features."""
        features = self._design.of_states(states).astype(float)
        gram = features.T @ features + ridge * len(states) * np.eye(features.shape[1])
        return lambda values: np.asarray(features @ np.linalg.solve(gram, features.T @ values))

    def _distance(self, codes: Array) -> float:
        """The shift of the mean action, against its spread in the log. It needs no probabilities."""
        log, encoding = self._log, self._design.encoding
        steps = subsample(np.arange(log.steps), MAX_POINTS)
        smooth, logged = self._smoother(log.at[steps], 1e-3), encoding.position(log.actions[steps])
        usual = smooth(logged)
        spread, wanted = logged - usual, codes[log.at[steps], : logged.shape[1]]
        precision = np.linalg.inv(spread.T @ spread / len(steps) + 1e-4 * np.eye(logged.shape[1]))
        # A behaviour that the features cannot follow makes the first too large, and noise the second.
        shifts = (wanted - usual, smooth(wanted - logged))
        return min(float(((each @ precision) * each).sum(axis=1).mean()) for each in shifts)

    def _points(self, steps: Array, actions: Array) -> Array:
        states = [self._design.features.position(rows) for rows in self._log.in_chunks(self._log.at[steps])]
        return np.hstack([np.concatenate(states), self._design.encoding.position(actions)])

    @cached_property
    def _support(self) -> Support:
        steps = subsample(np.arange(self._log.steps), MAX_POINTS)
        return Support(self._points(steps, self._log.actions[steps]), is_held_out(self._log)[steps])

    def _unsupported(self, drawn: Array, gamma: float) -> float:
        """One step away from the logged states is as far as this model can see."""
        steps = subsample(np.arange(self._log.steps), MAX_QUESTIONS)
        outside = self._support.is_outside(self._points(steps, drawn[self._log.at[steps]]))
        return float(np.average(outside, weights=gamma ** self._log.time[steps].astype(float) + 1e-12))
