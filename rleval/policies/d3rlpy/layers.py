"""The encoders and scalers of d3rlpy 2, built from a file's settings and weights."""

from typing import Any

import torch
from torch import nn

from rleval.errors import InputError
from rleval.policies.networks import under

Weights = dict[str, torch.Tensor]


class _Geglu(nn.Module):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        kept, gate = values.chunk(2, dim=-1)
        return kept * nn.functional.gelu(gate)


class _Residual(nn.Sequential):
    def forward(self, values: torch.Tensor) -> Any:
        return values + super().forward(values)  # type: ignore[no-untyped-call]


class Affine(nn.Module):
    """(values - start) / width * span + offset"""

    start: torch.Tensor
    width: torch.Tensor
    span: torch.Tensor
    offset: torch.Tensor

    def __init__(self, start: Any = 0.0, width: Any = 1.0, span: Any = 1.0, offset: Any = 0.0) -> None:
        super().__init__()
        for name, value in {"start": start, "width": width, "span": span, "offset": offset}.items():
            self.register_buffer(name, torch.as_tensor(value, dtype=torch.float32))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.start) / self.width * self.span + self.offset


_ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "swish": nn.SiLU,
    "none": nn.Identity,
    "geglu": _Geglu,
}


def scaler(settings: dict[str, Any], *, of_actions: bool) -> nn.Module:
    """From the env's observations to the network's, or from the network's actions to the env's."""
    values = {name: torch.tensor(value, dtype=torch.float32) for name, value in settings["params"].items()}
    match settings["type"]:
        case "none":
            return nn.Identity()
        case "min_max":
            low, width = values["minimum"], values["maximum"] - values["minimum"]
            return Affine(-1, 2, width, low) if of_actions else Affine(low, width, 2, -1)
        case "standard" if not of_actions:
            return Affine(values["mean"], values["std"] + values["eps"])
        case "pixel" if not of_actions:
            return Affine(width=255)
    raise InputError(f"its scaler {settings['type']!r} is not supported")


def linear(weights: Weights) -> nn.Module:
    outputs, inputs = weights["weight"].shape
    return _filled(nn.Linear(inputs, outputs), weights)


def _filled(layer: nn.Module, weights: Weights) -> nn.Module:
    layer.load_state_dict(weights)
    return layer


def _layer_norm(weights: Weights) -> nn.Module:
    return _filled(nn.LayerNorm(len(weights["weight"])), weights)


def encoder(factory: dict[str, Any], weights: Weights) -> nn.Sequential:
    kind, settings = factory["type"], factory["params"]
    if kind == "simba":
        return _simba(_in_order(under(weights, "_layers")))
    if kind not in ("default", "vector", "pixel"):
        raise InputError(f"its encoder {kind!r} is not one of d3rlpy's own")
    activation = _ACTIVATIONS[settings["activation"]]
    last = "none" if settings.get("exclude_last_activation") else settings.get("last_activation")
    # With no `filters` they are those of the default encoder.
    strides = [each[2] for each in settings.get("filters", [])] or [4, 2, 1]
    groups = ("_cnn_layers", "_last_layers", "_layers")
    parts = [each for name in groups for each in _in_order(under(weights, name))]
    final = [part for part in parts if part["weight"].ndim == 2][-1]
    layers: list[nn.Module] = []
    is_image = False
    for part in parts:
        shape = part["weight"].shape
        if len(shape) == 4:
            convolution = nn.Conv2d(shape[1], shape[0], shape[2], strides.pop(0))
            layers, is_image = [*layers, _filled(convolution, part), activation()], True
        elif len(shape) == 2:
            after = _ACTIVATIONS[last] if last and part is final else activation
            layers, is_image = [*layers, nn.Flatten(), linear(part), after()], False
        elif "running_mean" in part:
            layers.append(_filled((nn.BatchNorm2d if is_image else nn.BatchNorm1d)(shape[0]), part))
        else:
            layers.append(_layer_norm(part))
    return nn.Sequential(*layers)


def _simba(parts: list[Weights]) -> nn.Sequential:
    blocks = [
        _Residual(_layer_norm(norm), linear(up), nn.ReLU(), linear(down))
        for norm, up, down in (_in_order(under(block, "_layers")) for block in parts[1:-1])
    ]
    return nn.Sequential(linear(parts[0]), *blocks, _layer_norm(parts[-1]))


def _in_order(weights: Weights) -> list[Weights]:
    """Those of each member of a Sequential that has any."""
    return [under(weights, str(place)) for place in sorted({int(key.partition(".")[0]) for key in weights})]
