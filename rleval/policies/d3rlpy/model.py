"""The `.d3` files of d3rlpy 2, which act as its `predict` does. d3rlpy is not needed, and no code is run."""

import io
import json
import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn

from rleval.config.fields import Output
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError, explain
from rleval.policies import networks
from rleval.policies.d3rlpy import layers
from rleval.policies.d3rlpy.layers import Weights
from rleval.policies.networks import under
from rleval.policies.policy import Policy
from rleval.runtime.randomness import global_state_kept
from rleval.spaces import Space

_Q_LEARNING = ("dqn", "double_dqn", "nfq", "discrete_cql")
_ACTOR_CRITIC = ("awac", "cal_ql", "cql", "ddpg", "iql", "prdc", "rebrac", "sac", "td3", "td3_plus_bc")
_STOCHASTIC_PREDICT = ("bcq", "bear", "crr")


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def load(path: Path, config: PolicyConfig) -> Policy:
    try:
        content = _DataOnlyUnpickler(io.BytesIO(path.read_bytes())).load()
        shapes = json.loads(content["config"])
        weights = torch.load(io.BytesIO(content["torch"]), map_location="cpu", weights_only=True)
        kind, settings, version = shapes["config"]["type"], shapes["config"]["params"], content["version"]
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or was not written by d3rlpy's `save`: {explain(error)}"
        ) from error
    try:
        if not all(isinstance(size, int) for size in shapes["observation_shape"]):
            raise InputError("its observations are tuples")
        with global_state_kept():
            body, output = _body(kind, settings, weights, shapes["action_size"], version)
        network = nn.Sequential(layers.scaler(settings["observation_scaler"], of_actions=False), body)
        if not (is_discrete := output != "actions" or kind == "discrete_bcq"):
            network.append(layers.scaler(settings["action_scaler"], of_actions=True))
    except (InputError, LookupError) as error:
        cause = error if isinstance(error, InputError) else f"d3rlpy {version} laid it out in an unknown way"
        raise InputError(
            f"{path} cannot be played: {cause}. Export it with `save_policy`, or load it with d3rlpy in "
            "a `loader`."
        ) from error
    model = _Network(networks.on_device(network.eval(), config.device), shapes["action_size"])
    if output == "q_values":
        model.sampling_note = (
            "`sample` draws from the softmax of the Q-values, whereas d3rlpy takes the best action."
        )
    elif any(key.startswith("_logstd") for key in weights.get("policy", {})):
        model.sampling_note = (
            "A d3rlpy model with continuous actions acts as its `predict` does, in `sample` mode too."
        )
    observed = Box(-np.inf, np.inf, tuple(shapes["observation_shape"]))
    acted = Discrete(shapes["action_size"]) if is_discrete else None
    return Policy(model, output, path.stem, observation_space=observed, action_space=acted)


class _Network(networks.Network):
    sampling_note: str | None = None

    def __init__(self, module: nn.Module, action_size: int) -> None:
        super().__init__(module)
        self._shape = (action_size,)

    def unmet_need(self, what: str, space: Space) -> str | None:
        """The file does not hold the bounds of continuous actions."""
        fits = isinstance(space, Box) and space.shape == self._shape
        return None if fits else f"in a Box of shape {self._shape}"


def _body(
    kind: str, settings: dict[str, Any], weights: dict[str, Weights], actions: int, version: str
) -> tuple[nn.Module, Output]:
    def network(name: str, factory: str = "actor_encoder_factory") -> nn.Sequential:
        head = under(weights[name], "_mu") or under(weights[name], "_fc")
        return layers.encoder(settings[factory], under(weights[name], "_encoder")).append(layers.linear(head))

    def values() -> nn.Module:
        members = [under(weights["q_funcs"], str(place)) for place in range(settings["n_critics"])]
        return _Mean(_QValues(settings, each, actions) for each in members)

    match kind:
        case _ if kind in _Q_LEARNING:
            return values(), "q_values"
        case _ if kind in _ACTOR_CRITIC:
            return network("policy").append(nn.Tanh()), "actions"
        case "bc":
            return network("imitator", "encoder_factory").append(nn.Tanh()), "actions"
        case "discrete_bc":
            return network("imitator", "encoder_factory"), "logits"
        case "discrete_sac":
            return network("policy"), "logits"
        case "discrete_bcq":
            imitator = network("imitator", "encoder_factory")
            return _BestOfLikely(values(), imitator, settings["action_flexibility"]), "actions"
        # Its decoder leaves out the tanh that its code seems to intend, which another release may not do.
        case "plas" | "plas_with_perturbation" if version.startswith("2.8."):
            parts = [network("policy"), network("vae_decoder", "imitator_encoder_factory")]
            parts += [network("perturbation")] if kind != "plas" else []
            return _Decoded(parts, settings.get("action_flexibility", 0)), "actions"
        case _ if kind in _STOCHASTIC_PREDICT:
            raise InputError(
                f"{kind} draws random numbers even in `predict`, so its episodes would not repeat"
            )
    raise InputError(f"the algorithm {kind!r} of d3rlpy {version} is not supported")


class _Mean(nn.ModuleList):
    def forward(self, seen: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(seen) for member in self]).mean(dim=0)


class _QValues(nn.Module):
    """The means of the quantiles, where it has any."""

    def __init__(self, settings: dict[str, Any], weights: Weights, actions: int) -> None:
        super().__init__()
        factory = settings["q_func_factory"]
        if factory["type"] not in ("mean", "qr", "iqn"):
            raise InputError(f"its Q-function {factory['type']!r} is not one of d3rlpy's own")
        self.encoder = layers.encoder(settings["encoder_factory"], under(weights, "_encoder"))
        self.head, self.actions = layers.linear(under(weights, "_fc")), actions
        self.weighting: nn.Module = nn.Identity()
        if factory["type"] == "iqn":  # The head is linear, so the mean over the quantiles can come first.
            shares = torch.linspace(0, 1, factory["params"]["n_greedy_quantiles"])
            frequencies = torch.arange(1, factory["params"]["embed_size"] + 1)
            waves = torch.cos(math.pi * shares[:, None] * frequencies)
            embedded = layers.linear(under(weights, "_embed"))(waves)
            self.weighting = layers.Affine(span=embedded.relu().mean(0).detach())

    def forward(self, seen: torch.Tensor) -> Any:
        return self.head(self.weighting(self.encoder(seen))).view(len(seen), self.actions, -1).mean(dim=2)


class _BestOfLikely(nn.Module):
    """Discrete BCQ: the best of the actions that the log's policy took nearly as often as its favourite."""

    def __init__(self, values: nn.Module, imitator: nn.Module, flexibility: float) -> None:
        super().__init__()
        self.values, self.imitator, self.least = values, imitator, math.log(flexibility)

    def forward(self, seen: torch.Tensor) -> Any:
        logits = self.imitator(seen)
        is_likely = logits - logits.max(dim=1, keepdim=True).values > self.least
        return self.values(seen).masked_fill(~is_likely, -math.inf).argmax(dim=1)


class _Decoded(nn.Module):
    """PLAS: the actor chooses a latent action, which is decoded, and a third network may nudge it."""

    def __init__(self, parts: list[nn.Sequential], flexibility: float) -> None:
        super().__init__()
        self.parts, self.flexibility = nn.ModuleList(parts), flexibility

    def forward(self, seen: torch.Tensor) -> Any:
        actor, decoder, *nudgers = self.parts
        actions = decoder(torch.cat([seen, 2 * actor(seen).tanh()], dim=1))
        for nudger in nudgers:
            nudge = nudger(torch.cat([seen, actions], dim=1)).tanh()
            actions = (actions + self.flexibility * nudge).clamp(-1, 1)
        return actions
