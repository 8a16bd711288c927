"""Values that wait in a temporary file, in place of memory.

The files have no names, so the system frees them when their last value is dropped, or however the process
ends. Only what this program pickled itself is ever unpickled from them.
"""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
import lz4.frame

from rleval.errors import RlevalError

_FILE_BYTES = 2**28
"""Values share files of this size: few enough to keep open, and small enough to be freed soon."""


class _File:
    def __init__(self) -> None:
        file = tempfile.TemporaryFile(prefix="rleval-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor, self.writer, self.size = file.fileno(), os.getpid(), 0


_lock = threading.Lock()
_newest: "weakref.ref[_File] | None" = None


def _reserve(size: int) -> tuple[_File, int]:
    global _newest
    with _lock:
        file = _newest() if _newest else None
        if file is None or file.size >= _FILE_BYTES or file.writer != os.getpid():
            file = _File()
            _newest = weakref.ref(file)
        file.size += size
        return file, file.size - size


class Spooled:
    """A value on disk. Pickling moves it to the disk of whoever unpickles it, still compressed."""

    __slots__ = ("_file", "_offset", "_size")

    def __init__(self, value: Any) -> None:
        self.__setstate__(lz4.frame.compress(cloudpickle.dumps(value)))

    def load(self) -> Any:
        return pickle.loads(lz4.frame.decompress(self.__getstate__()))

    def __getstate__(self) -> bytes:
        data = b""
        while len(data) < self._size:  # One call moves at most 2 GB.
            data += os.pread(self._file.descriptor, self._size - len(data), self._offset + len(data))
        return data

    def __setstate__(self, data: bytes) -> None:
        self._size, written = len(data), 0
        with spooling():
            self._file, self._offset = _reserve(self._size)
            while written < self._size:
                written += os.pwrite(
                    self._file.descriptor, memoryview(data)[written:], self._offset + written
                )


@contextmanager
def spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SpoolError(
            f"The episodes do not fit in memory, and cannot be written to a temporary file: {error}. "
            "Point TMPDIR at a disk with room, or leave observations out with `keep`."
        ) from error


class SpoolError(RlevalError):
    """The temporary folder is full or cannot be written to."""
