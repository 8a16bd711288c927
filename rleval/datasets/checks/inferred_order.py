"""Checks of the order of a table that has no episode ids, step numbers, times or next observations."""

from collections.abc import Iterator

import numpy as np

from rleval.datasets.checks.continuity import depends_on_actions, interleaved
from rleval.datasets.checks.sample import MAX_STEPS, features_and_hashes, standardised
from rleval.datasets.failures import Failure
from rleval.spaces.trees import Array

_ADVICE = "Log `episode` and `step`, or `next_obs`."


def failures(observations: Array, ended: Array) -> Iterator[Failure]:
    if ended[0] and not ended[-1] and ended.sum() >= 20 and not (ended[1:] & ended[:-1]).any():
        detail = (
            "The first row ends an episode, though no other lasts one step, and the last row ends none. Do "
            "the flags mark the starts of episodes, or the rows run from the newest to the oldest? "
            f"{_ADVICE}"
        )
        yield Failure("ends_match_flags", "episodes", detail)
        return
    observations, ended = observations[:MAX_STEPS], ended[:MAX_STEPS]
    features = features_and_hashes(observations)[0]
    if failure := interleaved(features):
        yield failure
        return
    if envs := _envs_in_lockstep(ended):
        cause = f"flags always come {envs} at a time, as where {envs} envs take turns"
    elif _is_shuffled(features, ended):
        cause = (
            "the observation decides where episodes end, but has nothing to do with the one before, as in a "
            "shuffled replay buffer. An env that draws each observation anew looks the same"
        )
    else:
        return
    yield Failure("rows_follow", "episodes", f"The rows do not follow each other: {cause}. {_ADVICE}")


def of_single_steps(observations: Array, actions: Array) -> Iterator[Failure]:
    """For a table with no flags either. A bandit's contexts may drift, but not by its actions."""
    if depends_on_actions(
        features_and_hashes(observations[:MAX_STEPS])[0], features_and_hashes(actions[:MAX_STEPS])[0]
    ):
        yield Failure(
            "ends_match_flags",
            "episodes",
            "Each action decides how the observation changes in the next row, but no column says "
            "where episodes end, so each row counts as one. Add `episode` or `terminated`, or set "
            "`bandit: true`.",
        )


def _envs_in_lockstep(ended: Array) -> int | None:
    edges = np.flatnonzero(np.diff(ended, prepend=False, append=False))
    starts, sizes = edges[::2], (edges[1::2] - edges[::2])[:-1]
    if len(sizes) < 4 or sizes[0] < 2 or (sizes != sizes[0]).any() or (starts % sizes[0]).any():
        return None
    return int(sizes[0]) if len(sizes) >= 8 or not np.diff(starts, 2).any() else None


def _is_shuffled(features: Array, ended: Array) -> bool:
    if min(ended.sum(), (~ended).sum()) < 20 or not features.shape[1]:
        return False
    values = standardised(features).astype(float)
    values = standardised(np.hstack([values, values**2, ended[:, None]])).astype(float)
    root = np.sqrt(len(values))
    if np.abs(values[1:].T @ values[:-1]).max() > 5 * root:
        return False
    related = np.abs(values[:, -1] @ values[:, :-1]).max()
    return bool(related > max(6 * root, 0.3 * len(values)))
