"""Fitted Q evaluation with networks that take the action as an input, for continuous actions."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn
from torch.nn import functional

from rleval.config.ope import Estimation
from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.findings import Fit
from rleval.ope.logs.log import Log
from rleval.ope.models.features import Standardizer, numbers
from rleval.ope.models.folds import GROUPS, group_by_episode, value_bounds
from rleval.ope.models.neural.layers import Dense, Soap
from rleval.ope.target import Target
from rleval.runtime import progress
from rleval.runtime.devices import torch_device
from rleval.runtime.threads import one_thread
from rleval.spaces.trees import Array

_MEMBERS, _WIDTH, _BATCH, _RATE = 4, 64, 256, 3e-3
_FEWEST_UPDATES, _UPDATES_PER_BACKUP, _MAX_UPDATES = 500, 30, 3000
_AVERAGED, _MAX_STARTS = 5, 2000


class _Network(nn.Module):
    def __init__(self, inputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(Dense(_MEMBERS, size, _WIDTH, generator) for size in (inputs, _WIDTH))
        self.last = Dense(_MEMBERS, _WIDTH, 1, generator, gain=0.01)

    def forward(self, rows: Tensor) -> Tensor:
        for layer in self.hidden:  # Normalizing keeps values from running away (Gallici et al., 2025).
            rows = functional.silu(functional.layer_norm(layer(rows), [_WIDTH]))
        value: Tensor = self.last(rows)[..., 0]
        return value


class _Backups:
    """Q(s, a, steps left), learned as a reward per discounted step."""

    def __init__(self, log: Log, encoding: ActionEncoding, target: Target, settings: Estimation) -> None:
        self._log, self._gamma, self._device = log, settings.gamma, torch_device(settings.device)
        states = numbers(log.observation_space, log.states[np.arange(log.state_count)])
        states = Standardizer(states)(states)
        self._logged = self._tensor(np.hstack([states[log.at], encoding.position(log.actions)]))
        self._wanted = self._tensor(np.hstack([states, encoding.position(target.drawn[: log.state_count])]))
        self.sums = np.r_[0, np.cumsum(settings.gamma ** np.arange(log.horizon))]
        self._bounds = value_bounds(log, settings.gamma)
        self._centre, self._spread = float(log.rewards.mean()), float(log.rewards.std()) or 1.0
        generator = torch.Generator().manual_seed(settings.seed % 2**63)
        self.network = _Network(self._logged.shape[1] + 1, generator).to(self._device)

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)

    def _q(self, inputs: Tensor, left: Array) -> Tensor:
        sums = self._tensor(self.sums[left])
        rate = self.network(torch.cat([inputs, sums[..., None] / self.sums[-1]], dim=2))
        q: Tensor = sums * (self._centre + self._spread * rate)
        return q

    @torch.no_grad()
    def values(self, states: Array, left: Array) -> Tensor:
        """By member, within what the logged rewards allow."""
        low, high = (self._tensor(each[left]) for each in self._bounds)
        return self._q(self._wanted[torch.as_tensor(states)], left).clamp(low, high)

    def loss(self, steps: Array, left: Array) -> Tensor:
        log = self._log
        later = self.values(log.following(steps), left - 1) * self._tensor(~log.terminates[steps])
        aim = self._tensor(log.rewards[steps]) + self._gamma * later
        errors = self._q(self._logged[torch.as_tensor(steps)], left) - aim
        return (errors / self._tensor(self._spread * self.sums[left])).square().mean(1).sum()


def refitted(fit: Fit, log: Log, encoding: ActionEncoding, target: Target, settings: Estimation) -> Fit:
    """`fit` is by linear backups. What it found of the target's distance from the log holds here too.

    Each member lacks a part of the episodes. The allowance takes in how they differ, and how much their
    value still moves late in training.
    """
    generator = np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(0, 2)))
    usable, group = log.has_next_state | (log.horizon == 1), group_by_episode(log)[log.episode]
    pools = [
        np.flatnonzero(usable & (group * 2 * _MEMBERS // GROUPS != each + 1)) for each in range(_MEMBERS)
    ]
    first = np.tile(log.at[log.starts[:_MAX_STARTS]], (_MEMBERS, 1))
    with one_thread(), torch.enable_grad(), progress.stage("(backups)"):
        backups, seen = _Backups(log, encoding, target, settings), []
        updates = int(np.clip(_UPDATES_PER_BACKUP * backups.sums[-1], _FEWEST_UPDATES, _MAX_UPDATES))
        optimiser = Soap(backups.network.parameters(), _RATE, updates)
        for update in range(1, updates + 1):
            steps = np.array([pool[generator.integers(len(pool), size=_BATCH)] for pool in pools])
            torch.autograd.backward(
                backups.loss(steps, generator.integers(log.horizon, size=steps.shape) + 1)
            )
            optimiser.step()
            if (updates - update) % (updates // (4 * _AVERAGED)) == 0:
                seen.append(backups.values(first, np.full(first.shape, log.horizon)).cpu().numpy())
                progress.report(update, updates, "updates")
    by_member, by_start = seen[-1].mean(axis=1, dtype=float), seen[-1].mean(axis=0, dtype=float)
    moving = np.ptp(np.mean(seen[-_AVERAGED:], axis=(1, 2)))
    return replace(
        fit,
        model="deep",
        value=float(by_start.mean()),
        influence=(by_start - by_start.mean()) / len(by_start),
        groups=np.arange(len(by_start)),
        allowance=math.hypot(special.stdtrit(_MEMBERS - 1, 0.975) * by_member.std(ddof=1), moving),
        misfit=math.nan,
    )
