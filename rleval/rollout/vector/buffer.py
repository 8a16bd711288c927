"""Batches kept step by step, and handed back episode by episode."""

from collections import defaultdict

import numpy as np

from rleval.datasets.paging.page_store import bytes_in
from rleval.datasets.paging.spool import Spooled
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

MEMORY_BYTES = 32 * 2**20


class BatchBuffer:
    """A row may drop out from one batch to the next, and none joins. Older batches wait on disk."""

    def __init__(self, count: int) -> None:
        self._count, self._size = count, 0
        self._batches: list[tuple[Array, Tree]] = []
        self._earlier: defaultdict[int, list[Spooled]] = defaultdict(list)
        self._latest: dict[int, Tree] | None = None

    def append(self, rows: Array, batch: Tree) -> None:
        self._batches.append((rows, batch))
        for leaf in trees.leaves(batch):
            self._size += len(leaf) * bytes_in(leaf[0]) if leaf.dtype.hasobject else leaf.nbytes
        if self._size > MEMORY_BYTES:
            for row, piece in self._by_row().items():
                self._earlier[row].append(Spooled(piece))

    def take(self, row: int) -> Tree | None:
        """All that a row was given, once the last batch is in. None if it was in no batch."""
        if self._latest is None:
            self._latest = self._by_row()
        latest = self._latest.pop(row, None)
        if row not in self._earlier:
            return latest
        pieces = [piece.load() for piece in self._earlier.pop(row)]
        return trees.concatenate(pieces if latest is None else [*pieces, latest])

    def _by_row(self) -> dict[int, Tree]:
        batches, self._batches, self._size = self._batches, [], 0
        if not batches:
            return {}
        lengths = np.bincount(np.concatenate([rows for rows, _ in batches]), minlength=self._count)
        starts = np.cumsum(lengths) - lengths
        places = [starts[rows] + step for step, (rows, _) in enumerate(batches)]

        def sorted_by_row(*parts: Array) -> Array:
            whole = np.empty((lengths.sum(), *parts[0].shape[1:]), parts[0].dtype)
            for place, part in zip(places, parts, strict=True):
                whole[place] = part
            return whole

        whole = trees.apply(sorted_by_row, *(batch for _, batch in batches))
        spans = enumerate(zip(starts.tolist(), lengths.tolist(), strict=True))
        return {
            row: trees.take(whole, slice(start, start + length)) for row, (start, length) in spans if length
        }
