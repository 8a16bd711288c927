"""Reasons not to trust an estimate, each with what would help."""

import math
from collections.abc import Iterator

import numpy as np

from rleval.ope.bootstrap import Uncertain
from rleval.ope.diagnostics import WeightFigures
from rleval.ope.estimators import WeightedSteps
from rleval.ope.fqe.fit import CrossFit, Fit, depends_on_time
from rleval.ope.log import Log
from rleval.spaces.trees import Array

MIN_EFFECTIVE_EPISODES = 30
MEAN_WEIGHT_TOLERANCE = 0.05
UNSEEN_ACTIONS_PER_EPISODE = 0.001
HEAVIEST_TAIL, LARGEST_SHARE = 0.7, 0.05
MOST_UNSUPPORTED, MOST_UNSUPPORTED_IN_DYNAMICS = 0.05, 0.25
TOLERANCE = 0.05
WIDEST = 0.25
RARE, LEAST_EVENTS = 0.2, 5
STRETCH, LEAST_OVERLAP, LEAST_OVERLAPPING_STEPS, DRIFT = 10, 0.05, 100, 0.3

NEARER = "More episodes, a behaviour policy nearer the target, or a shorter horizon would help."


def scale_of(value: float, returns: Array) -> float:
    """What an error is large or small against. For a value near 0 it is the spread between episodes."""
    return max(abs(value), float(np.nanstd(returns)), 1e-300)


def weight_doubts(steps: WeightedSteps, figures: WeightFigures, where_certain: Array) -> Iterator[str]:
    """`where_certain` are the log-ratios of steps at which the behaviour policy had no other choice."""
    episodes = len(steps.rows.lengths)
    if -np.expm1(where_certain).sum() / episodes > UNSEEN_ACTIONS_PER_EPISODE:
        yield (
            "The log gives its actions probability 1 where the target would also take others, so it says "
            "nothing about those. Collect in mode sample or with epsilon, and log the probability under that."
        )
    if figures.ess < MIN_EFFECTIVE_EPISODES - 1e-6:
        yield (
            f"The effective sample size is {figures.ess:.1f} of {episodes} episodes, below "
            f"{MIN_EFFECTIVE_EPISODES}. {NEARER}"
        )
        return
    share = 1 / steps.relative_weights.sum()
    if figures.weight_tail > HEAVIEST_TAIL and share > LARGEST_SHARE:
        yield (
            f"The weights have a heavy tail (shape {figures.weight_tail:.2f}), and one episode carries "
            f"{share:.0%} of them, so larger ones are still to come. {NEARER}"
        )
    # Right probabilities on a log that covers the target's actions make the weights average 1.
    mean, error = (
        figures.mean_weight,
        figures.max_weight * steps.relative_weights.std(ddof=1) / math.sqrt(episodes),
    )
    if not math.isfinite(mean) or abs(mean - 1) > max(3 * error, MEAN_WEIGHT_TOLERANCE):
        yield (
            f"The weights average {mean:.3g}, not 1: the target takes actions that the log lacks, or the "
            "logged probabilities are wrong."
        )


def unnormalised_doubts(figures: WeightFigures) -> Iterator[str]:
    """Whatever the cause, chance included, a plain mean of weighted values is off by about that factor."""
    if abs(figures.mean_weight - 1) > 2 * MEAN_WEIGHT_TOLERANCE:
        yield f"The weights average {figures.mean_weight:.2f}, which scales this estimate. Use `wis`."


def support_doubts(fit: Fit) -> Iterator[str]:
    if fit.unsupported > (MOST_UNSUPPORTED_IN_DYNAMICS if fit.model == "dynamics" else MOST_UNSUPPORTED):
        yield (
            f"In {fit.unsupported:.0%} of its play the target meets states or actions that the log lacks. "
            "A log with more exploration, or from a policy nearer the target, would help."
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
    elif depends_on_time(log, np.arange(log.steps), crossed.residuals, gamma):
        yield "The reward depends on the time, which the model cannot see. Put it into the observation."


def rare_events(returns: Array) -> tuple[int, float]:
    """Where most episodes give one value: how many do not, and by how much they might differ."""
    values, counts = np.unique(returns, return_counts=True)
    others = len(returns) - int(counts.max())
    if np.isin(values, (0, 1)).all() and values.min() == 0:
        return others, 1.0
    return others, float(np.ptp(values)) if others < RARE * len(returns) else 0.0


def event_doubts(returns: Array) -> Iterator[str]:
    if (events := rare_events(returns)[0]) < LEAST_EVENTS:
        yield (
            f"Only {events} logged episodes differ from the rest in what is estimated, so a model cannot "
            f"learn what brings that about. {NEARER}"
        )


def surprise(returns: Array) -> float:
    """Even a model with no error on the log may be wrong in one episode of as many as were logged."""
    return float(2 * returns.std() / len(returns) + 1e-6 * np.abs(returns).max())


def _overlap(distance: float, log: Log) -> float:
    """The share of the log's short stretches of steps that the target might have played."""
    return float((1 + distance) ** -min(log.lengths.mean(), STRETCH))


def distance_doubts(distance: float, log: Log) -> Iterator[str]:
    overlap = _overlap(distance, log)
    if overlap * log.steps < LEAST_OVERLAPPING_STEPS or (log.horizon > 1 and overlap < LEAST_OVERLAP):
        yield (
            "The target acts too unlike the behaviour policy for a fitted Q-function, and no importance "
            f"weights can check that. {NEARER}"
        )


def drift(distance: float, log: Log, returns: Array) -> float:
    """An allowance for the bias that builds up over backups. It grows as the target leaves the log."""
    return float(returns.std()) * max(0.01, (log.horizon > 1) * DRIFT * (1 - _overlap(distance, log)))


def disagreement(model: Uncertain, weighted: Uncertain, confidence: float) -> Iterator[str]:
    (low, high), (least, most) = model.interval(confidence), weighted.interval(confidence)
    if max(low - most, least - high) > 1e-4 * abs(weighted.value):
        yield (
            f"It disagrees with the importance weights, which give {weighted.value:.4g} and assume less. The "
            "observation may lack something that the outcome depends on."
        )


def disagreement_with(value: float, values: list[float], returns: Array) -> float:
    """The distance from the median of all estimates."""
    if len(values) < 2:
        return math.nan
    return abs(value - (median := float(np.median(values)))) / scale_of(median, returns)


def width_doubts(value: float, ends: tuple[float, float], returns: Array) -> Iterator[str]:
    if (half := (ends[1] - ends[0]) / 2 / scale_of(value, returns)) > WIDEST:
        yield f"Refits and allowances reach {half:.0%} to either side, which says little. {NEARER}"
