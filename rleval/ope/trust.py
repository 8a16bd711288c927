"""What the rules of trust for weights and for models share. Each has its own `trust` module."""

import math

import numpy as np

from rleval.spaces.trees import Array

MIN_EFFECTIVE_EPISODES = 30
RARE = 0.2
NEARER = "More episodes, a behaviour policy nearer the target, or a shorter horizon would help."


def about(count: float) -> str:
    """Rounded up to two digits."""
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return f"{math.ceil(count / unit - 1e-6) * unit:,}"


def scale_of(value: float, returns: Array) -> float:
    """What an error is large or small against. For a value near 0 it is the spread between episodes."""
    return max(abs(value), float(np.nanstd(returns)), 1e-300)


def rare_events(returns: Array) -> tuple[int, float]:
    """How many episodes differ from the median return and, if those are rare, the range of the returns."""
    others = int((returns != np.quantile(returns, 0.5, method="lower")).sum())
    if np.isin(returns, (0, 1)).all() and returns.min() == 0:
        return others, 1.0
    return others, float(np.ptp(returns)) if others < RARE * len(returns) else 0.0


def one_episode_allowance(returns: Array) -> float:
    """Even a model with no error on a log of n episodes may be wrong in one episode of n."""
    return float(2 * returns.std() / len(returns) + 1e-6 * np.abs(returns).max())


def disagreement_with(value: float, values: list[float], returns: Array) -> float:
    """The distance from the median of all estimates."""
    if len(values) < 2:
        return math.nan
    return abs(value - (median := float(np.median(values)))) / scale_of(median, returns)
