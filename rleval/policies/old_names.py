"""Where to find the classes and functions that stored pickles name, after they were moved or renamed."""

import importlib
import pickle
from types import ModuleType
from typing import Any

_MODULES = {
    "rleval.categorical": "rleval.spaces.categorical",
    "rleval.devices": "rleval.runtime.devices",
    "rleval.evaluation": "rleval.rollout.evaluation",
    "rleval.exporting": "rleval.datasets.exporting",
    "rleval.notices": "rleval.runtime.notices",
    "rleval.policies.exported": "rleval.policies.exported.network",
    "rleval.policies.naming": "rleval.policies.category_names",
    "rleval.policies.onnx_graph": "rleval.policies.exported.onnx_graph",
    "rleval.policies.rllib_connectors": "rleval.policies.rllib.connectors",
    "rleval.policies.rllib_layers": "rleval.policies.rllib.layers",
    "rleval.policies.rllib_model": "rleval.policies.rllib.model",
    "rleval.policies.sb3": "rleval.policies.sb3.loading",
    "rleval.policies.sb3_models": "rleval.policies.sb3.models",
    "rleval.policies.sb3_plain": "rleval.policies.sb3.plain",
    "rleval.policies.torch_program": "rleval.policies.exported.torch_program",
    "rleval.trees": "rleval.spaces.trees",
}
"""Modules that moved whole. Add only a name that no stored file uses in its new meaning."""

_NAMES = {
    "rleval.policies.sb3:_Sb3Model": "rleval.policies.sb3.models:TorchModel",
}
"""Classes and functions that were renamed, or left their module: `module:name` as stored, and as it is."""


class Unpickler(pickle.Unpickler):
    """Reads pickles that any release of rleval wrote."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name == "subimport":  # How cloudpickle stores a module.
            return _import_module
        outer, dot, inner = name.partition(".")
        moved = _NAMES.get(f"{module}:{outer}", f"{_MODULES.get(module, module)}:{outer}")
        module, _, outer = moved.partition(":")
        return super().find_class(module, outer + dot + inner)


def _import_module(name: str) -> ModuleType:
    return importlib.import_module(_MODULES.get(name, name))
