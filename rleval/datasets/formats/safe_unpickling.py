"""Reading a pickle without running it.

Every name in it leads to a placeholder that only records what it was handed. Arrays are then built anew from
those records, so the pickle never reaches numpy, or any other real code.
"""

import io
import pickle
import pickletools
from functools import lru_cache
from typing import Any

import numpy as np

from rleval.errors import InputError

NUMBERS = "biuf"
_NUMPY_NAMES = ("_frombuffer", "_reconstruct", "scalar", "ndarray", "dtype")


class Placeholder:
    """A subclass stands for a class or a function, and its instance for what calling that would give."""

    origin: tuple[str, str]
    """The module and the name."""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any

    def __new__(cls, *arguments: Any, **_: Any) -> "Placeholder":
        made = super().__new__(cls)
        made.arguments, made.entries, made.state = arguments, {}, None
        return made

    def __call__(self, *arguments: Any) -> "Placeholder":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: Any) -> None:
        self.entries.update(enumerate(values, start=len(self.entries)))


@lru_cache(maxsize=64)  # A log may have a pickle in each cell, and classes are slow to make.
def _placeholder(module: str, name: str) -> type[Placeholder]:
    return type("Placeholder", (Placeholder,), {"origin": (module, name)})


class _AnyNameUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "_make_skeleton_class":  # How cloudpickle writes a class that a script defines.
            return lambda _, name, _bases, members, *rest: _placeholder(
                str(members.get("__module__", "?")), str(name)
            )
        return _placeholder(module, name)


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return _placeholder(module, name)
        raise InputError(f"its pickle names {module}.{name}, but only numpy arrays of numbers are allowed")


def load(content: bytes, *, only_arrays: bool) -> Any:
    """A pickle's plain data, with a placeholder for each other object."""
    # The unpickler sets aside memory for any length or index that a damaged file states. This pass does not.
    for opcode, argument, place in pickletools.genops(content):
        if opcode.name.endswith("PUT") and int(argument or 0) > (place or 0):
            raise InputError("its pickle numbers more objects than it can hold")
    return (_ArrayUnpickler if only_arrays else _AnyNameUnpickler)(io.BytesIO(content)).load()


def array_of(value: Placeholder, kinds: str = NUMBERS) -> Any:
    """The numpy array or scalar, on the pickle's own bytes. An array of objects gives its list of them."""
    order, axes = "C", []
    match value.origin[1]:
        case "_frombuffer":
            data, dtype, shape, order, *axes = value.arguments
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = value.state
            order = "F" if is_fortran else "C"
        case "scalar":
            (dtype, data), shape = value.arguments, ()
        case _:
            raise InputError(f"it holds a {'.'.join(value.origin)} where an array belongs")
    dtype = np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1])
    if dtype.kind not in kinds:
        raise InputError(f"it holds an array of {dtype}, not of numbers")
    if dtype.kind == "O":
        return list(data)
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C")
    if order == "K":
        return array.transpose(*axes)
    return array[()] if value.origin[1] == "scalar" else array
