"""The folds of episodes that they are chosen and refitted on, and measures of error."""

import math
from itertools import pairwise

import numpy as np
from scipy import special

from rleval.ope.logs.log import Log
from rleval.spaces.trees import Array

GROUPS = 20
UNKNOWN_NEXT_WEIGHT = 1e-6
"""A step whose next state is unknown counts only where no other step does."""


def groups_of(log: Log) -> list[range]:
    count = min(GROUPS, log.episodes)
    return [range(*ends) for ends in pairwise(log.episodes * np.arange(count + 1) // count)]


def group_by_episode(log: Log) -> Array:
    groups = groups_of(log)
    return np.repeat(np.arange(len(groups)), list(map(len, groups)))


def held_out_groups(log: Log) -> int:
    """Models are chosen by their error on this many groups, the last ones."""
    return math.ceil(len(groups_of(log)) / 5)


def is_held_out(log: Log) -> Array:
    """By step."""
    return np.asarray(group_by_episode(log)[log.episode] >= len(groups_of(log)) - held_out_groups(log))


def jackknife_influence(left_out: Array, groups: Array) -> Array:
    """From the values refitted without each group (Kott, 2001), widened as Student's t is."""
    count = len(left_out)
    if count < 2:
        return np.zeros(len(groups))
    student = special.stdtrit(count - 1, 0.975) / special.ndtri(0.975)
    of_group = (left_out.mean() - left_out) * math.sqrt((count - 1) / count) * student
    return np.asarray((of_group / np.sqrt(np.bincount(groups)))[groups])


def value_bounds(log: Log, gamma: float) -> tuple[Array, Array]:
    """For each number of steps left, the lowest and the highest return that the logged rewards allow."""
    steps = np.concatenate([[0.0], np.cumsum(gamma ** np.arange(log.horizon))])
    fewest = np.minimum(steps, 1) if log.terminates.any() else steps
    least, most = log.rewards.min(), log.rewards.max()
    return np.minimum(least * steps, least * fewest), np.maximum(most * steps, most * fewest)


def unexplained(errors: Array, values: Array) -> Array:
    """By column. What hardly varies is as good as explained."""
    return np.asarray(
        (errors**2).mean(axis=0) / (values.var(axis=0) + 1e-6 * (values**2).mean(axis=0) + 1e-30)
    )


def depends_on_time(log: Log, steps: Array, errors: Array, gamma: float) -> bool:
    """Whether a model's errors on these steps follow the clock, which it cannot see.

    So they do for a score that is paid at the time limit, or a goal that pays less the later it is reached.
    """
    time, returns = log.time[steps], log.returns(gamma)
    material = 0.05 * max(abs(returns.mean()), returns.std())
    is_last, ends = time == log.horizon - 1, log.terminates[steps]
    if is_last.any() and not is_last.all():
        last, others = (math.sqrt((errors[rows] ** 2).mean()) for rows in (is_last, ~is_last))
        if (
            last > 3 * others
            and last * gamma ** (log.horizon - 1) * (log.lengths == log.horizon).mean() > material
        ):
            return True
    for rows, in_log in ((ends, log.terminates), (~ends, ~log.terminates)):
        if rows.sum() > 16 and time[rows].std() > 0 and errors[rows].std() > 0:
            related = abs(np.corrcoef(time[rows], errors[rows])[0, 1])
            at_stake = (
                related * errors[rows].std() * (gamma ** log.time[in_log].astype(float)).sum() / log.episodes
            )
            if related > max(0.5, 4 / math.sqrt(rows.sum())) and at_stake > material:
                return True
    return False
