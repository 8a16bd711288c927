"""Whether the history, or the logged probability, predicts what the observation and the action do not.

Outcomes and clues are both reduced to what the observation and the action leave unexplained. Each clue, by
itself or times a part of those two, is then tested for a covariance with each outcome. Past rewards are no
clue: policies do not see them, so a cause of rewards alone biases nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse, special

from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.logs.log import Log
from rleval.ope.models.features import FourierFeatures, Standardizer, has_images
from rleval.ope.models.history import RATES, Summary, fading, products
from rleval.ope.models.q_function import Design
from rleval.ope.models.table import Table
from rleval.ope.models.trees import left_by_trees
from rleval.ope.trust import MIN_EFFECTIVE_EPISODES
from rleval.spaces.trees import Array

Source = Literal["earlier actions", "earlier observations", "logged probabilities"]
Outcome = Literal["reward", "next observation", "action"]

GLARING, SIGNIFICANT, SUSPICIOUS = 1e-12, 0.003, 0.02
_MAX_STEPS_IN_MOTION, _MAX_STEPS, _MAX_STEPS_IN_TABLE = 10_000, 30_000, 100_000
_MIN_EPISODES, _BLOCKS = 40, 100
_CROSSED = 4
_RIDGE = 1e-5
_ROUNDING = 1e-4
_SMOOTH = 0.5
_NOVEL_PROBABILITIES = 0.25

_Residuals = Callable[[Array, Array], Array]
"""From columns by step, and the steps on which they are known: what the observation and the action leave."""


class Clue(NamedTuple):
    source: Source
    outcome: Outcome
    chance: float
    """Of so strong a covariance where there is none, among all that were tried of its kind."""
    share: float
    """Of the outcome's variance, which it explains."""


class _Bar(NamedTuple):
    """What is material. A regression has errors of its own, which clues can predict too."""

    novelty: float
    """The share of a clue's variance that the observation and the action must leave."""
    of_reward: float
    of_others: float
    by_observations: float
    """The shares of variance that a clue must explain. The last is for observations that predict others."""

    def share(self, source: Source, outcome: Outcome) -> float:
        if outcome == "reward":
            return self.of_reward
        return self.by_observations if source == "earlier observations" else self.of_others


_IN_TABLE = _Bar(_ROUNDING, 0.0005, 0.0005, 0.0005)
_IN_REGRESSION = _Bar(0.05, 0.0005, 0.005, 0.005)
_IN_MOTION = _Bar(0.1, 0.03, 0.1, 0.3)
"""Where each observation follows from the last, as in physics, so does the regression's error."""


class _Columns(NamedTuple):
    residuals: Array
    """Each has a variance of 1."""
    shares: Array
    """Of the original columns' variances, which they hold."""

    @classmethod
    def of(cls, values: Array, left: _Residuals, known: Array, least: float = _ROUNDING) -> "_Columns":
        """Without those of which less than this share is left."""
        values = values[:, np.ptp(values[known], axis=0) > 0]
        scaled = (values - values[known].mean(axis=0)) / values[known].std(axis=0)
        residuals = left(scaled.astype(np.float32), known)
        shares = residuals.var(axis=0)
        return cls(residuals[:, shares > least] / np.sqrt(shares[shares > least]), shares[shares > least])


def clues_in(log: Log, encoding: ActionEncoding, table: Table | None) -> list[Clue]:
    """Those that are material and at least suspicious, the strongest first."""
    if log.logp is not None and not (np.isfinite(log.logp).all() and np.ptp(log.logp) > _ROUNDING):
        log = replace(log, logp=None)
    if log.episodes < MIN_EFFECTIVE_EPISODES or not (log.logp is not None or log.has_next_state.any()):
        return []
    if not table and has_images(log):
        return []
    sample = log.head(_MAX_STEPS_IN_TABLE if table else _MAX_STEPS_IN_MOTION, _MIN_EPISODES)
    test = _Test(sample, encoding, table)
    if test.bar is _IN_REGRESSION and sample is not log:  # A lower bar takes more steps.
        test = _Test(log.head(_MAX_STEPS, _MIN_EPISODES), encoding, table)
    return sorted([*test.of_history(), *test.of_probabilities()], key=lambda clue: -clue.share)


class _Test:
    def __init__(self, log: Log, encoding: ActionEncoding, table: Table | None) -> None:
        self._log, self._encoding, self._table = log, encoding, table
        self._summary, self._all = Summary(log, encoding), np.ones(log.steps, bool)
        self._taken, after = self._summary.actions(log.actions), log.following(np.arange(log.steps))
        if table:
            half, states = log.episode % 2, table.states[: log.state_count]
            self._left, worth = _after_means(2 * table.cells[: log.steps] + half), _worth(log, states, half)
            commonest = states[:, None] == np.argsort(-np.bincount(states))[:_CROSSED]
            seen, onward = np.hstack([worth, commonest]), worth[after] * ~log.terminates[:, None]
            seen = Standardizer(seen)(seen)
        else:
            design = Design(log, FourierFeatures(log, 0), encoding).of_steps(log, np.arange(log.steps))
            self._left, seen = (
                _after_regression(design),
                self._summary.observations(np.arange(log.state_count)),
            )
            onward = seen[after] - seen[log.at]
        self._seen, self.bar = seen[log.at], _IN_TABLE if table else _IN_REGRESSION
        self._outcomes: dict[Outcome, _Columns] = {
            "reward": _Columns.of(log.rewards[:, None], self._left, self._all)
        }
        if (known := log.has_next_state).any():
            self._outcomes["next observation"] = _Columns.of(np.c_[log.terminates, onward], self._left, known)
            if not table and (moves := (onward[known] != 0).any(axis=0)).any():
                errors = _Columns.of(seen[after][:, moves], self._left, known, least=0).shares
                self.bar = _IN_MOTION if errors.sum() < _SMOOTH * moves.sum() else self.bar
        self._logp = np.zeros((log.steps, 0)) if log.logp is None else log.logp[:, None]
        self._varying = _Columns.of(self._logp, self._left, self._all, self.bar.novelty)
        simple = np.hstack([np.ones((log.steps, 1), np.float32), self._taken])
        self._contexts = [simple, products(simple[:, :_CROSSED], self._seen[:, :_CROSSED])]

    def of_history(self) -> Iterator[Clue]:
        log, columns = self._log, partial(_Columns.of, known=self._all, least=self.bar.novelty)
        if log.lengths.max() == 1:
            return
        actions, elapsed = fading(self._taken, log.time), fading(np.ones((log.steps, 1)), log.time)
        changes = fading(self._seen, log.time) - products(elapsed, self._seen)
        found = [
            *self._clues("earlier actions", columns(actions, self._left), self._outcomes),
            *self._clues("earlier observations", columns(changes, self._left), self._outcomes),
        ]
        yield from found
        if found and not self._varying.shares.size:  # Then the probabilities cannot account for a memory.
            left = (
                _after_means(self._table.states[log.at])
                if self._table
                else _after_regression(np.vstack(list(map(FourierFeatures(log, 0), log.in_chunks(log.at)))))
            )
            chosen = _Columns.of(self._taken, left, self._all)
            yield from self._clues("earlier actions", columns(actions, left), {"action": chosen})

    def of_probabilities(self) -> Iterator[Clue]:
        """Several honest loggers make probabilities vary in a state too, but that predicts no outcome."""
        found = self._with_earlier(self._varying)
        if found and not self._table:  # They may be a function that the regression was too weak to follow.

            def left(values: Array, _: Array) -> Array:
                return left_by_trees(self._log, self._encoding, values[:, 0])[:, None]

            found = self._with_earlier(_Columns.of(self._logp, left, self._all, _NOVEL_PROBABILITIES))
        yield from found

    def _with_earlier(self, varying: _Columns) -> list[Clue]:
        """What the logger saw may show only in later steps."""
        if not varying.shares.size:
            return []
        by_action = products(varying.residuals, self._contexts[0][:, :_CROSSED])
        both = np.hstack([varying.residuals, fading(by_action, self._log.time)])
        return list(
            self._clues("logged probabilities", _Columns.of(both, self._left, self._all), self._outcomes)
        )

    def _clues(self, source: Source, clues: _Columns, outcomes: dict[Outcome, _Columns]) -> Iterator[Clue]:
        for (outcome, errors), contexts in product(outcomes.items(), self._contexts):
            if clues.shares.size and errors.shares.size and contexts.size:
                chances, shares = _covariances(self._log, clues.residuals, errors, contexts)
                bar = self.bar.share(source, outcome)
                counts = (shares > bar) & (chances < SUSPICIOUS)
                if counts.any():
                    yield Clue(source, outcome, float(chances[counts].min()), float(shares[counts].max()))


def _worth(log: Log, states: Array, half: Array) -> Array:
    """By state: the mean reward in it, and that of the steps after. Rare states get the average.

    Each half of the episodes gets the means of the other, so that its own rewards do not show in them.
    """
    backwards = log.rewards[::-1, None] - log.rewards.mean()
    later = fading(backwards, (log.lengths[log.episode] - 1 - log.time)[::-1], RATES[2:])
    here, count = 2 * states[log.at] + half, 2 * states.max() + 2
    visits = np.bincount(here, minlength=count) + 10
    means = [np.bincount(here, each[::-1, 0], count) / visits for each in (backwards, later)]
    return np.asarray(np.column_stack(means)[2 * states + 1 - log.by_state(half)])


def _after_means(cells: Array) -> _Residuals:
    def left(values: Array, known: Array) -> Array:
        members = sparse.csr_array((known.astype(float), (cells, np.arange(len(cells)))))
        means = members @ values / np.maximum(members.sum(axis=1), 1)[:, None]
        return np.asarray((values - means[cells]) * known[:, None], np.float32)

    return left


def _after_regression(design: Array) -> _Residuals:
    gram = sum((part.T @ part).astype(float) for part in np.array_split(design, 20))

    def left(values: Array, known: Array) -> Array:
        unknown, values = design[~known].astype(float), values * known[:, None]
        penalised = gram - unknown.T @ unknown + _RIDGE * len(design) * np.eye(design.shape[1])
        weights = np.linalg.solve(penalised, design.T @ values).astype(np.float32)
        return np.asarray((values - design @ weights) * known[:, None])

    return left


def _covariances(log: Log, clues: Array, errors: _Columns, contexts: Array) -> tuple[Array, Array]:
    """For each error, context and clue: the chance, by Bonferroni, and the share that is explained.

    The standard errors are from blocks of whole episodes.
    """
    blocks = min(_BLOCKS, log.episodes)
    edges = np.r_[log.starts[log.episodes * np.arange(blocks) // blocks], log.steps]
    by_block = [products(errors.residuals[a:b], contexts[a:b]).T @ clues[a:b] for a, b in pairwise(edges)]
    sums = np.array(by_block, float).reshape(blocks, len(errors.shares), -1)
    total, sizes = sums.sum(axis=0), ((contexts**2).T @ clues**2).ravel().astype(float) + 1e-6 * log.steps
    # Where events are rare, blocks that happen to have none would make the first too small.
    noise = np.maximum(blocks * sums.var(axis=0, ddof=1), sizes)
    chances = 2 * total.size * special.stdtr(blocks - 1, -np.abs(total) / np.sqrt(noise))
    return chances, total**2 / sizes / log.steps * errors.shares[:, None]
