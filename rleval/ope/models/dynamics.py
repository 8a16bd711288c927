"""A model of the next state, for logs in which that is predictable up to i.i.d. noise."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.logs.log import Log
from rleval.ope.models.ensemble import Ensemble, ridge
from rleval.ope.models.features import Fourier, UnsuitableModelError, subsample
from rleval.ope.models.flat import FlatStates
from rleval.ope.models.folds import unexplained
from rleval.ope.models.outcomes import RewardModel, TerminationModel
from rleval.ope.models.support import MAX_POINTS, Support
from rleval.spaces.trees import Array

_MAX_UNEXPLAINED = 0.01
_WIDTHS = (100, 300, 1000)
_MAX_NUMBERS = 32
_MIN_STEPS = 1000
_MAX_STEPS = 40_000
_RIDGES = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2)
_RIVALS = 2
_UNRELATED = 0.05
_RARE_JUMPS = 0.5
"""Rounding hides how the chance of a jump depends on the state, if this share of the steps has none."""
_JITTER = 1e-3
"""Noise on the inputs teaches the way back to where observations can lie, such as the circle of an angle's
cosine and sine. Without it a rollout drifts off."""


class Step(NamedTuple):
    after: Array
    rewards: Array
    ends: Array


class Dynamics:
    """States are observations as flat rows."""

    def __init__(self, log: Log, encoding: ActionEncoding, seed: int) -> None:
        self.log, self._encoding, self.flat = log, encoding, FlatStates(log, _MAX_NUMBERS)
        self._seed, self._generator, self.states = seed, np.random.default_rng(seed), self.flat.rows
        ensemble = Ensemble(log, self._generator)
        self._fit_changes(ensemble, self._smooth_steps(ensemble.held))
        before = self.states[log.at]
        position = self.position(before, log.actions)
        chunks = log.in_chunks(np.arange(log.steps))
        after = self.flat.constrained(
            before + np.vstack([self._fourier(position[at]) @ self._changes[0] for at in chunks])
        )
        self._endings = TerminationModel(ensemble, after)
        self._rewards = RewardModel(ensemble, self._fourier, position, after)
        steps = subsample(np.arange(log.steps), MAX_POINTS)
        self.support = Support(position[steps], ensemble.held[steps])

    @cached_property
    def rivals(self) -> list["Dynamics"]:
        """Fits on other random features. Refits share theirs, and so err alike where the log is thin."""
        found = []
        for seed in range(self._seed + 1, self._seed + 1 + _RIVALS):
            with suppress(UnsuitableModelError):
                found.append(Dynamics(self.log, self._encoding, seed))
        return found

    def _smooth_steps(self, held: Array) -> Array:
        """The steps whose next observation is known, except the few that were clipped to a bound."""
        steps = np.flatnonzero(self.log.has_next_state & ~self.log.terminates)
        after = self.states[self.log.following(steps)]
        at_bound = (after == self.flat.low) | (after == self.flat.high)
        steps = steps[
            ~(at_bound & (at_bound.sum(axis=0) < len(steps) / 10) & ~self.flat.is_whole).any(axis=1)
        ]
        if min(held[steps].sum() * 10, (~held[steps]).sum() * 1.25) < _MIN_STEPS:
            raise UnsuitableModelError(f"It takes about {_MIN_STEPS} steps whose next observation is known.")
        return subsample(steps, _MAX_STEPS)

    def _fit_changes(self, ensemble: Ensemble, steps: Array) -> None:
        """Takes more features for as long as that halves the error on held-out episodes."""
        log, held = self.log, ensemble.held[steps]
        before, after = self.states[log.at[steps]], self.states[log.following(steps)]
        jittered = before + _JITTER * self.states.std(axis=0) * self._generator.normal(size=before.shape)
        inputs, exact = self.position(jittered, log.actions[steps]), self.position(before, log.actions[steps])
        columns, left = np.arange(before.shape[1]), np.full(before.shape[1], np.inf)
        for width in (width for width in _WIDTHS if width * 8 <= len(steps)):
            fourier = Fourier(inputs.shape[1], width, (0.25, 2), self._generator)
            rows = subsample(np.flatnonzero(~held), max(10_000, 30 * width))
            design, trial = fourier(inputs[rows]).astype(float), fourier(exact[held])
            gram, moments = design.T @ design, design.T @ (after - jittered)[rows]
            errors = np.array(
                [
                    after[held] - self.flat.constrained(before[held] + trial @ ridge(gram, moments, each))
                    for each in _RIDGES
                ]
            )
            misfits = np.array([unexplained(each, after - before) for each in errors])
            if misfits.min(axis=0).max() > left.max() / 2:
                break
            chosen, left, self._fourier = misfits.argmin(axis=0), misfits.min(axis=0), fourier
            self.errors = errors[chosen, :, columns].T
            if left.max() < 1e-4:
                break
        self.misfit, inexact = float(left.max()), left > _MAX_UNEXPLAINED
        self.is_noisy = bool(inexact.any())
        if (inexact & self.flat.is_whole & ((self.errors == 0).mean(axis=0) > _RARE_JUMPS)).any():
            raise UnsuitableModelError("A whole number in the observation jumps now and then, by chance.")
        if self.is_noisy and not _is_iid_noise(
            self.errors[:, inexact], steps[held], self._fourier(exact[held])
        ):
            raise UnsuitableModelError(
                f"It leaves {self.misfit:.0%} of a step unexplained, and that is not plain noise."
            )
        sums = ensemble.sums(steps, self._fourier, inputs, after - jittered)
        self._changes = [
            np.array([ridge(*sums[member], each) for each in _RIDGES])[chosen, :, columns].T
            for member in ensemble.members
        ]

    def position(self, states: Array, actions: Array) -> Array:
        inputs = np.hstack([self.flat.standard(states), self._encoding.position(actions)])
        return np.asarray(inputs / np.float32(np.sqrt(inputs.shape[1])))

    def step(self, states: Array, actions: Array, members: Array, noise: Array) -> Step:
        """Each row by its own member of the ensemble. `members` is sorted."""
        position = self.position(states, actions)
        features, edges = self._fourier(position), np.searchsorted(members, range(len(self._changes) + 1))
        parts = [(each, slice(*edges[each : each + 2])) for each in np.flatnonzero(np.diff(edges)).tolist()]
        after = self.flat.constrained(
            states + noise + np.vstack([features[at] @ self._changes[each] for each, at in parts])
        )
        inputs = self._endings.inputs(after)
        ends = np.concatenate([self._endings(each, inputs[at]) for each, at in parts])
        rewards = [self._rewards(each, features[at], position[at], after[at], ends[at]) for each, at in parts]
        return Step(after, np.concatenate(rewards), ends)


def _is_iid_noise(errors: Array, steps: Array, features: Array) -> bool:
    """Whether the errors are uncorrelated in time, and their size does not depend on the state."""
    follows = np.flatnonzero(np.diff(steps) == 1)
    scaled, chance = (errors - errors.mean(axis=0)) / errors.std(axis=0), 4 / np.sqrt(max(len(follows), 1))
    if np.abs(scaled[follows].T @ scaled[follows + 1]).max() > max(_UNRELATED, chance) * len(follows):
        return False
    sizes, half = np.abs(scaled), len(scaled) // 2
    known = features[:half].astype(float)
    predicted = features[half:] @ ridge(known.T @ known, known.T @ sizes[:half], 1e-2)
    return bool((unexplained(sizes[half:] - predicted, sizes[half:]) > 1 - _UNRELATED).all())
