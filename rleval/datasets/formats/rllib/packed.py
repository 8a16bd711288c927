"""RLlib's compressed columns: base64 of an LZ4 frame of a pickled numpy array."""

import base64
from collections.abc import Iterator
from typing import Any

import lz4.frame

from rleval.datasets import infos, limits
from rleval.datasets.formats import safe_unpickling
from rleval.datasets.formats.safe_unpickling import NUMBERS, Placeholder
from rleval.errors import InputError, explain
from rleval.spaces.trees import Tree

_LARGEST_LZ4_RATIO = 256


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
        return _Builder(len(content), objects).built(plain_data(content))
    except Exception as error:
        raise InputError(f"a compressed column cannot be read: {explain(error)}") from error


def unpickle(content: bytes) -> Tree:
    """A cell that Ray pickled because Arrow has no type for it, such as a Tuple observation."""
    try:
        return _Builder(len(content), objects=False).built(plain_data(content))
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


def plain_data(content: bytes) -> Any:
    """A pickle's plain data, with a placeholder for each of numpy's objects."""
    return safe_unpickling.load(content, only_arrays=True)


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
        if isinstance(value, Placeholder):
            return self._array(value, depth)
        if isinstance(value, int | float) or (self._objects and isinstance(value, str | bytes | None)):
            return value
        raise InputError("it holds no array of numbers")

    def _key(self, key: Any) -> Any:
        return self._array(key, 0) if isinstance(key, Placeholder) else key

    def _array(self, value: Placeholder, depth: int) -> Any:
        array = safe_unpickling.array_of(value, f"{NUMBERS}UO" if self._objects else NUMBERS)
        if isinstance(array, list):
            return self.built(array, depth)
        self._bytes_left -= array.nbytes
        if self._bytes_left < 0:
            raise _too_large()
        return array


def _too_large() -> InputError:
    return InputError(f"it expands to more than {limits.COLUMN_BYTES:,} bytes")
