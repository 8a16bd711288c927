"""The networks of earlier releases of Stable-Baselines3 and sb3-contrib, converted to the current layout."""

import re
from typing import Any

import torch

Weights = dict[str, torch.Tensor]
_BODY = re.compile(r"mlp_extractor\.(shared|policy|value)_net\.(\d+)\.(weight|bias)")


def upgraded(settings: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    """The policy's arguments and its weights."""
    settings = {name: value for name, value in settings.items() if name != "device"}
    if settings.get("sde_net_arch", 0) is None:
        del settings["sde_net_arch"]
    layers = settings.get("net_arch")
    if any(key.startswith("mlp_extractor.shared_net.") for key in weights):
        return _unshared(settings, weights)
    if isinstance(layers, list) and layers and isinstance(layers[0], dict):
        settings["net_arch"] = layers[0]
    return settings, weights


def _unshared(settings: dict[str, Any], weights: Weights) -> tuple[dict[str, Any], Weights]:
    """Before 1.8 the actor and the critic could share their first layers. Each gets a copy."""
    found = {key: parts for key in weights if (parts := _BODY.fullmatch(key))}
    # Each shared layer has two keys, weight and bias, and takes two places, with its activation.
    shared = sum(parts[1] == "shared" for parts in found.values())
    moved = {key: value for key, value in weights.items() if key not in found}
    widths: dict[str, list[int]] = {"policy": [], "value": []}
    for key, parts in found.items():
        for head in widths if parts[1] == "shared" else [parts[1]]:
            place = int(parts[2]) + (0 if parts[1] == "shared" else shared)
            moved[f"mlp_extractor.{head}_net.{place}.{parts[3]}"] = weights[key]
            widths[head] += [len(weights[key])] if parts[3] == "bias" else []
    return settings | {"net_arch": {"pi": widths["policy"], "vf": widths["value"]}}, moved


def fill(network: torch.nn.Module, weights: Weights) -> None:
    """Every weight of the network must be in the file, and every one in the file must be used."""
    weights = dict(weights)
    for key in network.state_dict().keys() - weights.keys():
        # Before 1.7 one features extractor had one name, and ARS's linear layer was not in a Sequential.
        if (old := re.sub(r"^(pi|vf)_(?=features_extractor\.)", "", key)) in weights:
            weights[key] = weights[old]
        elif (old := re.sub(r"^action_net\.0\.", "action_net.", key)) in weights:
            weights[key] = weights.pop(old)
    network.load_state_dict(weights)
