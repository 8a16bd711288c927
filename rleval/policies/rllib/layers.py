"""The networks of RLlib's default catalogs, rebuilt around a module's weights.

Layers get the positions that RLlib gives them, so weights of any other architecture fail to load.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rleval.config.fields import Device
from rleval.errors import InputError
from rleval.policies import networks, perceptron
from rleval.policies.networks import under
from rleval.policies.rllib.folders import WORKAROUND
from rleval.policies.rllib.values import origin_of
from rleval.spaces.trees import Array

_ALIASES = {name.lower(): name for name in ("SiLU", "ReLU", "Tanh", "ELU", "Softmax")} | {"swish": "SiLU"}
_ACTIVATIONS = {*nn.modules.activation.__all__, "Identity"} - {"PReLU"}
_DEFAULT_STRIDES = {96: (4, 2, 2), 84: (4, 2, 1), 64: (2, 2, 2, 2), 42: (2, 2, 1), 10: (2, 2)}
"""By the side of a square image."""

Weights = dict[str, Array]


def runnable(module: nn.Module, device: Device | None) -> Callable[..., Any]:
    module = networks.on_device(module.eval(), device)
    return perceptron.of([module]) or networks.Network(module)


def encoder(weights: Weights, config: dict[str, Any], shape: tuple[int, ...]) -> nn.Module:
    if config.get("use_lstm"):
        tokenizer = encoder(under(weights, "tokenizer"), config | {"use_lstm": False}, shape)
        return Lstm(tokenizer, under(weights, "lstm"))
    if len(shape) == 3:
        return _convolutions(under(weights, "net.0.cnn"), config, shape)
    return _dense(under(weights, "net.mlp"), config.get("fcnet_activation", "tanh"), is_head=False)


def head(weights: Weights, config: dict[str, Any]) -> nn.Module:
    return _dense(under(weights, "net.mlp"), config.get("head_fcnet_activation", "relu"), is_head=True)


def _numbered(weights: Weights) -> list[Array]:
    names = [name for name in weights if re.fullmatch(r"\d+\.weight", name)]
    if not names:
        raise InputError(f"its weights are not those of RLlib's default networks. {WORKAROUND}")
    return [weights[name] for name in sorted(names, key=lambda name: int(name.partition(".")[0]))]


def _dense(weights: Weights, activation: Any, *, is_head: bool) -> nn.Module:
    layers: list[nn.Module] = []
    for weight in _numbered(weights):
        if weight.ndim == 1:
            layers.append(nn.LayerNorm(len(weight), eps=1e-3, device="meta"))
        else:
            layers += _activation(activation) if layers else []
            layers.append(nn.Linear(weight.shape[1], weight.shape[0], device="meta"))
    return _filled(nn.Sequential(*layers, *([] if is_head else _activation(activation))), weights)


def _convolutions(weights: Weights, config: dict[str, Any], shape: tuple[int, ...]) -> nn.Module:
    filters = config.get("conv_filters") or [(None, None, stride) for stride in _DEFAULT_STRIDES[shape[1]]]
    layers: list[nn.Module] = []
    sides = list(shape[:2])
    for weight, (_, _, stride, *padding) in zip(_numbered(weights), filters, strict=True):
        kernel = weight.shape[2], weight.shape[3]
        strides = (stride, stride) if isinstance(stride, int) else (stride[0], stride[1])
        if padding in ([], ["same"]):
            tall, wide = (
                (side - 1) // step * step + size - side
                for side, size, step in zip(sides, kernel, strides, strict=True)
            )
            layers.append(nn.ZeroPad2d((wide // 2, wide - wide // 2, tall // 2, tall - tall // 2)))
            sides = [sides[0] + tall, sides[1] + wide]
        sides = [(side - size) // step + 1 for side, size, step in zip(sides, kernel, strides, strict=True)]
        layers.append(nn.Conv2d(weight.shape[1], weight.shape[0], kernel, strides, device="meta"))
        layers += _activation(config.get("conv_activation", "relu"))
    return _ChannelsLast(_filled(nn.Sequential(*layers), weights))


def _activation(given: Any) -> list[nn.Module]:
    if given is None or (isinstance(given, str) and given.lower() == "linear"):
        return []
    module, name = ("torch.nn", given) if isinstance(given, str) else origin_of(given)
    known = _ALIASES.get(name.lower(), name)
    if not module.startswith("torch.nn") or known not in _ACTIVATIONS:
        raise InputError(f"rleval cannot rebuild its activation {name}. {WORKAROUND}")
    return [getattr(nn, known)()]


def _filled(module: nn.Module, weights: Weights) -> nn.Module:
    tensors = {name: torch.tensor(value, dtype=torch.float32) for name, value in weights.items()}
    module.load_state_dict(tensors, assign=True)
    return module


class _ChannelsLast(nn.Module):
    def __init__(self, convolutions: nn.Module) -> None:
        super().__init__()
        self.convolutions = convolutions

    def forward(self, images: torch.Tensor) -> Any:
        return self.convolutions(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


class Lstm(nn.Module):
    def __init__(self, tokenizer: nn.Module, weights: Weights) -> None:
        super().__init__()
        self.tokenizer, self.units = tokenizer, weights["weight_hh_l0"].shape[1]
        cell = nn.LSTMCell(weights["weight_ih_l0"].shape[1], self.units, device="meta")
        self.cell = _filled(cell, {name.removesuffix("_l0"): value for name, value in weights.items()})

    def forward(self, observations: torch.Tensor, state: tuple[torch.Tensor, torch.Tensor]) -> Any:
        return self.cell(self.tokenizer(observations), state)
