"""Choosing a model of a log on held-out episodes. It is fitted once, and serves every policy."""

from functools import cached_property

import numpy as np
from scipy import signal

from rleval.config.ope import Estimation
from rleval.errors import InputError, explain
from rleval.ope.action_encoding import ActionEncoding, logged_codes
from rleval.ope.findings import CrossFit, Fit
from rleval.ope.logs.log import Log
from rleval.ope.models.cache import OneEntryCache
from rleval.ope.models.features import FourierFeatures, has_images
from rleval.ope.models.folds import GROUPS
from rleval.ope.models.linear import Linear
from rleval.ope.models.simulators import Simulator, simulator_of
from rleval.ope.models.table import MAX_CELLS, Table
from rleval.ope.target import Target
from rleval.policies.policy import Policy
from rleval.runtime import notices
from rleval.spaces.trees import Array

MAX_STEPS = 200_000
MIN_FOR_NETWORK = 500
_WELL_EXPLAINED = 0.05
_CLEARLY_BETTER = 0.95


class Models:
    def __init__(self, log: Log, encoding: ActionEncoding, settings: Estimation) -> None:
        self._log, self._encoding, self._settings = log, encoding, settings
        self._sample = log.head(MAX_STEPS, GROUPS)
        self._logged_value: dict[float, float] = {}

    @cached_property
    def _table(self) -> Table | None:
        kind = self._settings.model
        table = (
            Table.of(self._log, self._encoding, insist=kind == "table") if kind in ("auto", "table") else None
        )
        if table is None and kind == "table":
            raise InputError(f"model: a table takes discrete actions, and {MAX_CELLS} cells at most.")
        return table

    @cached_property
    def _simulator(self) -> Simulator | None:
        return None if self._table else simulator_of(self._sample, self._encoding, self._settings)

    @cached_property
    def _linear(self) -> Linear:
        log, settings, outcomes = self._sample, self._settings, _outcomes(self._sample)
        fourier = None
        if settings.model == "linear" or not (has_images(log) or settings.model == "network"):
            fourier = Linear(log, FourierFeatures(log, settings.seed), self._encoding, outcomes)
            is_settled = (
                settings.model in ("linear", "deep") or self._simulator or log.steps < MIN_FOR_NETWORK
            )
            if is_settled or fourier.errors[0] < _WELL_EXPLAINED or log.states.row_bytes == 1:
                return fourier
        from rleval.ope.models.network import NetworkFeatures

        codes = logged_codes(log, self._encoding)
        network = Linear(log, NetworkFeatures(log, codes, outcomes, settings), self._encoding, outcomes)
        return (
            fourier if fourier and network.errors.sum() > _CLEARLY_BETTER * fourier.errors.sum() else network
        )

    def by_backups(self, target: Target, gamma: float) -> tuple[Fit, CrossFit]:
        if self._table:
            return self._table.fit(target.codes, gamma)
        return self._linear.fit(self._log, target, gamma)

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
            log = self._log if self._table else self._sample
            codes = log.by_state(logged_codes(log, self._encoding))
            found = (
                self._table.fit(codes, gamma)[0].value if self._table else self._linear.value(codes, gamma)
            )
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


_cache: OneEntryCache[Models] = OneEntryCache()


def models_of(log: Log, encoding: ActionEncoding, settings: Estimation) -> Models:
    key = (log.digest, settings.model, settings.seed, settings.device)
    return _cache.get(key, lambda: Models(log, encoding, settings))
