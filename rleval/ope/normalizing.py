"""Whether a log's observations have been through the statistics that a policy applies to its input."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rleval.datasets import Dataset
from rleval.datasets.checks import ranges
from rleval.datasets.failures import Failure
from rleval.datasets.fitting import fitted
from rleval.errors import InputError
from rleval.ope.target import log_probabilities
from rleval.policies.normalization import Scale
from rleval.policies.policy import Actor, Policy
from rleval.policies.rllib.model import Module
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

_MIN_STEPS, _MAX_STEPS = 20, 1000
_SAME_POLICY = 0.05
"""The mean distance between log-probabilities."""


@dataclass(frozen=True)
class _Normalizing:
    bare: Policy
    """Takes normalized observations."""
    scales: Scale | dict[str, Scale]
    normalize: Callable[[Tree], Tree]


def normalized_once(policy: Policy, dataset: Dataset) -> tuple[Policy | None, list[Failure]]:
    """If the log is normalized: the policy without its statistics, and what is to be said of that."""
    stated = dataset.origin.normalized_observations
    if stated is False or not dataset.with_unfinished or (parts := _parts(policy)) is None:
        return None, []
    if stated:
        return parts.bare, []
    if _is_in_trained_space(dataset, policy):
        return None, []
    try:
        some = fitted(
            ranges.some_episodes(dataset, _MAX_STEPS), parts.bare.observation_space, policy.action_space
        )
        parts.bare.check_fit(some.observation_space, some.action_space, "log")
    except InputError:  # What is wrong is said when the log is fitted to the policy itself.
        return None, []
    seen = ranges.some_steps(some, "observations")
    if trees.count(seen) < _MIN_STEPS:
        return None, []
    once, twice = _distances_from_logged(parts, some, seen)
    if twice < once / 5 and twice < _SAME_POLICY:
        return None, []
    is_own_log = once < _SAME_POLICY and once < twice / 5 and twice > 1e-3
    if not (is_own_log or _looks_normalized(parts.scales, seen)):
        return None, []
    found = f"The log's observations are already normalized, so {policy.name} does not normalize them again."
    if once < _SAME_POLICY or once < twice / 2:
        return parts.bare, [Failure("normalized_once", "nothing", found)]
    doubt = (
        f"{found} Nothing shows that its own statistics were used. If they were, read the log with "
        "`normalized_observations: true`. If the observations are raw, say `false`."
    )
    return parts.bare, [Failure("normalized_once", "all", doubt)]


def _parts(policy: Policy) -> _Normalizing | None:
    model: Any = policy.model
    if isinstance(model, Module):
        for place, step in enumerate(model.steps):
            if isinstance(step, Scale):
                space = Box(-np.inf, np.inf, np.broadcast_shapes(np.shape(step.mean), np.shape(step.std)))
                bare = replace(model, steps=model.steps[place + 1 :])
                return _Normalizing(replace(policy, model=bare, observation_space=space), step, step)
        return None
    statistics = getattr(model, "statistics", None)
    if statistics is None or getattr(statistics, "scales", None) is None:
        return None
    without = copy.copy(model)
    without.statistics = None
    return _Normalizing(replace(policy, model=without), statistics.scales, statistics.normalize_obs)


def _is_in_trained_space(dataset: Dataset, policy: Policy) -> bool:
    """A wrapper that normalizes gives its env a space with no bounds."""
    space = dataset.observation_space
    return (
        dataset.origin.was_played_by_rleval
        and space == policy.observation_space
        and not (isinstance(space, Box) and not (space.bounded_below | space.bounded_above).any())
    )


def _distances_from_logged(parts: _Normalizing, some: Dataset, seen: Tree) -> tuple[float, float]:
    """Of the policy's log-probabilities, on the observations as they are and on normalized ones."""
    space, episodes = some.action_space, some.with_unfinished
    if space is None or parts.bare.is_recurrent or any(each.action_logp is None for each in episodes):
        return np.nan, np.nan
    actions, logged = (ranges.some_steps(some, name) for name in ("actions", "action_logp"))
    actor = Actor(parts.bare, space, "sample")

    def distance(observations: Tree) -> float:
        found = log_probabilities(actor(observations, None, None)[0], actions, None, isinstance(space, Box))
        return float(np.abs(found - logged).clip(max=5).mean())

    return distance(seen), distance(parts.normalize(seen))


def _looks_normalized(scales: Scale | dict[str, Scale], seen: Tree) -> bool:
    """Whether means and spreads are far nearer to what the statistics give than to what they take."""
    pairs = (
        [(scale, seen[key]) for key, scale in scales.items()]
        if isinstance(scales, dict)
        else [(scales, seen)]
    )
    from_raw, from_normalized = [], []
    for scale, values in pairs:
        mean, std = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        # RLlib's filter may only centre or only scale, and then says nothing of the other.
        centre, spread = (mean if np.ndim(scale.mean) == 0 else 0), (std if np.ndim(scale.std) == 0 else 1)
        raw = (
            (mean if np.ndim(scale.mean) == 0 else scale.mean),
            (std if np.ndim(scale.std) == 0 else scale.std),
        )
        from_raw.append(_distance(mean, std, *raw)[std > 0])
        from_normalized.append(_distance(mean, std, centre, spread)[std > 0])
    as_raw, as_normalized = np.concatenate(from_raw), np.concatenate(from_normalized)
    return bool(as_raw.size and as_raw.mean() > 2 * as_normalized.mean() + 0.1)


def _distance(mean: Array, std: Array, centre: Array | float, spread: Array | float) -> Array:
    with np.errstate(all="ignore"):
        return np.atleast_1d(
            np.abs(np.log(std / spread)) + np.log1p(np.abs(mean - centre) / np.maximum(std, spread))
        )
