"""Which rows of a log make up each episode, as arrays, so that millions of episodes take little room."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from rleval.datasets.steps import Steps, ranges_of
from rleval.spaces.trees import Array


@dataclass(frozen=True, eq=False)
class Spans(Steps):
    """Runs of rows that are taken to follow each other. All fields but `rows` have an entry for each span."""

    rows: Array
    """Those of one span after those of another."""
    numbers: Array
    """What a log with no ids calls it."""
    parts: Array
    """Which part it is of rows that were split at a time limit, or -1."""
    has_start: Array
    is_cut: Array
    """It is a piece of an episode, even in a log with no flags."""
    timed_out: Array
    """It ends at a time limit that has no flag."""

    @classmethod
    def of(cls, rows: Array, lengths: Array) -> "Spans":
        def all_of(value: Any) -> Array:
            return np.broadcast_to(value, len(lengths))

        numbers, never = np.arange(len(lengths), dtype=np.int32), all_of(False)
        rows, lengths = rows.astype(np.int32, copy=False), lengths.astype(np.int32, copy=False)
        return cls(lengths, rows, numbers, all_of(np.int32(-1)), all_of(True), never, never)

    @classmethod
    def by_key(cls, keys: Array) -> "Spans":
        """The rows that have each key, in order of first appearance."""
        order = np.argsort(keys, kind="stable").astype(np.int32)
        keys = keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])).astype(np.int32)
        lengths, by_first = np.diff(starts, append=np.int32(len(keys))), np.argsort(order[starts])
        return cls.of(order[ranges_of(starts[by_first], lengths[by_first])], lengths[by_first])

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, span: int) -> Array:
        return self.rows[self.starts[span] : self.starts[span] + self.lengths[span]]

    @property
    def first_rows(self) -> Array:
        return np.asarray(self.rows[self.starts])

    @property
    def last_rows(self) -> Array:
        return np.asarray(self.rows[self.lasts])

    @property
    def has_next(self) -> Array:
        """For each of `rows`, whether its span goes on after it."""
        found = np.ones(len(self.rows), bool)
        found[self.lasts] = False
        return found

    def pairs(self) -> tuple[Array, Array]:
        """Each row that has a successor in its span, and that successor."""
        has_next = self.has_next
        return self.rows[has_next], self.rows[1:][has_next[:-1]]

    def any(self, flags: Array) -> Array:
        """For each span, whether one of its rows is flagged. `flags` go by the log's rows."""
        return np.logical_or.reduceat(flags[self.rows], self.starts)

    def sorted_by(self, values: Array) -> "Spans":
        before, after = self.pairs()
        if (values[before] <= values[after]).all():
            return self
        return replace(self, rows=self.rows[np.lexsort((values[self.rows], self.episode))])

    def turned_round(self) -> "Spans":
        return replace(self, rows=self.rows[self.lasts[self.episode] - self.time])

    def split(self, after: Array) -> tuple["Spans", Array, Array]:
        """Cut after each of `rows` that is flagged. Also gives each piece's span, and its place in that."""
        stops = np.flatnonzero(after | ~self.has_next)
        owners, lengths = self.episode[stops], np.diff(stops, prepend=-1).astype(np.int32)
        inherited = {each.name: getattr(self, each.name)[owners] for each in fields(self)[2:]}
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        return Spans(lengths, self.rows, **inherited), owners, places.astype(np.int32)
