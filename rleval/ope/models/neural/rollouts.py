"""A policy's value in the neural ensemble, and how far that may be from its value in the env."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from rleval.config.ope import Estimation
from rleval.ope.findings import Fit
from rleval.ope.intervals import sized
from rleval.ope.models.neural.dynamics import MEMBERS, NeuralDynamics, Noise
from rleval.policies.policy import Actor, Policy
from rleval.runtime import progress
from rleval.spaces import trees
from rleval.spaces.trees import Array

_FEWEST_ROLLOUTS, _MAX_STARTS = 120, 250
"""In each member, with noise and again without."""
_CHECKED_ROWS, _CHECKED_TIMES = 200, 60
_NEGLIGIBLE = 1e-6
_SHARED_BIAS, _MISFIT_BIAS = 0.015, 0.25
"""For what all members get wrong alike: a share of the value, and of the deviation of the returns."""
_NOISE_DOUBT = 0.75
"""Of what the noise changes in the value. Half of that would just reach the values with and without it."""


class _Played(NamedTuple):
    returns: Array
    """By member and rollout."""
    length: float
    """The mean discounted number of steps."""
    unsupported: float


def fit_by_rollouts(model: NeuralDynamics, policy: Policy, settings: Estimation) -> Fit:
    """Every member plays the same starts with the same random numbers, and so does every policy.

    What a network cannot predict may be the env's noise, or its own error, which the env does not suffer.
    A log cannot tell the two apart. So half of the rollouts have that noise, and half have none.
    """
    log = model.log
    starts = min(log.episodes, _MAX_STARTS)
    first = model.flat.rows[log.at[np.tile(log.starts[:starts], 2 * math.ceil(_FEWEST_ROLLOUTS / starts))]]
    with progress.stage("(rollouts)"):
        played = _play(model, Actor(policy, log.action_space, settings.mode), first, settings)
    value, by_member = float(played.returns.mean()), played.returns.mean(axis=1)
    by_start, spread = played.returns.reshape(-1, starts).mean(axis=0), float(played.returns.std())
    noisy, calm = (float(half.mean()) for half in np.hsplit(played.returns, 2))
    of_model = math.hypot(
        special.stdtrit(MEMBERS - 1, 0.975) * by_member.std(ddof=1),
        model.drift * played.length,
        _SHARED_BIAS * value,
        _MISFIT_BIAS * math.sqrt(model.misfit) * spread,
    )
    shared = np.r_[sized(by_member - value, of_model), _NOISE_DOUBT * (noisy - calm)]
    return Fit(
        model="ensemble",
        value=value,
        influence=(by_start - value) / starts,
        groups=np.arange(starts),
        episodes=log.episodes,
        steps=log.steps,
        allowance=math.hypot(*shared, played.unsupported * max(abs(value), spread)),
        shared=shared,
        unsupported=played.unsupported,
        misfit=model.misfit,
    )


def _play(model: NeuralDynamics, actor: Actor, first: Array, settings: Estimation) -> _Played:
    """A rollout stays in the batch, at its last state, until it has ended in every member."""
    log, generator = model.log, np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(0, 1)))
    rows, states = np.arange(MEMBERS * len(first)), np.tile(first, (MEMBERS, 1))
    returns, going, memory = np.zeros(len(rows)), np.ones(len(rows), bool), actor.initial_states(len(rows))
    length, checked, stride = 0.0, [], math.ceil(log.horizon / _CHECKED_TIMES)
    for time in range(log.horizon):
        discount, rollout = settings.gamma**time, rows % len(first)
        uniform = generator.random((len(first), log.actions[0].size + 1))[rollout]
        choices, memory = actor(model.flat.observations(states), memory, None)
        actions, noise = choices.sample(uniform), model.noise(generator, len(first))
        noise.normal[len(first) // 2 :] = 0
        step = model.step(states, actions, Noise(*(each[rollout] for each in noise)))
        returns[rows] += discount * going * step.rewards
        length += discount * going.sum() / len(returns)
        if time % stride == 0:
            asked = np.flatnonzero(going)[:: math.ceil(going.sum() / _CHECKED_ROWS)]
            checked.append((model.is_outside(states[asked], actions[asked]).mean(), discount * going.sum()))
        going &= ~step.ends
        kept = np.tile(going.reshape(MEMBERS, -1).any(axis=0), MEMBERS)
        rows, states, going = rows[kept], np.where(going[:, None], step.after, states)[kept], going[kept]
        memory = None if memory is None else trees.take(memory, kept)
        if not rows.size or discount < _NEGLIGIBLE:
            break
        progress.report(time, log.horizon, "timesteps")
    progress.report(log.horizon, log.horizon, "timesteps")
    shares, weights = zip(*checked, strict=True)
    return _Played(returns.reshape(MEMBERS, -1), length, float(np.average(shares, weights=weights)))
