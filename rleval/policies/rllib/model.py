"""From observations to the distribution that one of RLlib's default modules acts by, in the env's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from rleval.config.fields import Mode
from rleval.policies.outputs import as_array
from rleval.spaces.trees import Array, Tree

Part = Callable[..., Any]


@dataclass(frozen=True)
class QValues:
    advantages: Part
    value: Part | None
    """The second head of a dueling network."""
    atoms: Array | None
    """The returns that a distributional network gives probabilities to."""

    def __call__(self, latent: Array) -> Array:
        scores = as_array(self.advantages(latent))
        if self.atoms is not None:  # A dueling value shifts all atoms alike, which the softmax undoes.
            return np.asarray(softmax(scores.reshape(len(scores), -1, len(self.atoms)), axis=2) @ self.atoms)
        if self.value is None:
            return scores
        return np.asarray(scores - scores.mean(axis=1, keepdims=True) + as_array(self.value(latent)))


@dataclass(frozen=True)
class Normal:
    head: Part
    free_log_std: Array | None
    log_std_range: tuple[float, float]
    centre: Array | float
    half_width: Array | float
    """With `centre`, where RLlib's range of [-1, 1] lies."""
    skips_tanh: bool = False

    def __call__(self, latent: Array) -> tuple[Array, Array]:
        values = as_array(self.head(latent)).astype(float)
        mean, log_std = np.hsplit(values, 2) if self.free_log_std is None else (values, self.free_log_std)
        if self.skips_tanh:
            mean = np.arctanh(mean.clip(-1 + 1e-16, 1 - 1e-16))
        std = np.exp(log_std.clip(*self.log_std_range))
        return self.centre + mean * self.half_width, std * self.half_width


@dataclass(frozen=True)
class Module:
    steps: tuple[Part, ...]
    encoder: Part
    head: Part
    is_squashed: bool

    def __call__(self, observations: Tree) -> Any:
        return self.head(as_array(self.encoder(self._inputs(observations))))

    def ready_to_act(self, mode: Mode) -> "Module":
        """When RLlib does not explore, it clips the mean of a squashed Gaussian, and does not squash it."""
        if mode == "greedy" and self.is_squashed and isinstance(self.head, Normal):
            return replace(self, head=replace(self.head, skips_tanh=True))
        return self

    def _inputs(self, observations: Tree) -> Array:
        for step in self.steps:
            observations = step(observations)
        return np.asarray(observations, np.float32)


@dataclass(frozen=True)
class LstmModule(Module):
    units: int

    def initial_state(self) -> Tree:
        return tuple(np.zeros((2, self.units), np.float32))

    def __call__(self, observations: Tree, state: Tree) -> tuple[Any, Tree]:  # type: ignore[override]
        hidden, cell = map(as_array, self.encoder(self._inputs(observations), state))
        return self.head(hidden), (hidden, cell)
