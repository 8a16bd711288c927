"""Arrays of any length, built piece by piece. A long one lies in a temporary file, and is read by rows."""

import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from rleval.datasets.paging.spool import spooling
from rleval.spaces.trees import Array

MEMORY_BYTES = 2**24
ROWS_AT_ONCE = 2**16
_MAPPED_BYTES = 2**25
_OBJECT_BYTES = 256

Rows = Any
"""An array, or what stands for one on disk: it has a length, a shape and a dtype, and can be indexed."""


class Builder:
    """Joins pieces as `numpy.concatenate` does. Objects are pickled, so they must be plain data."""

    def __init__(self, *, in_memory: bool = False) -> None:
        self._in_memory = in_memory
        self._pieces: list[Array] = []
        self._bytes = 0
        self._stored: _Numbers | _Objects | None = None

    def append(self, piece: Array) -> None:
        self._pieces.append(piece)
        self._bytes += 128 + (len(piece) * _OBJECT_BYTES if piece.dtype == object else piece.nbytes)
        if self._bytes > MEMORY_BYTES and piece.size and not self._in_memory:
            self._flush()

    def finished(self) -> Rows:
        if self._stored is None:
            return self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
        if self._pieces:
            self._flush()
        return self._stored

    def _flush(self) -> None:
        rows = self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
        self._pieces, self._bytes, stored = [], 0, self._stored
        with spooling():
            if stored is None:
                self._stored = _Objects() if rows.dtype == object else _Numbers(rows.shape[1:], rows.dtype)
            elif (dtype := np.result_type(stored.dtype, rows.dtype)) != stored.dtype:
                self._stored = _Numbers(stored.shape[1:], dtype)
            assert self._stored is not None
            for piece in chain(() if stored in (None, self._stored) else pieces_of(stored), [rows]):
                self._stored.append(piece)


def joined(pieces: Iterable[Array]) -> Rows:
    builder = Builder()
    for piece in pieces:
        builder.append(piece)
    return builder.finished()


def stored(rows: Rows) -> Rows:
    """On disk, if it is long."""
    return joined([rows]) if isinstance(rows, np.ndarray) else rows


def pieces_of(rows: Rows) -> Iterator[Array]:
    size = int(np.clip(2**21 // max(int(np.prod(rows.shape[1:])), 1), 1, ROWS_AT_ONCE))
    return (rows[start : start + size] for start in range(0, len(rows), size))


class _Numbers:
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = (0, *shape), dtype
        self.file = tempfile.TemporaryFile(prefix="rleval-")  # noqa: SIM115
        self._mapped: mmap.mmap | None = None
        weakref.finalize(self, self.file.close)

    def append(self, rows: Array) -> None:
        self.file.write(np.ascontiguousarray(rows, self.dtype).data)
        self.file.flush()
        self.shape, self._mapped = (len(self) + len(rows), *self.shape[1:]), None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice | Array) -> Any:
        """What was read is let go after each stretch of the file, so that it does not stay resident."""
        if not isinstance(rows, np.ndarray):
            return self._read(rows)
        stretches = rows // max(_MAPPED_BYTES // (self.dtype.itemsize * int(np.prod(self.shape[1:]))), 1)
        if not len(rows) or stretches.min() == stretches.max():
            return self._read(rows)
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(stretches, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(stretches[order])) + 1):
            found[places] = self._read(rows[places])
        return found

    def _read(self, rows: int | slice | Array) -> Any:
        if self._mapped is None:
            self._mapped = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        found = np.frombuffer(self._mapped, self.dtype).reshape(self.shape)[rows].copy()
        self._mapped.madvise(mmap.MADV_DONTNEED)
        return found


class _Objects:
    dtype = np.dtype(object)

    def __init__(self) -> None:
        self._content, self._places = _Numbers((), np.dtype(np.uint8)), _Numbers((2,), np.dtype(np.int64))

    def append(self, rows: Array) -> None:
        pickled = list(map(pickle.dumps, rows.tolist()))
        sizes = np.fromiter(map(len, pickled), np.int64)
        self._places.append(np.column_stack([sizes, len(self._content) + np.cumsum(sizes) - sizes]))
        self._content.append(np.frombuffer(b"".join(pickled), np.uint8))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: slice | Array) -> Array:
        file, places = self._content.file.fileno(), self._places[rows].tolist()
        return np.fromiter((pickle.loads(os.pread(file, size, start)) for size, start in places), object)
