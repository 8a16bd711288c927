"""Choosing a model of the dynamics, in which a policy is played, and playing it there."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from rleval.config.ope import Estimation
from rleval.errors import InputError
from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.findings import Fit
from rleval.ope.logs.log import Log
from rleval.ope.models.dynamics import Dynamics
from rleval.ope.models.features import UnsuitableModelError, subsample
from rleval.ope.models.flat import FlatStates
from rleval.ope.models.folds import unexplained
from rleval.ope.models.rollouts import fit_by_rollouts
from rleval.policies.policy import Policy

Simulator = Callable[[Policy, Estimation], Fit]

_MAX_NUMBERS = 128
_LONG_LOG, _LONG_EPISODE = 10_000, 20
_EXACT = 5e-4
_MOSTLY = 0.5


def is_long(log: Log) -> bool:
    """Whether a network is worth its time: there is much to learn from, and errors add up over many steps."""
    return log.steps >= max(_LONG_LOG, _LONG_EPISODE * log.episodes)


def simulator_of(log: Log, encoding: ActionEncoding, settings: Estimation) -> Simulator | None:
    """Regression takes seconds and networks a minute, so those are kept for where it falls short."""
    kind, regression = settings.model, None
    try:
        if kind == "dynamics":
            return partial(fit_by_rollouts, Dynamics(log, encoding, settings.seed))
        if kind == "ensemble":
            return _ensemble(log, FlatStates(log, _MAX_NUMBERS), encoding, settings)
    except UnsuitableModelError as error:
        raise InputError(f"model: a model of the dynamics does not suit this log. {error}") from None
    if kind != "auto":
        return None
    with suppress(UnsuitableModelError):
        regression = Dynamics(log, encoding, settings.seed)
    if is_long(log) and not (regression and (regression.is_noisy or regression.misfit < _EXACT)):
        with suppress(UnsuitableModelError):
            if _moves_by_laws(log, flat := FlatStates(log, _MAX_NUMBERS), encoding):
                return _ensemble(log, flat, encoding, settings)
    return partial(fit_by_rollouts, regression) if regression else None


def _moves_by_laws(log: Log, flat: FlatStates, encoding: ActionEncoding) -> bool:
    """Whether the observation has real numbers, and a linear map mostly predicts their next values."""
    steps = subsample(np.flatnonzero(log.has_next_state & ~log.terminates), _LONG_LOG)
    before, after = (flat.standard(flat.rows[each]) for each in (log.at[steps], log.following(steps)))
    inputs = np.column_stack([np.ones(len(steps)), before, encoding.position(log.actions[steps])])
    after = after[:, ~flat.is_whole]
    if not after.size:
        return False
    return bool(unexplained(after - inputs @ np.linalg.lstsq(inputs, after)[0], after).mean() < _MOSTLY)


def _ensemble(log: Log, flat: FlatStates, encoding: ActionEncoding, settings: Estimation) -> Simulator:
    from rleval.ope.models.neural import dynamics, rollouts  # torch is slow to import.

    return partial(rollouts.fit_by_rollouts, dynamics.NeuralDynamics(log, flat, encoding, settings))
