"""Q as a table, for observations that recur."""

import math

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from rleval.ope.action_encoding import ActionEncoding, OneHot, logged_codes
from rleval.ope.findings import CrossFit, Fit
from rleval.ope.logs.log import Log
from rleval.ope.models.folds import (
    UNKNOWN_NEXT_WEIGHT,
    group_by_episode,
    jackknife_influence,
    unexplained,
    value_bounds,
)
from rleval.spaces import trees
from rleval.spaces.trees import Array

MAX_CELLS = 200_000
_MIN_RECURRING = 0.8
_FEW = 5


def distinct_states(log: Log, most: int) -> Array | None:
    """A number for each state, the same for equal ones, unless there are more than `most` numbers."""
    numbers: dict[int, int] = {}
    found = np.empty(log.state_count, np.int32)
    for rows in log.in_chunks(np.arange(log.state_count)):
        flat = trees.flatten(
            (log.states[rows], np.ones(len(rows), bool) if log.masks is None else log.masks[rows])
        )
        found[rows] = [numbers.setdefault(hash(row.tobytes()), len(numbers)) for row in flat + 0]
        if len(numbers) > most:
            return None
    return found


def recurs(cells: Array) -> bool:
    """Whether most steps are in a cell that has another step to learn from."""
    return bool((np.bincount(cells)[cells] > 1).mean() >= _MIN_RECURRING)


class Table:
    """The last axis of each array is the fit: one without each group of episodes, and then one to all."""

    def __init__(self, log: Log, states: Array, actions: Array) -> None:
        self._log, self.states, self._groups = log, states, group_by_episode(log)
        self._shape = (int(states.max()) + 1, int(actions.max()) + 1)
        self.cells = states[log.at].astype(int) * self._shape[1] + actions
        self._after = np.where(log.terminates, self._shape[0], states[log.following(np.arange(log.steps))])
        cells = self._shape[0] * self._shape[1]
        visits = self._totals(self.cells, cells, 1.0)
        self._visits = visits[:, -1]
        self._seen = (visits > 0).reshape(*self._shape, -1)
        self._rewards = self._totals(self.cells, cells, log.rewards) / np.maximum(visits, 1)
        moves, move = np.unique(self.cells * (self._shape[0] + 1) + self._after, return_inverse=True)
        self._source, self._destination = np.divmod(moves, self._shape[0] + 1)
        self._sum_by_cell = sparse.csr_array(
            (np.ones(len(moves)), (self._source, range(len(moves)))), (cells, len(moves))
        )
        counts = self._totals(move, len(moves), np.where(log.has_next_state, 1, UNKNOWN_NEXT_WEIGHT))
        self._chances = counts / np.maximum(
            (self._sum_by_cell @ counts)[self._source], UNKNOWN_NEXT_WEIGHT / 2
        )
        firsts = self._totals(self.cells // self._shape[1], self._shape[0], log.time == 0)
        self._firsts = firsts / firsts.sum(axis=0)

    @classmethod
    def of(cls, log: Log, encoding: ActionEncoding, *, insist: bool) -> "Table | None":
        if not (isinstance(encoding, OneHot) and encoding.is_joint):
            return None
        insist = insist or isinstance(log.observation_space, Discrete)
        most = MAX_CELLS // encoding.width
        states = distinct_states(log, most if insist else min(most, max(2, log.state_count // 2)))
        if states is None or not (codes := logged_codes(log, encoding)).any(axis=1).all():
            return None
        actions = codes.argmax(axis=1)
        is_tiny = states.max() < 2 or log.steps < 50
        return (
            cls(log, states, actions)
            if insist or is_tiny or recurs(states[log.at] * encoding.width + actions)
            else None
        )

    def _totals(self, places: Array, size: int, weights: Array | float) -> Array:
        count = self._groups[-1] + 1
        index = places * count + self._groups[self._log.episode]
        by_group = np.bincount(index, np.broadcast_to(weights, index.shape), size * count).reshape(
            size, count
        )
        whole = by_group.sum(axis=1, keepdims=True)
        return np.asarray(np.hstack([whole - by_group if count > 1 else whole, whole]))

    def fit(self, codes: Array, gamma: float) -> tuple[Fit, CrossFit]:
        log, policy = self._log, self._policy(codes)
        low, high = value_bounds(log, gamma)
        fits = self._seen.shape[2]
        values = np.zeros((self._shape[0] + 1, fits))  # The last row is for after termination.
        # By state: the chance of meeting an empty cell, and the error from it.
        unsupported = np.zeros((self._shape[0] + 1, 2))
        by_time = np.split(np.argsort(log.time, kind="stable"), np.cumsum(np.bincount(log.time))[:-1])
        residuals, targets, has_settled = np.empty(log.steps), np.empty(log.steps), False
        for left in range(1, log.horizon + 1):
            if not has_settled:
                before, was_unsupported = values.copy(), unsupported.copy()
                onward = self._sum_by_cell @ (self._chances * values[self._destination])
                q, spread = self._filled((self._rewards + gamma * onward).reshape(*self._shape, fits))
                q = q.clip(low[left], high[left])
                values[:-1] = np.einsum("sa,saf->sf", policy, q)
                values[:-1] += (1 - policy.sum(axis=1, keepdims=True)) * q.mean(axis=1)
                unsupported[:-1] = self._unsupported(policy, gamma * unsupported, spread)
                has_settled = np.allclose(before, values, 1e-13, 0) and np.allclose(
                    was_unsupported, unsupported, 1e-9, 0
                )
            if log.horizon - left < len(by_time):
                steps = by_time[log.horizon - left]
                fit = self._groups[log.episode[steps]]
                taken = q.reshape(-1, fits)[self.cells[steps], fit]
                targets[steps] = log.rewards[steps] + gamma * before[self._after[steps], fit]
                residuals[steps] = targets[steps] - taken
        found = (self._firsts * values[:-1]).sum(axis=0)
        chance, error = self._firsts[:, -1] @ unsupported[:-1]
        influence = jackknife_influence(found[:-1], self._groups)
        first = values[self.states[log.at[log.starts]], self._groups]
        allowance = 2 * math.hypot(error, self._hidden_error(policy, gamma, residuals))
        misfit = float(unexplained(residuals, targets))
        fitted = Fit(
            model="table",
            value=float(found[-1]),
            influence=influence,
            groups=self._groups,
            episodes=log.episodes,
            steps=log.steps,
            allowance=allowance,
            unsupported=chance,
            misfit=misfit,
        )
        return fitted, CrossFit(first, residuals)

    @property
    def actions(self) -> Array:
        return np.asarray(self.cells % self._shape[1])

    def smoothed(self, codes: Array) -> tuple[Array, Array]:
        """For the states that steps were taken in: the codes, and their means over equal states."""
        return codes[self._log.at], self._policy(codes)[self.states[self._log.at]]

    def _hidden_error(self, policy: Array, gamma: float, residuals: Array) -> float:
        """Refits see no noise in a cell whose steps are few or all alike, so it gets that of the others."""
        log, cells = self._log, len(self._visits)
        means = np.bincount(self.cells, log.rewards, cells) / np.maximum(self._visits, 1)
        varies = np.bincount(self.cells, ~np.isclose(log.rewards, means[self.cells]), cells) > 0
        varies |= np.bincount(self._source, minlength=cells) > 1
        if not varies.any():
            return 0.0
        noise = (residuals**2 * varies[self.cells]).sum() / (self._visits[self.cells] > 1).sum()
        present, used = self._firsts[:, -1], np.zeros(cells)
        for _ in range(log.horizon):
            taken = (present[:, None] * policy).ravel()
            used += taken
            moved = taken[self._source] * self._chances[:, -1]
            present = gamma * np.bincount(self._destination, moved, self._shape[0] + 1)[:-1]
            if present.sum() < 1e-9:
                break
        looks_exact = (self._visits > 0) & (~varies | (self._visits <= _FEW))
        return math.sqrt(noise * (used[looks_exact] ** 2 / self._visits[looks_exact]).sum())

    def _policy(self, codes: Array) -> Array:
        """Equal states differ only for a recurrent policy, or for the logged actions."""
        weights = np.full(len(codes), UNKNOWN_NEXT_WEIGHT)
        weights[self._log.at] = 1
        by_state = sparse.csr_array((weights, (self.states, np.arange(len(codes)))))
        policy = by_state @ codes / by_state.sum(axis=1)[:, None]
        total = policy.sum(axis=1, keepdims=True)
        return np.asarray(policy / np.where(total > 1 - 1e-5, total, 1))

    def _filled(self, q: Array) -> tuple[Array, Array]:
        """An empty cell gets its state's level plus what its action gains in other states.

        The spread, by state, is how far such a guess is from the cells that are not empty.
        """
        seen, tried = self._seen, self._seen.sum(axis=1, keepdims=True)
        compared = seen & (tried > 1)
        level = q.sum(axis=1, keepdims=True) / np.maximum(tried, 1)
        gain = ((q - level) * compared).sum(axis=0) / np.maximum(compared.sum(axis=0), 1)
        level = ((q - gain) * seen).sum(axis=1, keepdims=True) / np.maximum(tried, 1)
        typical = level.sum(axis=0) / (tried > 0).sum(axis=0)
        guess = np.where(tried > 0, level, typical) + gain
        off = (q - guess)[:, :, -1][compared[:, :, -1]]
        anywhere = q[:, :, -1][seen[:, :, -1]].std()
        spread = np.where(tried[:, 0, -1] > 0, np.sqrt((off**2).mean()) if off.size else anywhere, anywhere)
        return np.where(seen, q, guess), spread

    def _unsupported(self, policy: Array, later: Array, spread: Array) -> Array:
        onward = np.asarray(self._sum_by_cell @ (self._chances[:, -1:] * later[self._destination]))
        known = policy * self._seen[:, :, -1]
        empty = np.maximum(1 - known.sum(axis=1), 0)
        here = np.column_stack([empty, empty * spread])
        return np.asarray(np.einsum("sa,sak->sk", known, onward.reshape(*self._shape, 2)) + here)
