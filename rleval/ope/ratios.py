"""How much likelier the target policy makes each logged action than the behaviour policy did."""

from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rleval import progress, trees
from rleval.config.fields import Mode
from rleval.datasets import Dataset
from rleval.errors import InputError
from rleval.ope.log import Log
from rleval.policies.distributions import Distribution, Gaussian
from rleval.policies.outputs import as_array
from rleval.policies.policy import Actor, Policy, takes_masks
from rleval.spaces import Space
from rleval.trees import Array


def log_ratios(policy: Policy, log: Log, action_space: Space, mode: Mode, batch_size: int) -> Array:
    assert log.logp is not None
    if not np.isfinite(log.logp).all():
        raise InputError(
            "The log's action_logp holds NaN or infinity, but a logged action must have been possible."
        )
    actor = Actor(policy, action_space, mode)
    batches = _in_step(actor, log, batch_size) if policy.is_recurrent else _in_rows(actor, log, batch_size)
    target, done = np.empty(len(log.logp)), 0
    for rows, choices in batches:
        target[rows] = _log_probabilities(choices, log, rows, isinstance(action_space, Box))
        done += len(rows)
        progress.report(done, len(target), "timesteps")
    return target - log.logp


def _log_probabilities(choices: Distribution, log: Log, rows: Array, is_continuous: bool) -> Array:
    """Of the same kind as the log's. A density over a probability, or the reverse, counts as no overlap."""
    actions = log.actions[rows]
    if log.point_mass is None and isinstance(choices, Gaussian):
        return choices.log_density(actions)
    logp, point_mass = choices.likelihood(actions)
    logged_mass = not is_continuous if log.point_mass is None else log.point_mass[rows]
    return np.where(point_mass == logged_mass, logp, -np.inf)


def _masks(log: Log, rows: Array) -> Array | None:
    return None if log.masks is None else log.masks[rows]


def _in_rows(actor: Actor, log: Log, batch_size: int) -> Iterator[tuple[Array, Distribution]]:
    for start in range(0, len(log.actions), batch_size):
        rows = np.arange(start, min(start + batch_size, len(log.actions)))
        yield rows, actor(trees.take(log.observations, rows), None, _masks(log, rows))[0]


def _in_step(actor: Actor, log: Log, batch_size: int) -> Iterator[tuple[Array, Distribution]]:
    """A recurrent policy goes through episodes side by side, each with its own state."""
    ends = np.cumsum(log.lengths)
    for first in range(0, len(ends), batch_size):
        stops = ends[first : first + batch_size]
        rows = stops - log.lengths[first : first + batch_size]
        state = trees.stack([actor.initial_state() for _ in rows])
        while rows.size:
            choices, state = actor(trees.take(log.observations, rows), state, _masks(log, rows))
            yield rows, choices
            going = rows + 1 < stops
            rows, stops, state = rows[going] + 1, stops[going], trees.take(state, going)


def implied_action_space(policy: Policy, dataset: Dataset) -> Space:
    """For a log and a policy that both name no space: what the actions and the policy's output imply."""
    episodes = dataset.with_unfinished
    actions = np.concatenate([episode.actions for episode in episodes])
    if "gaussian" in policy.output or (policy.output == "actions" and (actions.astype(float) % 1).any()):
        bound = 1.0 if policy.output == "squashed_gaussian" and dataset.origin.preprocessed else np.inf
        return Box(-bound, bound, actions.shape[1:], np.float64)
    if policy.output == "actions":
        return MultiDiscrete(
            np.full(actions.shape[1:] or 1, 2**40), start=np.full(actions.shape[1:] or 1, -(2**39))
        )
    if actions[0].size > 1 or actions.min() < 0:
        raise InputError(
            "The log names no action space, and its actions are not single numbers from 0 up. Pass `env`, so "
            "that the policy's outputs can be matched to them."
        )
    model, masks = policy.model, episodes[0].action_masks
    inputs = [trees.take(episodes[0].observations, np.arange(1))]
    if hasattr(model, "initial_state"):
        inputs.append(trees.stack([trees.apply(as_array, model.initial_state())]))
    returned = model(
        *inputs, **({"masks": None if masks is None else masks[:1]} if takes_masks(model) else {})
    )
    return Discrete(as_array(returned[0] if policy.is_recurrent else returned).size)
