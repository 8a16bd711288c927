"""The observations of a log, for reading in any order."""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np

from rleval.errors import RlevalError
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

_BYTES_IN_MEMORY = 2**27
_BYTES_MAPPED = 2**25


@dataclass(frozen=True)
class States:
    stored: Tree
    places: Array
    """Where each state is stored."""
    row_bytes: int

    @classmethod
    def of(cls, pieces: Iterator[Tree], places: Array) -> "States":
        """The pieces hold as many states as there are places. Large ones go to a file as they come."""
        first = next(pieces)
        row_bytes = max(1, sum(leaf[:1].nbytes for leaf in trees.leaves(first)))
        if row_bytes * len(places) <= _BYTES_IN_MEMORY:
            return cls(trees.concatenate([first, *pieces]), places, row_bytes)
        try:
            stored = trees.apply(_OnDisk, first)
            for piece in chain([first], pieces):
                trees.apply(_OnDisk.append, stored, piece)
        except OSError as error:
            raise RlevalError(
                f"The log's observations cannot be kept in {tempfile.gettempdir()}: {error}"
            ) from error
        return cls(stored, places, row_bytes)

    def __getitem__(self, states: Array) -> Tree:
        return trees.take(self.stored, self.places[states])


class _OnDisk:
    def __init__(self, example: Array) -> None:
        self._shape, self._dtype = example.shape[1:], example.dtype
        self._file: IO[Any] = tempfile.TemporaryFile()  # noqa: SIM115
        self._rows = 0
        weakref.finalize(self, self._file.close)

    def append(self, rows: Array) -> None:
        self._file.write(rows.astype(self._dtype, casting="same_kind", copy=False).tobytes())
        self._rows += len(rows)

    def __getitem__(self, rows: Array) -> Array:
        """It is mapped anew for each stretch, so that what was read does not stay resident."""
        self._file.flush()
        found = np.empty((len(rows), *self._shape), self._dtype)
        stretches = rows.astype(int) * found[:1].nbytes // _BYTES_MAPPED
        for stretch in np.unique(stretches):
            here = stretches == stretch
            found[here] = np.memmap(self._file, self._dtype, "r", shape=(self._rows, *self._shape))[
                rows[here]
            ]
        return found
