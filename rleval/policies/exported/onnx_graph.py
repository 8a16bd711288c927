"""ONNX files, through onnxruntime."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from rleval.config.fields import Device
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError, missing_extra
from rleval.policies.exported import network, onnx_files
from rleval.policies.exported.network import Slot
from rleval.policies.policy import Policy
from rleval.runtime import notices
from rleval.spaces.trees import Array

_PROVIDERS = {"cuda": "CUDAExecutionProvider", "mps": "CoreMLExecutionProvider"}
_DTYPES = {"float": "float32", "double": "float64"}


def load(path: Path, config: PolicyConfig) -> Policy:
    content = path.read_bytes()
    if onnx_files.is_cut_model(content):
        raise InputError(f"{path} is not a whole ONNX model: it is empty or cut off.")
    names = onnx_files.weight_files(path, content)
    if lacking := [name for name in names if not (path.parent / name).is_file()]:
        raise InputError(f"{path} keeps its weights in {lacking[0]}, which must lie beside it.")
    weights = {name: (path.parent / name).read_bytes() for name in names}
    graph = OnnxGraph(content, weights, config.device)
    if config.output is None and graph.is_from_d3rlpy():
        config = config.model_copy(update={"output": "actions"})
    return network.policy_of(graph, path, config)


class OnnxGraph:
    """Holds the files' bytes, so that it can go to a worker that has no such files."""

    def __init__(self, content: bytes, weights: dict[str, bytes], device: Device | None) -> None:
        self._arguments = content, weights, device
        runtime = _runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # Threads change the rounding.
        options.log_severity_level = 4  # Its errors are raised too.
        if weights:
            buffers = [np.frombuffer(each, np.uint8) for each in weights.values()]
            options.add_external_initializers_from_files_in_memory(
                list(weights), buffers, [len(each) for each in buffers]
            )
        providers = _providers(runtime.get_available_providers(), device)
        self._session = runtime.InferenceSession(content, options, providers, enable_fallback=False)
        self.inputs = [_slot(each) for each in self._session.get_inputs()]
        self.outputs = [_slot(each) for each in self._session.get_outputs()]
        fixed = next((slot.shape[0] for slot in self.inputs if slot.shape and slot.shape[0]), None)
        self.rows = range(fixed, fixed + 1) if fixed else range(1, sys.maxsize)

    def is_from_d3rlpy(self) -> bool:
        """By the names that its `save_policy` gives."""
        names = [slot.name for slot in (*self.inputs, *self.outputs)]
        is_named = names == [*(f"input_{place}" for place in range(len(self.inputs))), "output_0"]
        return is_named and bool(self._session.get_modelmeta().producer_name == "pytorch")

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxGraph, self._arguments

    def __call__(self, inputs: list[Array]) -> list[Array]:
        feed = {slot.name: values for slot, values in zip(self.inputs, inputs, strict=True)}
        return list(self._session.run(None, feed))


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read on import.
    try:
        import onnxruntime
    except ImportError as error:
        raise missing_extra("onnx", "An ONNX policy") from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def _providers(available: list[str], device: Device | None) -> list[str]:
    """Never the runtime's whole list, which has one that calls a remote service."""
    gpus = [name for kind, name in _PROVIDERS.items() if device in (kind, "auto") and name in available]
    if device in _PROVIDERS and not gpus:
        notices.warn(f"device: this onnxruntime has no {device} device, so the CPU is used.")
    return [*gpus[:1], "CPUExecutionProvider"]


def _slot(argument: Any) -> Slot:
    kind = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in argument.shape)
    name = _DTYPES.get(kind, kind)
    return Slot(argument.name, shape, np.dtype(name if name in np.sctypeDict else object))
