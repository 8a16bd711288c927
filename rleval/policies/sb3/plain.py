"""Stable-Baselines3's own multilayer perceptrons, computed without torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from rleval import spaces
from rleval.policies import perceptron
from rleval.policies.normalization import Statistics
from rleval.policies.perceptron import Layer, Perceptron
from rleval.spaces import Space
from rleval.spaces.trees import Array, Tree

_LOG_STD_RANGE = (-20, 2)


@dataclass(frozen=True)
class _FixedSpread:
    log_std: Array

    def __call__(self, means: Array) -> tuple[Array, Array]:
        return means, np.exp(self.log_std)


@dataclass(frozen=True)
class _LearntSpread:
    mean: Layer
    log_std: Layer

    def __call__(self, latent: Array) -> tuple[Array, Array]:
        return self.mean(latent), np.exp(self.log_std(latent).clip(*_LOG_STD_RANGE))


@dataclass(frozen=True)
class Unscaled:
    """From [-1, 1] to the bounds."""

    space: Box

    def __call__(self, scaled: Array) -> Array:
        low, high = self.space.low, self.space.high
        return np.asarray(low + 0.5 * (scaled.reshape(-1, *low.shape) + 1.0) * (high - low))


@dataclass(eq=False)
class PlainModel:
    space: Space
    body: Perceptron
    head: _FixedSpread | _LearntSpread | Unscaled | None
    statistics: Statistics | None
    sampling_note: str | None = None

    def __call__(self, observations: Tree) -> Any:
        if self.statistics is not None:
            observations = self.statistics.normalize_obs(observations)
        if type(self.space) is Box:
            features = np.asarray(observations, np.float32).reshape(len(observations), -1)
        else:
            features = spaces.features(self.space, observations)
        values = self.body(features)
        return values if self.head is None else self.head(values)


def of(network: Any, statistics: Statistics | None) -> PlainModel | None:
    """None for any policy with a part that is not the library's own, or not a plain layer."""
    from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

    space = network.observation_space
    if hasattr(network, "lstm_actor") or not all(map(is_stock, map(type, network.modules()))):
        return None
    # Images are scaled, and the library does not count discrete observations from their `start`.
    parts = space.values() if isinstance(space, Dict) else [space]
    if any(len(part.shape or ()) > 2 or np.any(getattr(part, "start", 0)) for part in parts):
        return None
    actor = getattr(network, "actor", None) or getattr(network, "q_net", network)
    if type(actor.features_extractor) not in (FlattenExtractor, CombinedExtractor):
        return None
    if getattr(actor, "use_sde", False):
        return None
    head: _FixedSpread | _LearntSpread | Unscaled | None = None
    if hasattr(actor, "mlp_extractor"):
        layers = [actor.mlp_extractor.policy_net, actor.action_net]
        if hasattr(actor, "log_std") and actor.log_std.is_cpu:
            head = _FixedSpread(actor.log_std.detach().numpy())
    elif hasattr(actor, "q_net"):
        layers = [actor.q_net]
    elif hasattr(actor, "latent_pi"):
        layers, mean, log_std = [actor.latent_pi], perceptron.of([actor.mu]), perceptron.of([actor.log_std])
        if mean is None or log_std is None:
            return None
        head = _LearntSpread(mean, log_std)
    elif hasattr(actor, "mu"):
        layers, head = [actor.mu], Unscaled(network.action_space)
    else:
        return None
    body = perceptron.of(layers)
    return None if body is None else PlainModel(space, body, head, statistics)


def is_stock(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("stable_baselines3", "sb3_contrib", "torch")
