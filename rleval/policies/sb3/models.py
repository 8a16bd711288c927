"""Any policy of Stable-Baselines3 or sb3-contrib as a model, through the policy's own methods."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from stable_baselines3.common.preprocessing import is_image_space

from rleval import spaces
from rleval.config.fields import Output
from rleval.errors import InputError
from rleval.policies.networks import inference
from rleval.policies.normalization import Statistics
from rleval.policies.sb3.plain import Unscaled
from rleval.runtime import notices
from rleval.spaces import Space
from rleval.spaces.trees import Array, Tree


def output_of(network: Any) -> Output:
    if hasattr(network, "q_net") or hasattr(network, "quantile_net"):
        return "q_values"
    if hasattr(network, "get_distribution"):
        if not isinstance(network.action_space, Box):
            return "logits"
        return "squashed_gaussian" if network.squash_output else "gaussian"
    if hasattr(getattr(network, "actor", None), "get_action_dist_params"):
        return "squashed_gaussian"
    if hasattr(network, "actor") or hasattr(network, "action_net"):
        return "actions"
    raise InputError(f"The Stable-Baselines3 policy {type(network).__name__} is not supported.")


def has_images(space: Space) -> bool:
    return any(map(is_image_space, space.values() if isinstance(space, Dict) else [space]))


class TorchModel:
    is_live = True
    """Whether its owner may put the network into training mode between calls."""
    sampling_note: str | None = None

    def __init__(self, network: Any, statistics: Statistics | None, *, is_live: bool) -> None:
        self.network, self.statistics, self.is_live = network, statistics, is_live
        self.output = output_of(network)

    def __call__(self, observations: Tree) -> Any:
        network = self.network
        with self._inference():
            inputs = self._tensors(observations)
            if hasattr(network, "quantile_net"):
                return network.quantile_net(inputs).mean(dim=1)
            if self.output == "q_values":
                return network.q_net(inputs)
            if self.output == "actions":
                actions = network._predict(inputs, deterministic=True).cpu().numpy()
                return Unscaled(network.action_space)(actions) if network.squash_output else actions
            if hasattr(network, "get_distribution"):
                return self._parameters(network.get_distribution(inputs))
            mean, log_std, extra = network.actor.get_action_dist_params(inputs)
            return self._parameters(network.actor.action_dist.proba_distribution(mean, log_std, **extra))

    def unmet_need(self, what: str, space: Space) -> str | None:
        """Training may have moved an image's channels to the front, so the env's may be at either end."""
        mine = self.network.observation_space
        return None if _fits(mine, space) else f"in {mine} (an image may have its channels last)"

    def _inference(self) -> AbstractContextManager[Any]:
        return inference(self.network) if self.is_live else torch.no_grad()

    def _tensors(self, observations: Tree) -> Any:
        if self.statistics is not None:
            observations = self.statistics.normalize_obs(observations)
        return self.network.obs_to_tensor(observations)[0]

    def _parameters(self, choices: Any) -> Any:
        parts = getattr(choices, "distributions", None) or choices.distribution
        if self.output != "logits":
            if not isinstance(parts, torch.distributions.Normal):
                raise InputError(f"the policy draws from a {type(parts).__name__}, not from a Gaussian")
            return parts.loc, parts.scale
        return torch.cat([part.logits for part in parts], dim=1) if isinstance(parts, list) else parts.logits


def _fits(mine: Space, theirs: Space) -> bool:
    if isinstance(mine, Dict) and isinstance(theirs, Dict):
        return set(mine) == set(theirs) and all(_fits(mine[key], theirs[key]) for key in mine)
    if isinstance(mine, Box) and isinstance(theirs, Box) and is_image_space(mine):
        return theirs.shape in (mine.shape, (*mine.shape[1:], mine.shape[0]))
    return spaces.same_layout(mine, theirs)


class LstmModel(TorchModel):
    """The state is the hidden and the cell values, each by layer and unit."""

    def initial_state(self) -> Tree:
        lstm = self.network.lstm_actor
        return tuple(np.zeros((2, lstm.num_layers, lstm.hidden_size), np.float32))

    def __call__(self, observations: Tree, state: Tree) -> tuple[Any, Tree]:  # type: ignore[override]
        device = self.network.device
        with self._inference():
            memory = tuple(
                torch.as_tensor(part, device=device).transpose(0, 1).contiguous() for part in state
            )
            restarts = torch.zeros(len(state[0]), device=device)
            choices, memory = self.network.get_distribution(self._tensors(observations), memory, restarts)
            return self._parameters(choices), tuple(part.transpose(0, 1) for part in memory)


class MaskedModel:
    """MaskablePPO. The masks are applied to its logits later, as to those of any policy."""

    def __init__(self, model: Any, action_space: Space) -> None:
        self.model, self.statistics = model, model.statistics
        self._is_binary = isinstance(action_space, MultiBinary)

    def __call__(self, observations: Tree, masks: Array | None = None) -> Any:
        if masks is None:
            notices.warn(
                "A MaskablePPO policy got no action masks, so it may choose actions that it was never "
                "trained to avoid. The env needs `action_masks()`, and a log needs its masks."
            )
        logits = self.model(observations)
        return logits[:, 1::2] - logits[:, ::2] if self._is_binary else logits

    def unmet_need(self, what: str, space: Space) -> str | None:
        return TorchModel.unmet_need(self.model, what, space)
