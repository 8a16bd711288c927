"""Files of `torch.export.save`. Loading one can run code."""

import io
import sys
import warnings
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from rleval.config.fields import Device
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies.exported import network
from rleval.policies.exported.network import Slot
from rleval.policies.policy import Policy
from rleval.runtime.devices import torch_device
from rleval.runtime.randomness import global_state_kept
from rleval.spaces.trees import Array

_PROGRAM_FILES = ("models/model.json", "exported_program.json")


def load(path: Path, config: PolicyConfig) -> Policy:
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a whole torch.export file: it is empty, cut off or of another format."
        )
    with zipfile.ZipFile(path) as archive:
        if not any(name.endswith(_PROGRAM_FILES) for name in archive.namelist()):
            raise InputError(f"{path} was not written by torch.export.save.")
        network.verify_checksums(archive)
    with global_state_kept():  # The program is tried out, and may turn out to draw random numbers.
        return network.policy_of(_program(path.read_bytes(), config.device), path, config)


@lru_cache(maxsize=1)  # A worker gets the same policy again with every block.
def _program(content: bytes, device: Device | None) -> "Program":
    return Program(content, device)


class Program:
    def __init__(self, content: bytes, device: Device | None) -> None:
        self._arguments, self._device = (content, device), torch_device(device or "cpu")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given buffer is not writable")
            program = move_to_device_pass(torch.export.load(io.BytesIO(content)), self._device)
        signature, self._structure = program.graph_signature, program.call_spec.in_spec
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        self._leaves = [
            examples.get(name, name) if isinstance(name, str) else name for name in signature.user_inputs
        ]
        self._places = [at for at, leaf in enumerate(self._leaves) if isinstance(leaf, torch.Tensor)]
        self.inputs = [_slot(str(signature.user_inputs[at]), self._leaves[at]) for at in self._places]
        places = pytree.tree_unflatten(list(range(len(signature.user_outputs))), program.call_spec.out_spec)
        self.outputs = [
            _slot(network.name_at(path), examples.get(signature.user_outputs[at]))
            for path, at in pytree.tree_leaves_with_path(places)
        ]
        self.rows = _batch_sizes(self._leaves[self._places[0]].shape[0], program.range_constraints)
        self._module = program.module()

    def __reduce__(self) -> tuple[Any, ...]:
        return _program, self._arguments

    def __call__(self, inputs: list[Array]) -> list[Array]:
        leaves = list(self._leaves)
        for at, values in zip(self._places, inputs, strict=True):
            leaves[at] = torch.tensor(values, device=self._device)
        arguments, keywords = pytree.tree_unflatten(leaves, self._structure)
        with torch.no_grad():
            returned = pytree.tree_leaves(self._module(*arguments, **keywords))
        return [each.detach().cpu().numpy() if isinstance(each, torch.Tensor) else each for each in returned]


def _slot(name: str, example: Any) -> Slot:
    if not isinstance(example, torch.Tensor):
        return Slot(name, (), np.dtype(object))
    shape = tuple(size if isinstance(size, int) else None for size in example.shape)
    return Slot(name, shape, np.dtype(str(example.dtype).removeprefix("torch.")))


def _batch_sizes(size: Any, constraints: dict[Any, Any]) -> range:
    if isinstance(size, int):
        return range(size, size + 1)
    allowed = constraints[size.node.expr]
    return range(max(int(allowed.lower), 1), int(min(allowed.upper, sys.maxsize - 1)) + 1)
