"""A column of Python's values, such as ids or infos, of any length. Rows may share one stored value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rleval.datasets.paging.arrays import Builder, Rows
from rleval.spaces.trees import Array

EMPTY = -1


@dataclass(frozen=True)
class Coded:
    codes: Rows
    values: Rows

    def __getitem__(self, rows: Array) -> list[Any]:
        """None for an empty row."""
        codes, places = np.unique(self.codes[rows], return_inverse=True)
        found = np.full(len(codes), None, object)
        if (is_filled := codes != EMPTY).any():
            found[is_filled] = self.values[codes[is_filled]]
        return list(found[places])


class CodedBuilder:
    def __init__(self, *, in_memory: bool = False) -> None:
        self._codes, self._values, self._count = Builder(), Builder(in_memory=in_memory), 0

    def append(self, codes: Array, values: Sequence[Any]) -> None:
        """Each row has its place in `values`, or `EMPTY`."""
        self._codes.append(np.where(codes == EMPTY, EMPTY, codes + self._count).astype(np.int32))
        self._values.append(np.fromiter(values, object, len(values)))
        self._count += len(values)

    def finished(self) -> Coded:
        return Coded(self._codes.finished(), self._values.finished())


def hashes(codes: Array, texts: Sequence[str]) -> Array:
    """64 bits for each row, to group rows by. Ten million ids all differ in 999,997 of a million logs."""
    return np.asarray(np.fromiter(map(hash, texts), np.int64, len(texts))[codes])
