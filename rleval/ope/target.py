"""What the target policy would do in the log's states."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rleval.config.fields import Mode
from rleval.config.ope import Estimation
from rleval.datasets import Dataset, runs
from rleval.errors import InputError
from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.logs.log import Log
from rleval.policies.distributions import Distribution, Gaussian
from rleval.policies.outputs import as_array
from rleval.policies.policy import Actor, Policy, takes_masks
from rleval.rollout import shared_workers
from rleval.runtime import progress
from rleval.runtime.threads import one_thread
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree

_SHARD_BYTES = 2**25
_SHARD_ROWS = 2**17


@dataclass(frozen=True)
class Target:
    codes: Array
    """By state: the mean encoding of its actions. With no model to fit, there are no columns."""
    drawn: Array
    """By state: one of its actions."""


@dataclass(frozen=True)
class _Shard:
    observations: Tree
    masks: Array | None
    actions: Array
    point_mass: Array | None
    seed: tuple[int, int]
    lengths: Array | None
    """Of the episodes, for a recurrent policy."""


def target_on(
    log: Log, policy: Policy, encoding: ActionEncoding | None, settings: Estimation
) -> tuple[Array, Target]:
    """The log-probability of each logged action under the policy, and what the policy does in each state.

    The log is cut into shards that do not depend on the workers, so neither does the result.
    """
    ask = partial(_run_policy, policy, log.action_space, settings.mode, settings.batch_size, encoding)
    rows = int(np.clip(_SHARD_BYTES // log.states.row_bytes, 1, _SHARD_ROWS))
    logp, drawn = (
        np.empty(log.state_count),
        np.empty((log.state_count, *log.actions.shape[1:]), np.float32),
    )
    codes, done = np.empty((log.state_count, encoding.width if encoding else 0), np.float32), 0
    with shared_workers(settings.execution) as workers:
        shards = _shards(log, rows, policy.is_recurrent, settings.seed)
        for part_logp, part in workers.map(ask, shards) if log.state_count > rows else map(ask, shards):
            here, done = slice(done, done + len(part_logp)), done + len(part_logp)
            logp[here], codes[here], drawn[here] = part_logp, part.codes, part.drawn
            progress.report(done, log.state_count, "timesteps")
    return logp[log.at], Target(codes, drawn)


def _shards(log: Log, size: int, whole_episodes: bool, seed: int) -> Iterator[_Shard]:
    actions = log.by_state(log.actions)
    point_mass = None if log.point_mass is None else log.by_state(log.point_mass)
    firsts, starts = log.at[log.starts], np.arange(0, log.state_count, size)
    if whole_episodes:
        starts = np.unique(firsts[np.searchsorted(firsts, starts, "right") - 1])
    for start, stop in zip(starts, [*starts[1:], log.state_count], strict=True):
        rows = np.arange(start, stop)
        yield _Shard(
            log.states[rows],
            None if log.masks is None else log.masks[rows],
            actions[rows],
            None if point_mass is None else point_mass[rows],
            (seed, int(start)),
            np.diff([*firsts[(start <= firsts) & (firsts < stop)], stop]) if whole_episodes else None,
        )


def _run_policy(
    policy: Policy, space: Space, mode: Mode, batch_size: int, encoding: ActionEncoding | None, shard: _Shard
) -> tuple[Array, Target]:
    actor, count = Actor(policy, space, mode), len(shard.actions)
    logp = np.empty(count)
    found = Target(np.empty((count, encoding.width if encoding else 0), np.float32), shard.actions.copy())
    uniform = np.random.default_rng(shard.seed).random((count, shard.actions[0].size + 1))
    with one_thread():
        for rows, choices in (_step_by_step if policy.is_recurrent else _in_batches)(
            actor, shard, batch_size
        ):
            point_mass = None if shard.point_mass is None else shard.point_mass[rows]
            logp[rows] = log_probabilities(choices, shard.actions[rows], point_mass, isinstance(space, Box))
            if encoding:
                found.codes[rows] = encoding.mean(choices)
                found.drawn[rows] = choices.sample(uniform[rows]).reshape(found.drawn[rows].shape)
    return logp, found


def log_probabilities(
    choices: Distribution, actions: Array, logged_mass: Array | None, is_continuous: bool
) -> Array:
    """A density over a probability, or the reverse, counts as no overlap."""
    if logged_mass is None and isinstance(choices, Gaussian):
        return choices.log_density(actions)
    logp, point_mass = choices.likelihood(actions)
    return np.where(point_mass == (not is_continuous if logged_mass is None else logged_mass), logp, -np.inf)


def _masks(shard: _Shard, rows: Array) -> Array | None:
    return None if shard.masks is None else shard.masks[rows]


def _in_batches(actor: Actor, shard: _Shard, batch_size: int) -> Iterator[tuple[Array, Distribution]]:
    for start in range(0, len(shard.actions), batch_size):
        rows = np.arange(start, min(start + batch_size, len(shard.actions)))
        yield rows, actor(trees.take(shard.observations, rows), None, _masks(shard, rows))[0]


def _step_by_step(actor: Actor, shard: _Shard, batch_size: int) -> Iterator[tuple[Array, Distribution]]:
    """A recurrent policy goes through episodes side by side, each with its own state."""
    assert shard.lengths is not None
    ends = np.cumsum(shard.lengths)
    for first in range(0, len(ends), batch_size):
        stops = ends[first : first + batch_size]
        rows = stops - shard.lengths[first : first + batch_size]
        state = actor.initial_states(len(rows))
        while rows.size:
            choices, state = actor(trees.take(shard.observations, rows), state, _masks(shard, rows))
            yield rows, choices
            going = rows + 1 < stops
            rows, stops, state = rows[going] + 1, stops[going], trees.take(state, going)


def implied_action_space(policy: Policy, dataset: Dataset) -> Space:
    """For a log and a policy that both name no space: what the actions and the policy's output imply."""
    episodes = dataset.with_unfinished
    actions = np.concatenate([each.actions for each in runs.pieces(episodes)])
    if "gaussian" in policy.output or (policy.output == "actions" and (actions.astype(float) % 1).any()):
        bound = 1.0 if policy.output == "squashed_gaussian" and dataset.origin.rescales_actions else np.inf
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
