"""Plain feed-forward networks in numpy.

On the small batches of online evaluation, torch spends most of its time getting to the arithmetic. A
worker that is sent one of these does not import torch either.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rleval.spaces.trees import Array

Layer = Callable[[Array], Array]


@dataclass(frozen=True)
class _Linear:
    weight: Array
    bias: Array | None

    def __call__(self, values: Array) -> Array:
        result: Array = values.dot(self.weight.T)
        if self.bias is not None:
            result += self.bias
        return result


def _relu(values: Array) -> Array:
    return np.asarray(np.maximum(values, 0))


@dataclass(frozen=True)
class Perceptron:
    layers: tuple[Layer, ...]

    def __call__(self, values: Array) -> Array:
        for layer in self.layers:
            values = layer(values)
        return values


def of(modules: Iterable[Any]) -> Perceptron | None:
    """These torch layers, on the same memory, or None if numpy might not compute what they do."""
    from torch import float32, nn

    activations: dict[type, Layer] = {nn.Tanh: np.tanh, nn.ReLU: _relu}
    layers: list[Layer] = []
    for module in modules:
        kind = type(module)
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            return None
        if kind is nn.Sequential and (inner := of(module)):
            layers += inner.layers
        elif kind is nn.Linear and module.weight.is_cpu and module.weight.dtype == float32:
            bias = None if module.bias is None else module.bias.detach().numpy()
            layers.append(_Linear(module.weight.detach().numpy(), bias))
        elif kind in activations:
            layers.append(activations[kind])
        else:
            return None
    return Perceptron(tuple(layers))
