"""The network that offline DQN trains, and its checkpoint. Loading one never runs code."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import torch
from gymnasium.spaces import Box, Discrete, flatdim

from rleval import spaces
from rleval.config.policy import PolicyConfig
from rleval.config.policy_formats import LOADER_ADVICE
from rleval.errors import InputError
from rleval.policies.policy import Policy
from rleval.runtime import files
from rleval.runtime.devices import torch_device
from rleval.spaces import Space
from rleval.spaces.categorical import NamedBox
from rleval.spaces.trees import Tree

FORMAT = "rleval-q-network"
VERSION = 1


class QNetwork(torch.nn.Module):
    """A perceptron on standardised features. Its weights start unset, so no global generator is used."""

    centre: torch.Tensor
    spread: torch.Tensor

    def __init__(self, observation_space: Space, action_space: Space, hidden: Sequence[int]) -> None:
        super().__init__()
        assert isinstance(action_space, Discrete)
        self.observation_space, self.action_space, self.hidden = observation_space, action_space, list(hidden)
        widths = [flatdim(observation_space), *hidden, int(action_space.n)]
        self.register_buffer("centre", torch.zeros(widths[0]))
        self.register_buffer("spread", torch.ones(widths[0]))
        self.weights = torch.nn.ParameterList(
            torch.empty(after, before) for before, after in pairwise(widths)
        )
        self.biases = torch.nn.ParameterList(torch.zeros(width) for width in widths[1:])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        values = (features - self.centre) / self.spread
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.nn.functional.linear(values.relu() if depth else values, weight, bias)
        return values

    def q_values(self, observations: Tree) -> torch.Tensor:
        features = torch.from_numpy(spaces.features(self.observation_space, observations))
        with torch.no_grad():
            return self.forward(features.to(self.centre.device))


def save(network: QNetwork, path: Path, trained_on: Iterable[str], columns: Sequence[str] = ()) -> None:
    """`columns` names the entries of the observations, where they came from a table."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "observation_space": json.dumps(spaces.to_json(network.observation_space)),
        "action_space": json.dumps(spaces.to_json(network.action_space)),
        "columns": list(columns),
        "hidden": network.hidden,
        "trained_on": " ".join(sorted(trained_on)),
        "weights": network.state_dict(),
    }
    with files.atomically(path) as draft:
        torch.save(content, draft)


def load(path: Path, config: PolicyConfig) -> Policy:
    known = "neither TorchScript nor a checkpoint of rleval's offline DQN"
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(f"{path} is damaged, or is {known}. {LOADER_ADVICE}") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} holds weights, such as a state_dict, but no network. {LOADER_ADVICE}")
    if content["version"] != VERSION:
        raise InputError(f"{path} has format version {content['version']}, not {VERSION}. Upgrade rleval.")
    observed = spaces.from_json(json.loads(content["observation_space"]))
    acted = spaces.from_json(json.loads(content["action_space"]))
    if content.get("columns") and isinstance(observed, Box):
        observed = NamedBox(observed, content["columns"])
    network = QNetwork(observed, acted, content["hidden"])
    network.load_state_dict(content["weights"])
    if config.device:
        network.to(torch_device(config.device))
    policy = Policy(network.q_values, "q_values", path.stem, observation_space=observed, action_space=acted)
    return replace(policy, trained_on=frozenset(content["trained_on"].split()))
