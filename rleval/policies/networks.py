"""A torch module as a model."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import torch

from rleval.config.fields import Device, Mode
from rleval.policies import perceptron
from rleval.policies.policy import takes_masks
from rleval.runtime.devices import torch_device
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

T = TypeVar("T")


@contextmanager
def inference(module: torch.nn.Module) -> Iterator[None]:
    """Dropout is off and batch statistics are frozen. Afterwards each layer is in the mode that it had."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for layer in training:
            layer.training = True


def on_device(module: torch.nn.Module, device: Device | None) -> torch.nn.Module:
    """The module itself if it is there already. Otherwise a copy, since the original is not ours to move."""
    if device is None:
        return module
    target = torch_device(device)
    is_there = all(each.device.type == target.type for each in [*module.parameters(), *module.buffers()])
    if is_there:
        return module
    # `deepcopy` refuses the tensors of its last forward pass that a module may still hold.
    moved: torch.nn.Module = pickle.loads(cloudpickle.dumps(module)).to(target)
    return moved


def under(weights: dict[str, T], layer: str) -> dict[str, T]:
    """The part of a state dict that belongs to one layer, by that layer's own names."""
    prefix = f"{layer}."
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def input_dtype(array: Array, floats: torch.dtype, *, embeds: bool) -> torch.dtype:
    """Discrete observations, and any integers for a network with an embedding, stay integers."""
    return torch.long if array.dtype.kind in "iu" and (array.ndim == 1 or embeds) else floats


class Network:
    """Hands the module tensors of its own dtype and device."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self._takes_masks = takes_masks(module.forward)
        self._embeds = any(isinstance(layer, torch.nn.Embedding) for layer in module.modules())

    def __call__(self, *inputs: Tree, masks: Array | None = None) -> Any:
        like = next((each for each in self.module.parameters() if each.is_floating_point()), torch.empty(0))

        def tensor(array: Array) -> torch.Tensor:
            dtype = input_dtype(array, like.dtype, embeds=self._embeds)
            return torch.as_tensor(array, dtype=dtype, device=like.device)

        extra = {}
        if self._takes_masks:
            extra["masks"] = None if masks is None else torch.as_tensor(masks, device=like.device)
        with inference(self.module):
            return self.module(*trees.apply(tensor, inputs), **extra)

    def ready_to_act(self, _mode: Mode) -> Callable[..., Any]:
        """A plain module is computed in numpy. Its owner may change it, so each block looks anew."""
        if not (plain := perceptron.of([self.module])):
            return self

        def model(batch: Tree, **_masks: Any) -> Any:
            is_matrix = isinstance(batch, np.ndarray) and batch.ndim == 2
            return plain(batch.astype(np.float32, copy=False)) if is_matrix else self(batch)

        return model


class RecurrentNetwork(Network):
    def initial_state(self) -> Tree:
        module: Any = self.module
        return module.initial_state()


def as_model(module: torch.nn.Module) -> Network:
    return RecurrentNetwork(module) if hasattr(module, "initial_state") else Network(module)
