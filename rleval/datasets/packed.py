"""RLlib's compressed columns: base64 of an LZ4 frame of a pickled numpy array.

The pickle never reaches numpy, or any other real code. The few names that it may use lead to inert
stand-ins, and the array is built from what they were handed.
"""

import base64
import io
import pickle
from typing import Any

import lz4.frame
import numpy as np

from rleval.errors import InputError, explain
from rleval.trees import Array, Tree

MAX_BYTES = 2**30


class _Call:
    """What a pickle would have called, with its arguments and the state set on the result."""

    __slots__ = ("arguments", "state")

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in (
            "_frombuffer",
            "_reconstruct",
            "ndarray",
            "dtype",
        ):
            return lambda *arguments: _Call(name, *arguments)
        raise InputError(f"its pickle names {module}.{name}, but only numpy arrays of numbers are allowed")


def unpack(text: str) -> Tree:
    try:
        decompressor = lz4.frame.LZ4FrameDecompressor()
        pending, content = base64.b64decode(text, validate=True), io.BytesIO()
        while not decompressor.eof:
            if decompressor.needs_input and not pending:
                raise InputError("it is cut off")
            content.write(decompressor.decompress(pending, max_length=2**20))
            pending = b""
            if content.tell() > MAX_BYTES:
                raise InputError(f"it expands to more than {MAX_BYTES:,} bytes")
        content.seek(0)
        return _tree(_Unpickler(content).load())
    except Exception as error:
        raise InputError(f"a compressed column cannot be read: {explain(error)}") from error


def _tree(value: Any) -> Tree:
    if isinstance(value, dict):
        return {key: _tree(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(_tree, value))
    return _array(value)


def _array(call: _Call) -> Array:
    match call.arguments:
        case ("_frombuffer", data, dtype, shape, order):
            pass
        case ("_reconstruct", *_):
            _, shape, dtype, is_fortran, data = call.state
            order = "F" if is_fortran else "C"
        case _:
            raise InputError("it holds no array")
    kind = np.dtype(str(dtype.arguments[1])).newbyteorder(dtype.state[1])
    if kind.kind not in "biuf":
        raise InputError(f"it holds an array of {kind}, not of numbers")
    return np.frombuffer(data, kind).reshape(shape, order=order)
