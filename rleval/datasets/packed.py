"""RLlib's compressed columns: base64 of an LZ4 frame of a pickled numpy array.

The pickle never reaches numpy, or any other real code. The few names that it may use lead to inert
stand-ins, and the array is built from what they were handed.
"""

import base64
import io
import pickle
import pickletools
from collections.abc import Iterator
from typing import Any

import lz4.frame
import numpy as np

from rleval.datasets import infos, limits
from rleval.errors import InputError, explain
from rleval.trees import Array, Tree

_NUMPY_NAMES = ("_frombuffer", "_reconstruct", "scalar", "ndarray", "dtype")
_LARGEST_LZ4_RATIO = 256


class _Call:
    """What a pickle would have called, with its arguments and the state set on the result."""

    __slots__ = ("arguments", "state")

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return lambda *arguments: _Call(name, *arguments)
        raise InputError(f"its pickle names {module}.{name}, but only numpy arrays of numbers are allowed")


def unpack(text: str | bytes, *, objects: bool = False) -> Tree:
    """With `objects`, as for infos, an array may also hold plain data, and is then given as a list."""
    try:
        frame = base64.b64decode(text, validate=True)
        if len(frame) * _LARGEST_LZ4_RATIO > limits.COLUMN_BYTES:
            size = 0
            for piece in _expanded(frame):  # Measured before any of it is kept.
                if (size := size + len(piece)) > limits.COLUMN_BYTES:
                    raise _too_large()
        content = b"".join(_expanded(frame))
        return _Builder(len(content), objects).built(inert(content))
    except Exception as error:
        raise InputError(f"a compressed column cannot be read: {explain(error)}") from error


def unpickle(content: bytes) -> Tree:
    """A cell that Ray pickled because Arrow has no type for it, such as a Tuple observation."""
    try:
        return _Builder(len(content), objects=False).built(inert(content))
    except Exception as error:
        raise InputError(f"a pickled cell cannot be read: {explain(error)}") from error


def _expanded(frame: bytes) -> Iterator[bytes]:
    context, rest, ended = lz4.frame.create_decompression_context(), memoryview(frame), False
    while not ended:
        piece, used, ended = lz4.frame.decompress_chunk(context, rest, max_length=2**16)
        if not (piece or used or ended):
            raise InputError("it is cut off")
        rest = rest[used:]
        yield piece


def inert(content: bytes) -> Any:
    """A pickle's plain data, with a stand-in for each of numpy's objects."""
    # The unpickler sets memory aside for whatever length or index a pickle states.
    for code, argument, place in pickletools.genops(content):
        if code.name.endswith("PUT") and int(argument or 0) > (place or 0):
            raise InputError("its pickle is damaged")
    return _Unpickler(io.BytesIO(content)).load()


class _Builder:
    def __init__(self, size: int, objects: bool) -> None:
        # A pickle may refer to one part many times over.
        self._parts_left, self._bytes_left, self._objects = 100 * size, limits.COLUMN_BYTES, objects

    def built(self, value: Any, depth: int = 0) -> Any:
        self._parts_left -= 1
        if self._parts_left < 0 or depth > infos.MAX_DEPTH:
            raise InputError(
                f"it repeats itself without end, or is nested over {infos.MAX_DEPTH} levels deep"
            )
        if isinstance(value, dict):
            return {self._key(key): self.built(part, depth + 1) for key, part in value.items()}
        if isinstance(value, tuple | list):
            parts = [self.built(part, depth + 1) for part in value]
            return parts if self._objects and isinstance(value, list) else tuple(parts)
        if isinstance(value, _Call):
            return self._array(value, depth)
        if isinstance(value, int | float) or (self._objects and isinstance(value, str | bytes | None)):
            return value
        raise InputError("it holds no array of numbers")

    def _key(self, key: Any) -> Any:
        return self._array(key, 0) if isinstance(key, _Call) else key

    def _array(self, call: _Call, depth: int) -> Any:
        match call.arguments:
            case ("_frombuffer", data, dtype, shape, order):
                pass
            case ("_reconstruct", *_):
                _, shape, dtype, is_fortran, data = call.state
                order = "F" if is_fortran else "C"
            case ("scalar", dtype, data):
                shape, order = (), "C"
            case _:
                raise InputError("it holds no array")
        kind = np.dtype(str(dtype.arguments[1])).newbyteorder(dtype.state[1])
        if kind.kind == "O" and self._objects:
            return self.built(data, depth)
        if kind.kind not in ("biufU" if self._objects else "biuf"):
            raise InputError(f"it holds an array of {kind}, not of numbers")
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise _too_large()
        array: Array = np.frombuffer(data, kind).reshape(shape, order=order)
        return array[()] if call.arguments[0] == "scalar" else array


def _too_large() -> InputError:
    return InputError(f"it expands to more than {limits.COLUMN_BYTES:,} bytes")
