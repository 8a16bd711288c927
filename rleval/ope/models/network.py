"""Features from a torch network, for images and for what Fourier features cannot fit.

The network learns to predict outcomes from a state and an action. Its last layer is then refitted by exact
backups, so it is trained once for all policies.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict, Tuple
from torch import nn

from rleval.config.ope import Estimation
from rleval.ope.logs.log import Log
from rleval.ope.models.features import Standardizer, finite, is_image, numbers, subsample
from rleval.ope.models.folds import is_held_out
from rleval.runtime.devices import torch_device
from rleval.runtime.randomness import global_state_kept
from rleval.runtime.threads import one_thread
from rleval.spaces import Space
from rleval.spaces.trees import Array, Tree

_ROUNDS, _UPDATES, _PATIENCE, _BATCH = 40, 50, 5, 128
_SAMPLE = 1024
_SMALLEST_MAP, _MAX_CHANNELS = 12, 7


def _parts(space: Space | None, batch: Tree) -> list[Array]:
    """Images with their channels first, and everything else as flat rows."""
    if isinstance(batch, dict | tuple):
        keys: Any = batch if isinstance(batch, dict) else range(len(batch))
        return [
            part
            for key in keys
            for part in _parts(space[key] if isinstance(space, Dict | Tuple) else None, batch[key])
        ]
    if not is_image(batch):
        return [numbers(space, batch)]
    images = np.moveaxis(batch, -1, 1) if batch.shape[-1] <= _MAX_CHANNELS else batch
    return [finite(images.reshape(len(images), -1, *images.shape[-2:]).astype(np.float32))]


def _scaler(sample: Array) -> Callable[[Array], Array]:
    """The pixels of an image share one scale, so that one that is seldom lit is not blown up."""
    if sample.ndim == 2:
        return Standardizer(sample)
    centre = sample.mean(axis=0)
    spread = (sample - centre).std() or np.float32(1)
    return lambda images: (images - centre) / spread


def _branch(example: Array) -> nn.Module:
    layers: list[nn.Module] = []
    if example.ndim == 4:
        channels, side = example.shape[1], min(example.shape[2:])
        while side > _SMALLEST_MAP:
            stride = 4 if side >= 64 else 2
            layers += [nn.Conv2d(channels, 16, 2 * stride, stride, stride // 2), nn.ReLU()]
            channels, side = 16, side // stride
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(128))


class _Encoder(nn.Module):
    def __init__(self, sample: list[Array], width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(map(_branch, sample))
        self.body = nn.Sequential(nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, width), nn.SiLU())

    def forward(self, parts: list[torch.Tensor]) -> torch.Tensor:
        hidden: torch.Tensor = self.body(
            sum(branch(part) for branch, part in zip(self.branches, parts, strict=True))
        )
        return hidden


class NetworkFeatures:
    name = "network"

    def __init__(self, log: Log, codes: Array, outcomes: Array, settings: Estimation) -> None:
        """`codes` and `outcomes` have a row per step. Each outcome is predicted as linear in the encoding."""
        self._log, self._device = log, torch_device(settings.device)
        states = subsample(log.at, min(_SAMPLE, 2**24 // log.states.row_bytes + 16))
        sample = _parts(log.observation_space, log.states[states])
        self._scalers = list(map(_scaler, sample))
        outcomes = (outcomes - outcomes.mean(axis=0)) / (
            outcomes.std(axis=0) + 1e-6 * np.abs(outcomes).max(axis=0) + 1e-30
        )
        width = int(np.clip(700 // (codes.shape[1] + 1), 8, 64))
        with global_state_kept(), one_thread():
            torch.manual_seed(settings.seed)
            self._encoder = _Encoder(sample, width).to(self._device)
            self._hidden(states[:1])  # Gives the lazy layers their sizes.
            heads = nn.Linear(width, (codes.shape[1] + 1) * outcomes.shape[1]).to(self._device)
            self._train(heads, np.c_[np.ones(len(codes)), codes], outcomes, settings.seed)
        hidden = self._unscaled(states)
        self._centre, self._spread = hidden.mean(axis=0), np.sqrt(hidden.var(axis=0).sum()) or np.float32(1)

    def _hidden(self, states: Array) -> torch.Tensor:
        parts = zip(self._scalers, _parts(self._log.observation_space, self._log.states[states]), strict=True)
        hidden: torch.Tensor = self._encoder([self._tensor(scale(part)) for scale, part in parts])
        return hidden

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self._device)

    def _train(self, heads: nn.Module, codes: Array, outcomes: Array, seed: int) -> None:
        """Stops when the error on held-out episodes no longer falls."""
        log, generator = self._log, np.random.default_rng(seed)
        held = is_held_out(log)
        known, trial = np.flatnonzero(~held | held.all()), subsample(np.flatnonzero(held), _SAMPLE)

        def loss(steps: Array) -> torch.Tensor:
            weights = heads(self._hidden(log.at[steps])).reshape(len(steps), codes.shape[1], -1)
            predicted = torch.einsum("nc,nco->no", self._tensor(codes[steps]), weights)
            return nn.functional.mse_loss(predicted, self._tensor(outcomes[steps]))

        optimiser = torch.optim.Adam([*self._encoder.parameters(), *heads.parameters()], 2e-3)
        best, kept, stale = np.inf, self._encoder.state_dict(), 0
        for _ in range(_ROUNDS):
            with torch.enable_grad():
                for _ in range(_UPDATES):
                    optimiser.zero_grad()
                    torch.autograd.backward(loss(np.sort(generator.choice(known, _BATCH))))
                    optimiser.step()
            with torch.no_grad():
                error = float(loss(trial))
            stale = 0 if error < best - 1e-3 else stale + 1
            if error < best:
                best, kept = error, copy.deepcopy(self._encoder.state_dict())
            if stale == _PATIENCE:
                break
        self._encoder.load_state_dict(kept)

    def _unscaled(self, states: Array) -> Array:
        with torch.no_grad(), one_thread():
            return np.concatenate([self._hidden(rows).cpu().numpy() for rows in self._log.in_chunks(states)])

    def position(self, states: Array) -> Array:
        return np.asarray((self._unscaled(states) - self._centre) / self._spread)

    def __call__(self, states: Array) -> Array:
        position = self.position(states)
        return np.hstack([np.ones((len(states), 1)), position * np.sqrt(position.shape[1])], dtype=np.float32)
