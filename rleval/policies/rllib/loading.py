"""RLlib's default RLModules, from their checkpoints. Ray is not imported, and no code of the file is run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rleval.config.fields import Device, Output
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError, not_allowed
from rleval.policies.networks import under
from rleval.policies.policy import Policy
from rleval.policies.rllib import connectors as rllib_connectors
from rleval.policies.rllib import folders as rllib_folders
from rleval.policies.rllib import layers
from rleval.policies.rllib.connectors import Connectors
from rleval.policies.rllib.folders import ARGUMENTS, WORKAROUND, Folders
from rleval.policies.rllib.layers import Weights
from rleval.policies.rllib.model import LstmModule, Module, Normal, Part, QValues
from rleval.policies.rllib.values import as_array, as_dict, as_space, origin_of
from rleval.policies.team import Team

_ACTOR_CRITIC, _SOFT = (("encoder.actor_encoder", "encoder.encoder"), "pi"), (("pi_encoder",), "pi")
_PREFIXES = {
    "PPO": _ACTOR_CRITIC,
    "APPO": _ACTOR_CRITIC,
    "BC": (("_encoder",), "_pi_head"),
    "DQN": (("encoder",), "af"),
    "SAC": _SOFT,
    "CQL": _SOFT,
    "IQL": _SOFT,
    "TQC": _SOFT,
}
"""By the algorithm in the name of a module's class: where its encoder's weights may be, and its head's."""
_SQUASHED_LOG_STD_RANGE = (-5.0, 2.0)


def load(path: Path, config: PolicyConfig) -> Policy:
    found = rllib_folders.find(path)
    rllib_folders.files(path)  # It raises if one is missing.
    first = next(iter(found.values()))
    try:
        if config.modules is None and len(found) == 1:
            return _policy(first, first.root.name, config.device)
        return _team(found, config.modules or _by_name(found), config.device)
    except InputError as error:
        raise InputError(str(error) if str(first.root) in str(error) else f"{path}: {error}") from error


def _by_name(found: Mapping[str, Folders]) -> dict[str, str]:
    """RLlib's own mapping is a function, which is not run. Only equal names settle it without."""
    first = next(iter(found.values()))
    agents = rllib_connectors.agents_of(first)
    if agents and set(agents) != set(found):
        example = ", ".join(f"{agent}: ..." for agent in agents[:3])
        raise InputError(
            f"{first.root} holds several modules: {', '.join(found)}. Name the folder of one, such as "
            f"{first.module}, or say which plays each of the agents {', '.join(agents)}, as in "
            f"`modules: {{{example}}}`."
        )
    return {name: name for name in found}


def _team(found: Mapping[str, Folders], modules: Mapping[str, str], device: Device | None) -> Team:
    """Only the modules that play are built, so the others may be of any kind."""
    root, policies = next(iter(found.values())).root, {}
    for name in dict.fromkeys(modules.values()):
        if name not in found:
            raise InputError(f"modules: {not_allowed(name, found)}")
        try:
            policies[name] = _policy(found[name], f"{root.name}/{name}", device)
        except InputError as error:
            raise InputError(f"in the module {name!r}, {error}") from error
    return Team({agent: policies[name] for agent, name in modules.items()}, root.name)


def _policy(folders: Folders, name: str, device: Device | None) -> Policy:
    """A module whose agents each have connectors of their own gives a team of those agents."""
    saved = rllib_folders.read(folders.module / ARGUMENTS)
    arguments = saved["ctor_args_and_kwargs"][1]
    algorithm = _algorithm(saved["class"], arguments.get("catalog_class"))
    observed, acted = (as_space(arguments[key]) for key in ("observation_space", "action_space"))
    if not isinstance(acted, Box | Discrete | MultiDiscrete) or np.any(getattr(acted, "start", 0)):
        raise InputError(f"its actions must be a Box, or discrete and counted from 0, but are {acted}.")
    connectors = rllib_connectors.read(folders, observed, acted)
    config = as_dict(arguments["model_config"])
    state = rllib_folders.read(rllib_folders.state_file(folders.module))
    weights = {key: as_array(value) for key, value in state.items()}

    encoders, head_prefix = _PREFIXES[algorithm]
    of_encoder = next(filter(None, (under(weights, prefix) for prefix in encoders)), {})
    encoder = layers.encoder(of_encoder, config, observed.shape or ())
    of_head = under(weights, head_prefix)
    head: Part = layers.runnable(layers.head(of_head, config), device)
    output: Output = "logits"
    if algorithm == "DQN":
        output, head = "q_values", _q_values(head, weights, config, device)
    elif isinstance(acted, Box):
        output = "squashed_gaussian" if _PREFIXES[algorithm] is _SOFT else "gaussian"
        head = _normal(head, of_head, config, acted, output, connectors.rescales_actions)

    network = layers.runnable(encoder, device), head, output == "squashed_gaussian"

    def behind(own: Connectors) -> Policy:
        parts = own.steps, *network
        model = LstmModule(*parts, encoder.units) if isinstance(encoder, layers.Lstm) else Module(*parts)
        return Policy(model, output, name, observation_space=own.observation_space, action_space=acted)

    if connectors.by_agent is None:
        return behind(connectors)
    if not connectors.by_agent:
        raise InputError(f"its connectors give no agent observations in {observed} and actions in {acted}.")
    return Team({agent: behind(own) for agent, own in connectors.by_agent.items()}, name)


def _algorithm(kind: Any, catalog: Any) -> str:
    module, name = origin_of(kind)
    named = re.fullmatch(r"Default(\w+)TorchRLModule", name)
    if not (module.startswith("ray.rllib.algorithms.") and named and named[1] in _PREFIXES):
        raise InputError(f"its module, {module}.{name}, is not one of RLlib's default ones. {WORKAROUND}")
    module, name = origin_of(catalog)
    if catalog is not None and not module.startswith("ray.rllib.algorithms."):
        raise InputError(f"its catalog, {module}.{name}, is not one of RLlib's default ones. {WORKAROUND}")
    return named[1]


def _q_values(advantages: Part, weights: Weights, config: dict[str, Any], device: Device | None) -> QValues:
    value = atoms = None
    if config["dueling"]:
        value = layers.runnable(layers.head(under(weights, "vf"), config), device)
    if config["num_atoms"] > 1:
        atoms = np.linspace(config["v_min"], config["v_max"], config["num_atoms"])
    return QValues(advantages, value, atoms)


def _normal(
    head: Part, weights: Weights, config: dict[str, Any], space: Box, output: Output, rescales: bool
) -> Normal:
    low, high, free = space.low.astype(float), space.high.astype(float), weights.get("log_std")
    if output == "squashed_gaussian":  # The tanh leads into the bounds, so its input is not scaled.
        if not rescales and ((low != -1) | (high != 1)).any():
            raise InputError(f"without normalize_actions it acts in [-1, 1], not in {space}. {WORKAROUND}")
        return Normal(head, free, _SQUASHED_LOG_STD_RANGE, 0.0, 1.0)
    limit = float(weights.get("log_std_clip_param_const", [config.get("log_std_clip_param", 20)])[0])
    if rescales and space.is_bounded():
        return Normal(head, free, (-limit, limit), (low + high) / 2, (high - low) / 2)
    return Normal(head, free, (-limit, limit), 0.0, 1.0)
