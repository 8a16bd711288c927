"""Reasons not to trust a model, each with what would help."""

import math
from collections.abc import Iterator

import numpy as np

from rleval.ope.findings import CrossFit, Fit
from rleval.ope.intervals import Uncertain
from rleval.ope.logs.log import Log
from rleval.ope.models.folds import depends_on_time
from rleval.ope.trust import NEARER, about, rare_events, scale_of
from rleval.spaces.trees import Array

MAX_UNSUPPORTED, MAX_UNSUPPORTED_IN_ROLLOUTS = 0.05, {"dynamics": 0.25, "ensemble": 0.15}
TOLERANCE = 0.05
WIDEST, _HOPELESS = 0.25, 100
MIN_EVENTS = 5
_INEXACT, _EXTREME = 0.01, 0.05
_STEPS_TESTED = 2**20
STRETCH, MIN_OVERLAP, MIN_OVERLAPPING_STEPS, DRIFT = 10, 0.05, 100, 0.3


def support_doubts(fit: Fit) -> Iterator[str]:
    if fit.unsupported > MAX_UNSUPPORTED_IN_ROLLOUTS.get(fit.model, MAX_UNSUPPORTED):
        yield (
            f"In {fit.unsupported:.0%} of its play the target meets states or actions that the log lacks. "
            "A log with more exploration, or from a policy nearer the target, would help."
        )


def exploitation_doubts(fit: Fit, returns: Array) -> Iterator[str]:
    """Members share some of their errors, and over hundreds of steps a policy may ride on those."""
    if not (fit.model == "ensemble" and fit.misfit > _INEXACT):
        return
    low, high = np.quantile(returns, [_EXTREME, 1 - _EXTREME])
    if not low <= fit.value <= high:
        yield (
            f"The value lies beyond what most logged episodes earned, {low:.4g} to {high:.4g}, and the model "
            f"leaves {fit.misfit:.0%} of a step unexplained. It may come from the model's errors. {NEARER}"
        )


def backup_doubts(log: Log, fit: Fit, crossed: CrossFit, logged_value: float, gamma: float) -> Iterator[str]:
    """Backups take the observation for the whole state. If it is not, they miss what the log itself shows."""
    returns = log.returns(gamma)[: fit.episodes]
    mean, error = float(returns.mean()), float(returns.std()) / math.sqrt(len(returns))
    is_whole = (log.lengths[log.goes_on] == log.horizon).all()
    if is_whole and abs(logged_value - mean) > max(TOLERANCE * scale_of(mean, returns), 2 * error):
        yield (
            f"The model gives the logged actions a value of {logged_value:.4g}, but they earned {mean:.4g}. "
            "The observation may lack something that the outcome depends on, such as the time."
        )
    elif depends_on_time(
        log, np.arange(min(log.steps, _STEPS_TESTED)), crossed.residuals[:_STEPS_TESTED], gamma
    ):
        yield "The reward depends on the time, which the model cannot see. Put it into the observation."


def event_doubts(returns: Array) -> Iterator[str]:
    if (events := rare_events(returns)[0]) < MIN_EVENTS:
        yield (
            f"Only {events} logged episodes differ from the rest in what is estimated, so a model cannot "
            f"learn what brings that about. {NEARER}"
        )


def _overlap(distance: float, log: Log) -> float:
    """The share of the log's short stretches of steps that the target might have played."""
    return float((1 + distance) ** -min(log.lengths.mean(), STRETCH))


def distance_doubts(distance: float, log: Log) -> Iterator[str]:
    overlap = _overlap(distance, log)
    if overlap * log.steps < MIN_OVERLAPPING_STEPS or (log.horizon > 1 and overlap < MIN_OVERLAP):
        yield (
            "The target acts too unlike the behaviour policy for a fitted Q-function, and no importance "
            f"weights can check that. {NEARER}"
        )


def bias_allowance(distance: float, log: Log, returns: Array) -> float:
    """An allowance for the bias that builds up over backups. It grows as the target leaves the log."""
    return float(returns.std()) * max(0.01, (log.horizon > 1) * DRIFT * (1 - _overlap(distance, log)))


def disagreement(model: Uncertain, weighted: Uncertain, confidence: float) -> Iterator[str]:
    (low, high), (least, most) = model.interval(confidence), weighted.interval(confidence)
    if max(low - most, least - high) > 1e-4 * abs(weighted.value):
        yield (
            f"It disagrees with the importance weights, which give {weighted.value:.4g} and assume less. The "
            "observation may lack something that the outcome depends on."
        )


def width_doubts(value: float, ends: tuple[float, float], returns: Array) -> Iterator[str]:
    half = (ends[1] - ends[0]) / 2 / scale_of(value, returns)
    if half > _HOPELESS:
        yield f"Refits and allowances are far larger than the value, which says nothing. {NEARER}"
    elif half > WIDEST:
        yield (
            f"Refits and allowances reach {half:.0%} to either side, which says little. It would take at "
            f"least {about(len(returns) * (half / WIDEST) ** 2)} episodes, or a log nearer the target."
        )
