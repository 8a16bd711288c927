"""A policy's value in a model of the dynamics.

Rollouts from the logged first observations give what exact backups in that model would.
"""

import math

import numpy as np

from rleval.config.ope import Estimation
from rleval.ope.findings import Fit
from rleval.ope.intervals import sized
from rleval.ope.models.dynamics import Dynamics
from rleval.ope.models.ensemble import REFITS
from rleval.ope.models.trust import MAX_UNSUPPORTED_IN_ROLLOUTS
from rleval.policies.policy import Actor, Policy
from rleval.spaces import trees
from rleval.spaces.trees import Array

_ROLLOUTS = 1200
_MAX_STARTS = 2000
_PAIRED = 32
_CHECKED_ROLLOUTS, _CHECKED_TIMES = 200, 100
_NEGLIGIBLE = 1e-6
_THIN = 0.01
"""A target that leaves the log in more of its play is played in rival models too."""
_SHARED_BIAS = {False: 0.01, True: 0.03}
"""A share of the value, for what all refits get wrong alike. Noise can hide more of that."""


def fit_by_rollouts(model: Dynamics, policy: Policy, settings: Estimation) -> Fit:
    """Some rollouts are repeated in a refitted model, with the same start and random numbers.

    The gap within such pairs is the model's own error. Held-out errors are added to the steps of the
    repeats, and to all steps if they are the env's own noise.
    """
    log = model.log
    starts = min(log.episodes, _MAX_STARTS)
    is_certain = not model.is_noisy and (settings.mode == "greedy" or policy.output == "actions")
    count = starts * (1 if is_certain else math.ceil(_ROLLOUTS / starts))
    copy_of = np.r_[np.arange(count), np.arange(REFITS * _PAIRED) % count]
    members = np.repeat(np.arange(REFITS + 1), [count] + [_PAIRED] * REFITS)
    first = model.states[log.at[log.starts[copy_of % starts]]]
    actor = Actor(policy, log.action_space, settings.mode)
    returns, unsupported = _play(model, actor, first, copy_of, members, settings)
    by_start = returns[:count].reshape(-1, starts).mean(axis=0)
    gaps = (returns - returns[copy_of])[count:].reshape(REFITS, _PAIRED)
    shared = math.hypot(_reach(gaps), _SHARED_BIAS[model.is_noisy] * by_start.mean())
    allowance = math.hypot(shared, unsupported * returns.std())
    if _THIN < unsupported <= MAX_UNSUPPORTED_IN_ROLLOUTS["dynamics"] and model.rivals:
        some = np.arange(min(count, _CHECKED_ROLLOUTS))
        own, *others = (
            _play(each, actor, first[some], some, np.zeros_like(some), settings)[0]
            for each in (model, *model.rivals)
        )
        allowance = math.hypot(allowance, _reach(np.array(others) - own))
    return Fit(
        model="dynamics",
        value=float(by_start.mean()),
        influence=(by_start - by_start.mean()) / starts,
        groups=np.arange(starts),
        episodes=log.episodes,
        steps=log.steps,
        allowance=allowance,
        shared=sized(gaps.mean(axis=1), shared),
        unsupported=unsupported,
        misfit=model.misfit,
    )


def _reach(gaps: Array) -> float:
    """Twice the spread of the rows' means about 0, less what chance adds. A row is one other model's."""
    chance = gaps.var(axis=1, ddof=1) / gaps.shape[1] if gaps.shape[1] > 1 else 0
    return 2 * math.sqrt(max((gaps.mean(axis=1) ** 2 - chance).mean(), 0))


def _play(
    model: Dynamics, actor: Actor, states: Array, copy_of: Array, members: Array, settings: Estimation
) -> tuple[Array, float]:
    """The discounted returns, and the discounted chance of reaching a step unlike any in the log."""
    log, generator = model.log, np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(0, 1)))
    alive, returns = np.arange(len(states)), np.zeros(len(states))
    memory = actor.initial_states(len(alive))
    visited, stride = [], math.ceil(log.horizon / _CHECKED_TIMES)
    for time in range(log.horizon):
        uniform = generator.random((len(returns), log.actions[0].size + 1))
        choices, memory = actor(model.flat.observations(states), memory, None)
        actions, member = choices.sample(uniform[copy_of[alive]]), members[alive]
        drawn = (uniform[copy_of[alive], -1] * len(model.errors)).astype(int)
        noise = model.errors[drawn] * (model.is_noisy | (member > 0))[:, None]
        step = model.step(states, actions, member, noise)
        returns[alive] += settings.gamma**time * step.rewards
        if (rows := (alive < _CHECKED_ROLLOUTS) & ((time % stride == 0) | step.ends)).any():
            visited.append(
                (model.position(states[rows], actions[rows]), alive[rows], np.full(rows.sum(), time))
            )
        alive, states = alive[~step.ends], step.after[~step.ends]
        memory = None if memory is None else trees.take(memory, ~step.ends)
        if not alive.size or settings.gamma**time < _NEGLIGIBLE:
            break
    points, rollout, times = map(np.concatenate, zip(*visited, strict=True))
    left = np.zeros(min(_CHECKED_ROLLOUTS, len(returns)))
    np.maximum.at(left, rollout, model.support.is_outside(points) * settings.gamma ** times.astype(float))
    return returns, float(left.mean())
