"""Choosing a model of a log on held-out episodes. It is fitted once, and serves every policy."""

from functools import cached_property

import numpy as np
from gymnasium.spaces import Box
from scipy import signal

from rleval.config.ope import Estimation
from rleval.errors import InputError, explain
from rleval.ope.action_encoding import ActionEncoding, OneHot, logged_codes
from rleval.ope.findings import CrossFit, Fit
from rleval.ope.logs.log import Log
from rleval.ope.models.cache import FitCache
from rleval.ope.models.clues import Clue, clues_in
from rleval.ope.models.features import FourierFeatures, count_of_numbers, has_images
from rleval.ope.models.folds import GROUPS
from rleval.ope.models.history import Window, with_fading_means
from rleval.ope.models.linear import Linear
from rleval.ope.models.q_function import Design
from rleval.ope.models.shortfall import corrected
from rleval.ope.models.simulators import Simulator, is_long, simulator_of
from rleval.ope.models.table import MAX_CELLS, Table
from rleval.ope.models.trees import MAX_ACTIONS, MAX_NUMBERS, Trees, suits_trees
from rleval.ope.models.trust import distance_doubts
from rleval.ope.target import Target
from rleval.policies.policy import Policy
from rleval.runtime import notices
from rleval.spaces.trees import Array

MAX_STEPS = 200_000
MIN_FOR_NETWORK = 500
_WELL_EXPLAINED = 0.05
_CLEARLY_BETTER = 0.95
_TREES_BETTER = 0.99
_MAX_PREDICTIONS, _LONGEST_FOR_TREES = 10_000_000, 100
_MAX_NUMBERS_WITH_HISTORY = 256
_UNFOLLOWED = 0.1


class Models:
    def __init__(self, log: Log, encoding: ActionEncoding, settings: Estimation) -> None:
        self.log, self._encoding, self._settings = log, encoding, settings
        self._sample = log.head(MAX_STEPS, GROUPS)
        self._logged_value: dict[float, float] = {}
        self._windows: dict[Window, Models] = {}

    @cached_property
    def table(self) -> Table | None:
        kind = self._settings.model
        table = (
            Table.of(self.log, self._encoding, insist=kind == "table") if kind in ("auto", "table") else None
        )
        if table is None and kind == "table":
            raise InputError(f"model: a table takes discrete actions, and {MAX_CELLS} cells at most.")
        return table

    @cached_property
    def _simulator(self) -> Simulator | None:
        return None if self.table else simulator_of(self._sample, self._encoding, self._settings)

    @cached_property
    def _linear(self) -> Linear:
        log, settings, outcomes = self._sample, self._settings, _outcomes(self._sample)
        if settings.model == "trees":
            if not suits_trees(log, self._encoding):
                raise InputError(
                    f"model: trees take up to {MAX_ACTIONS} discrete actions, {GROUPS} episodes or more, "
                    f"and observations of up to {MAX_NUMBERS} numbers that are not images."
                )
            return self._on_trees(self._trees(outcomes), outcomes)
        fourier = None
        if settings.model == "linear" or not (has_images(log) or settings.model == "network"):
            fourier = Linear(log, Design(log, FourierFeatures(log, settings.seed), self._encoding), outcomes)
            is_settled = (
                settings.model in ("linear", "deep") or self._simulator or log.steps < MIN_FOR_NETWORK
            )
            if is_settled or fourier.errors[0] < _WELL_EXPLAINED or log.states.row_bytes == 1:
                return fourier
            is_small = self.log.steps * self._encoding.width <= _MAX_PREDICTIONS
            if is_small and log.horizon <= _LONGEST_FOR_TREES and suits_trees(log, self._encoding):
                trees = self._trees(outcomes)
                if trees.error < _TREES_BETTER * fourier.errors[0]:
                    return self._on_trees(trees, outcomes)
        from rleval.ope.models.network import NetworkFeatures

        codes = logged_codes(log, self._encoding)
        design = Design(log, NetworkFeatures(log, codes, outcomes, settings), self._encoding)
        network = Linear(log, design, outcomes)
        return (
            fourier if fourier and network.errors.sum() > _CLEARLY_BETTER * fourier.errors.sum() else network
        )

    def _trees(self, outcomes: Array) -> Trees:
        """They predict the reward and, where more follows, the rewards of the far future."""
        return Trees(self._sample, self._encoding, outcomes[:, ::3], self._settings.seed)

    def _on_trees(self, trees: Trees, outcomes: Array) -> Linear:
        log, features = self._sample, FourierFeatures(self._sample, self._settings.seed)
        return Linear(log, Design(log, features, self._encoding, trees.predictions(self.log)), outcomes)

    @cached_property
    def clues(self) -> list[Clue]:
        """The signs that the observation is not the whole state. They hold for every kind of model."""
        is_asked = self._settings.model in ("auto", "table")
        table = self.table if is_asked else Table.of(self.log, self._encoding, insist=False)
        return clues_in(self.log, self._encoding, table)

    def with_window(self, window: Window) -> "Models | None":
        """A table whose states hold the latest steps, if those still recur."""
        assert self.table
        if window not in self._windows:
            log = window.on(self.log, self.table.states, self.table.actions)
            self._windows[window] = self._on(log, "auto")
        return self._windows[window] if self._windows[window].table else None

    @cached_property
    def with_fading_means(self) -> "Models | None":
        """Backups on features of the observation and the history, unless another model is asked for."""
        log, kind = self.log, self._settings.model
        if kind not in ("auto", "linear", "network", "trees") or has_images(log):
            return None
        if count_of_numbers(log) > _MAX_NUMBERS_WITH_HISTORY:
            return None
        return self._on(with_fading_means(log, self._encoding), "linear" if kind == "auto" else kind)

    def _on(self, log: Log, kind: str) -> "Models":
        return Models(log, self._encoding, self._settings.model_copy(update={"model": kind}))

    def follows(self, target: Target) -> bool:
        """Whether the state that backups see tells what the target does."""
        codes, smoothed = (self.table or self._linear).smoothed(target.codes)
        allowed = 0 if self.table else _UNFOLLOWED * codes.var(axis=0).sum()
        return bool(((codes - smoothed) ** 2).sum(axis=1).mean() <= allowed + 1e-4)

    def by_backups(self, target: Target, gamma: float) -> tuple[Fit, CrossFit]:
        if self.table:
            return self.table.fit(target.codes, gamma)
        fit, crossed = self._linear.fit(self.log, target, gamma)
        if self.log.horizon == 1 and isinstance(self._encoding, OneHot) and self._encoding.is_joint:
            taken, errors = logged_codes(self._sample, self._encoding), crossed.residuals[: fit.steps]
            fit = corrected(fit, target.codes[: fit.steps], taken, self._sample.rewards, errors)
        return fit, crossed

    def by_network(self, linear: Fit, target: Target, settings: Estimation) -> Fit:
        """Neural FQE, if it is asked for or the target is too far from the log for the `linear` fit."""
        log = self._sample
        suits = isinstance(log.action_space, Box) and not has_images(log) and log.episodes >= GROUPS
        if settings.model == "deep" and not suits:
            raise InputError(
                f"model: deep takes continuous actions, {GROUPS} episodes or more, and no images."
            )
        is_far = linear.distance is not None and any(distance_doubts(linear.distance, log))
        if settings.model == "deep" or (settings.model == "auto" and suits and is_long(log) and is_far):
            from rleval.ope.models.neural.fqe import refitted  # torch is slow to import.

            return refitted(linear, log, self._encoding, target, settings)
        return linear

    def by_rollouts(self, policy: Policy, settings: Estimation) -> Fit | None:
        """None without a model of the dynamics, or if the policy cannot act on what that predicts."""
        if self._simulator:
            try:
                return self._simulator(policy, settings)
            except Exception as error:  # The policy is the user's code.
                problem = f"{policy.name} fails on predicted observations: {explain(error)}"
                if settings.model != "auto":
                    raise InputError(problem) from error
                notices.warn(f"{problem} FQE uses backups in place of its model of the dynamics.")
        return None

    def logged_value(self, gamma: float) -> float:
        """What backups give for the logged actions. A model that is right gives the log's mean return."""
        if gamma not in self._logged_value:
            log = self.log if self.table else self._sample
            codes = log.by_state(logged_codes(log, self._encoding))
            found = self.table.fit(codes, gamma)[0].value if self.table else self._linear.value(codes, gamma)
            self._logged_value[gamma] = found
        return self._logged_value[gamma]


def _outcomes(log: Log) -> Array:
    """By step: the reward and, where more follows, termination and the rewards of the near and far future."""
    if log.horizon == 1:
        return log.rewards[:, None]
    # An episode that was cut off would have gone on earning, and not dropped to nothing.
    futures = [
        np.concatenate(
            [
                signal.lfilter(
                    [1], [1, -discount], rewards[::-1], zi=[goes_on * rewards[-1] * discount / (1 - discount)]
                )[0][::-1]
                for rewards, goes_on in zip(np.split(log.rewards, log.starts[1:]), log.goes_on, strict=True)
            ]
        )
        for discount in (0.7, 0.95)
    ]
    return np.column_stack([log.rewards, log.terminates & log.has_next_state, *futures])


_cache: FitCache[Models] = FitCache()


def models_of(log: Log, encoding: ActionEncoding, settings: Estimation, owner: object) -> Models:
    """They are kept for as long as `owner` lives."""
    key = (log.digest, settings.model, settings.seed, settings.device)
    return _cache.get(owner, key, log.steps, lambda: Models(log, encoding, settings))
