"""An ensemble of neural models of the next state, for dynamics with contacts, crashes and uneven noise."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rleval.config.ope import Estimation
from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.logs.log import Log
from rleval.ope.models.dynamics import Step
from rleval.ope.models.features import UnsuitableModelError, subsample
from rleval.ope.models.flat import FlatStates
from rleval.ope.models.folds import depends_on_time, unexplained
from rleval.ope.models.neural.network import Examples
from rleval.ope.models.neural.training import trained
from rleval.runtime.devices import torch_device
from rleval.runtime.threads import one_thread
from rleval.spaces.trees import Array

MEMBERS = 6
_FOLDS = 12
"""Each member is fitted without one of this many parts of the episodes."""
_MIN_STEPS = 1000
_STEPS_PER_UPDATE, _MAX_UPDATES = 10, 3000
_BEFORE_END, _REPEATS = 3, 8
"""The few steps before a termination are drawn this many times as often, and weigh that much less."""
_FINE = 0.01
"""Inputs also come on a logarithmic scale down to this share of their spread, to tell rest from motion."""
_HELD_STEPS, _REPLAYED = 2000, 20
_USUAL = 0.99


class Noise(NamedTuple):
    uniform: Array
    normal: Array
    rounding: Array


class NeuralDynamics:
    """States are observations as flat rows."""

    def __init__(self, log: Log, flat: FlatStates, encoding: ActionEncoding, settings: Estimation) -> None:
        self.log, self._encoding, self.flat = log, encoding, flat
        self._device, rows = torch_device(settings.device), self.flat.rows
        self._is_flag = np.asarray(np.isin(rows, (0, 1)).all(axis=0))
        self._is_count = self.flat.is_whole & ~self._is_flag
        steps = np.flatnonzero(log.has_next_state)
        if len(steps) < _MIN_STEPS:
            raise UnsuitableModelError(f"It takes {_MIN_STEPS} steps whose next observation is known.")
        is_late = ~log.goes_on[log.episode] & (log.lengths[log.episode] - log.time <= _BEFORE_END)
        repeats, fold = np.where(is_late[steps], _REPEATS, 1), log.episode[steps] % _FOLDS
        examples = self._examples(steps, 1 / repeats)
        pools = [np.repeat(np.arange(len(steps)), repeats * (fold != each)) for each in range(MEMBERS)]
        updates = min(len(steps) // _STEPS_PER_UPDATE, _MAX_UPDATES)
        with one_thread():
            self._network = trained(examples, list(map(torch.as_tensor, pools)), updates, settings.seed)
        size = min(_HELD_STEPS, int(np.bincount(fold, minlength=MEMBERS)[:MEMBERS].min()))
        held = np.array([subsample(np.flatnonzero(fold == each), size) for each in range(MEMBERS)])
        self._judge(examples.take(torch.as_tensor(held)), steps[held].ravel())
        self.drift = self._drift(steps[held])
        asked = subsample(steps, _HELD_STEPS * MEMBERS)
        self._usual = np.quantile(self._disagreement(rows[log.at[asked]], log.actions[asked]), _USUAL)

    def _examples(self, steps: Array, weights: Array) -> Examples:
        log, ends = self.log, self.log.terminates[steps]
        before, after = self.flat.rows[log.at[steps]], self.flat.rows[log.following(steps)]
        amounts = np.column_stack([(after - before)[:, ~self._is_flag], *[log.rewards[steps]] * 2])
        is_known = np.column_stack([*[~ends] * (amounts.shape[1] - 1), ends])
        known = np.ma.masked_array(amounts, ~is_known)
        self._centre, self._spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        self._limits = known.min(axis=0).filled(0), known.max(axis=0).filled(0)
        # A count that changes by one at most gets all its chance from being rounded at random.
        self._has_noise = ~self._is_count[~self._is_flag] | (np.abs(self._limits).max(axis=0)[:-2] > 1)
        scaled = ((known - self._centre) / np.where(self._spread > 0, self._spread, 1)).filled(0)
        events = np.column_stack([ends, after[:, self._is_flag]])
        parts = self._inputs(before, log.actions[steps]), events, scaled, is_known, weights
        return Examples(*map(self._tensor, parts))

    def _judge(self, held: Examples, steps: Array) -> None:
        """Each member on steps that it has not seen."""
        mean, log_deviation = self._network.amounts(self._network.event_logits(held.inputs)[1], held.events)
        # Away from the log a network predicts wild noise, which would wreck any policy.
        self._noisiest = np.quantile(log_deviation.flatten(0, 1).cpu().numpy(), _USUAL, axis=0)
        errors, amounts = (
            (each * held.is_known).flatten(0, 1).cpu().numpy() for each in (held.amounts - mean, held.amounts)
        )
        self.misfit = float(unexplained(errors, amounts)[self._spread > 0].sum() / len(self._spread))
        if depends_on_time(self.log, steps, errors[:, -2:] @ self._spread[-2:], 1.0):
            raise UnsuitableModelError("The reward depends on the time.")

    def _drift(self, held: Array) -> float:
        """The mean error of a reward, when the logged actions are replayed for many steps from these ones."""
        log, generator = self.log, np.random.default_rng(0)
        steps, going = held.ravel(), np.ones(held.size, bool)
        states, errors = self.flat.rows[log.at[steps]], []
        for _ in range(_REPLAYED):
            noise = self.noise(generator, len(steps))
            noise.uniform[:, 0] = 1  # It ends where the log does.
            step, going = self.step(states, log.actions[steps], noise), going & ~log.terminates[steps]
            errors.append((step.rewards - log.rewards[steps])[going])
            going &= steps < log.lasts[log.episode[steps]]
            states, steps = step.after, steps + going
        return float(np.concatenate([*errors, [0]]).mean())

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)

    def _inputs(self, states: Array, actions: Array) -> Array:
        fine = np.arcsinh((states / (_FINE * self.flat.standard.spread))[:, ~self._is_flag], dtype=np.float32)
        return np.hstack([self.flat.standard(states), fine / 4, self._encoding.position(actions)])

    def noise(self, generator: np.random.Generator, rows: int) -> Noise:
        return Noise(
            generator.random((rows, 1 + self._is_flag.sum())),
            generator.normal(size=(rows, (~self._is_flag).sum())),
            generator.random((rows, self._is_count.sum())),
        )

    def step(self, states: Array, actions: Array, noise: Noise) -> Step:
        """The rows are in `MEMBERS` equal runs, one for each member. Rewards are means."""
        inputs = self._tensor(self._inputs(states, actions)).reshape(MEMBERS, len(states) // MEMBERS, -1)
        logits, hidden = self._network.event_logits(inputs)
        drawn = self._tensor(noise.uniform).view_as(logits) < logits.sigmoid()
        mean, log_deviation, events = (
            each.flatten(0, 1).cpu().numpy()
            for each in (*self._network.amounts(hidden, drawn.float()), drawn)
        )
        mean[:, :-2] += (
            np.exp(np.minimum(log_deviation, self._noisiest)[:, :-2]) * noise.normal * self._has_noise
        )
        amounts = np.clip(self._centre + self._spread * mean, *self._limits)
        after, ends = states.copy(), events[:, 0] & self.log.terminates.any()
        after[:, self._is_flag] = events[:, 1:]
        after[:, ~self._is_flag] += amounts[:, :-2]
        # Plain rounding would never let a count rise that does so in one step of ten.
        after[:, self._is_count] = np.floor(after[:, self._is_count] + noise.rounding)
        return Step(self.flat.constrained(after), np.where(ends, amounts[:, -1], amounts[:, -2]), ends)

    def is_outside(self, states: Array, actions: Array) -> Array:
        """By row: whether the members disagree more than they do on nearly every logged step."""
        return np.asarray(self._disagreement(states, actions) > self._usual)

    def _disagreement(self, states: Array, actions: Array) -> Array:
        inputs = self._tensor(self._inputs(states, actions)).expand(MEMBERS, -1, -1)
        logits, hidden = self._network.event_logits(inputs)
        events = (logits.mean(0, keepdim=True) > 0).float().expand_as(logits).clone()
        events[..., 0] = 0
        mean = self._network.amounts(hidden, events)[0][..., :-1]
        return np.asarray(mean.var(0).mean(1).sqrt().cpu().numpy())
