"""Reading a pickle without running it.

Every name in it leads to a stand-in that only records what it was handed. Arrays and spaces are then
built anew from those records.
"""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rleval.errors import InputError
from rleval.spaces import Space
from rleval.trees import Array


class Standin:
    """A subclass stands for a class or a function, and its instance for what calling that would give."""

    origin: tuple[str, str]
    """The module and the name."""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> "Standin":
        made = super().__new__(cls)
        made.arguments, made.entries, made.state = arguments, {}, None
        return made

    def __call__(self, *arguments: Any) -> "Standin":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: Any) -> None:
        self.entries.update(enumerate(values, start=len(self.entries)))


def _standin(module: str, name: str) -> type[Standin]:
    return type("Standin", (Standin,), {"origin": (str(module), str(name))})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "_make_skeleton_class":  # How cloudpickle writes a class that a script defines.
            return lambda _, name, bases, members, *rest: _standin(members.get("__module__", "?"), name)
        return _standin(module, name)


def load(path: Path) -> Any:
    content = path.read_bytes()
    # The unpickler sets aside memory for any length or index that a damaged file states. This pass does not.
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
            raise InputError("it numbers more objects than it can hold")
    return _Unpickler(io.BytesIO(content)).load()


def origin_of(value: Any) -> tuple[str, str]:
    """The module and the name of the class that `value` is, or is an instance of."""
    return getattr(value, "origin", ("builtins", type(value).__name__))


def as_dict(value: Any) -> dict[Any, Any]:
    """The entries of any mapping, or the fields of an object."""
    if isinstance(value, Standin):
        return value.entries or dict(value.state or {})
    return dict(value or {})


def as_array(value: Any) -> Array:
    """From a numpy array or scalar, or a plain number."""
    if not isinstance(value, Standin):
        array = np.asarray(value)
    elif value.origin[1] == "scalar":
        array = np.frombuffer(value.arguments[1], _dtype(value.arguments[0])).reshape(())
    elif value.origin[1] == "_frombuffer":
        data, dtype, shape, order, *axes = value.arguments
        array = np.frombuffer(data, _dtype(dtype)).reshape(shape, order="F" if order == "F" else "C")
        array = array.transpose(axes[0]) if order == "K" else array
    elif value.origin[1] == "_reconstruct":
        _, shape, dtype, is_fortran, data = value.state
        array = np.frombuffer(data, _dtype(dtype)).reshape(shape, order="F" if is_fortran else "C")
    else:
        raise InputError(f"it holds a {'.'.join(value.origin)} where an array belongs")
    return np.array(array, _numeric(array.dtype).newbyteorder("="), order="C")


def _dtype(value: Standin) -> np.dtype[Any]:
    return _numeric(np.dtype(str(value.arguments[0])).newbyteorder(value.state[1]))


def _numeric(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "biuf":
        raise InputError(f"it holds an array of {dtype}, not of numbers")
    return dtype


def as_space(value: Any) -> Space:
    (module, name), fields = origin_of(value), as_dict(value)
    match name if module.startswith("gymnasium.") else None:
        case "Box":
            low, high = as_array(fields["low"]), as_array(fields["high"])
            return Box(low, high, low.shape, low.dtype.type)
        case "Discrete":
            return Discrete(int(as_array(fields["n"])), start=int(as_array(fields.get("start", 0))))
        case "MultiDiscrete":
            sizes = as_array(fields["nvec"])
            return MultiDiscrete(sizes, start=as_array(fields.get("start", np.zeros_like(sizes))))
        case "MultiBinary":
            shape = [int(as_array(size)) for size in fields["_shape"]]
            return MultiBinary(shape if isinstance(fields["n"], tuple) else shape[0])
        case "Dict":
            return Dict([(key, as_space(part)) for key, part in as_dict(fields["spaces"]).items()])
        case "Tuple":
            return Tuple([as_space(part) for part in fields["spaces"]])
    raise InputError(f"the space {module}.{name} is not supported")
