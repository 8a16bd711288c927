"""The episodes of a long log, left in its columns. An `Episode` exists only while it is in use.

So ten million episodes of one step take no more room than one of ten million.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, overload

import numpy as np

from rleval.datasets.episode import Episode, Info, content_digest
from rleval.datasets.paging import arrays, columns, page_store
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.spans import Spans
from rleval.datasets.steps import ranges_of
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

STEP_FIELDS = ("actions", "rewards", "action_logp", "action_masks", "point_mass")
BLOCK_BYTES = 2**24

Infos = tuple[list[Info], list[Info]]
"""The reset info of each episode, and the info of each step."""
Change = Callable[[Any], dict[str, Any]]
"""New values for some fields of an episode or a block. It must treat each row by itself."""


@dataclass(frozen=True, eq=False)
class Block:
    """Some episodes, with their rows one after another. Each has one observation more than it has steps."""

    lengths: Array
    observations: Tree
    actions: Array
    rewards: Array
    action_logp: Array | None
    action_masks: Array | None
    point_mass: Array | None

    def has(self, name: str) -> bool:
        return True

    def each(self) -> Iterator[tuple[Tree, slice]]:
        """The observations of each episode, and where its steps lie."""
        for number, (start, stop) in enumerate(pairwise([0, *np.cumsum(self.lengths).tolist()])):
            yield trees.take(self.observations, slice(start + number, stop + number + 1)), slice(start, stop)


@dataclass(frozen=True, eq=False)
class Source:
    """A log's columns, with a row per step in the file's order, and the rows of each episode."""

    observations: Tree
    following: Tree | None
    steps: dict[str, Rows]
    """Those of `STEP_FIELDS` that the log has."""
    rows: Rows
    starts: Array
    """Where each episode starts in `rows`, and then where the last one stops."""
    ids: Callable[[Array], Sequence[str | None]]
    """From the numbers of some episodes."""
    infos: Callable[[Array, Array], Infos]
    """From the rows and the lengths of some episodes."""
    is_chained: bool = False
    """Whether a fingerprint takes in the episodes before. With no ids, a row's number and a few categories
    would be the same in many an unrelated log."""

    @classmethod
    def of(
        cls,
        spans: Spans,
        observations: Tree,
        following: Tree | None,
        steps: dict[str, Rows | None],
        ids: Callable[[Array], Sequence[str | None]],
        infos: Callable[[Array, Array], Infos],
        *,
        is_chained: bool = False,
    ) -> "Source":
        logged = {name: arrays.stored(column) for name, column in steps.items() if column is not None}
        starts = np.append(spans.starts, len(spans.rows)).astype(np.int32)
        return cls(observations, following, logged, arrays.stored(spans.rows), starts, ids, infos, is_chained)

    @cached_property
    def row_bytes(self) -> int:
        leaves = (*trees.leaves(self.observations), *self.steps.values())
        return sum(leaf[:1].nbytes for leaf in leaves)

    def lengths(self, numbers: Array) -> Array:
        return np.asarray(self.starts[numbers + 1] - self.starts[numbers])

    def rows_of(self, numbers: Array) -> tuple[Array, Array]:
        lengths = self.lengths(numbers)
        return self.rows[ranges_of(self.starts[numbers], lengths)], lengths

    def block(self, numbers: Array) -> Block:
        rows, lengths = self.rows_of(numbers)
        ends = np.cumsum(lengths)

        def with_last(seen: Rows, following: Rows) -> Array:
            dtype = np.result_type(seen.dtype, following.dtype)
            return np.insert(np.asarray(seen[rows], dtype), ends, following[rows[ends - 1]], axis=0)

        following = self.observations if self.following is None else self.following
        steps: dict[str, Any] = dict.fromkeys(STEP_FIELDS)
        for name, column in self.steps.items():
            dtype = {"actions": None, "rewards": float, "action_logp": float}.get(name, bool)
            steps[name] = np.asarray(column[rows], dtype)
        return Block(lengths, trees.apply(with_last, self.observations, following), **steps)

    def runs(self, numbers: Array) -> Iterator[slice]:
        """Stretches of `numbers` that make a block."""
        size = int(np.clip(BLOCK_BYTES // max(self.row_bytes, 1), 1, arrays.ROWS_AT_ONCE))
        reached = np.cumsum(self.lengths(numbers))
        stops = np.searchsorted(reached, np.arange(size, reached[-1:].sum() + size, size), "right")
        return (slice(*ends) for ends in pairwise(np.unique([0, *stops]).tolist()))

    @cached_property
    def chain(self) -> Array:
        numbers, so_far = np.arange(len(self.starts) - 1), hashlib.blake2b(digest_size=8)
        found = np.empty(len(numbers), np.uint64)
        for run in self.runs(numbers):
            block, ids = self.block(numbers[run]), self.ids(numbers[run])
            for number, (name, (seen, steps)) in enumerate(zip(ids, block.each(), strict=True), run.start):
                parts = (*trees.leaves(seen), block.actions[steps], block.rewards[steps])
                so_far.update(content_digest(None, name, parts).encode())
                found[number] = int.from_bytes(so_far.digest())
        return found


@dataclass(frozen=True, eq=False, repr=False)
class PackedEpisodes(Sequence[Episode]):
    source: Source
    numbers: Array
    terminated: Array
    truncated: Array
    changes: tuple[Change, ...] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> "PackedEpisodes": ...
    def __getitem__(self, index: int | slice) -> "Episode | PackedEpisodes":
        if isinstance(index, slice):
            return self.take(index)
        return next(iter(self.take(np.array([index]))))

    def __iter__(self) -> Iterator[Episode]:
        return (each for part in self.parts() for each in part._episodes())

    def __reduce__(self) -> Any:
        return list, (page_store.PageStore(self.plain()).episodes(),)

    @property
    def lengths(self) -> Array:
        return self.source.lengths(self.numbers)

    @property
    def size(self) -> int:
        """Roughly the bytes that these would take as plain episodes."""
        steps = int(self.lengths.sum())
        return len(self) * page_store.EPISODE_BYTES + steps * (self.source.row_bytes + 200)

    def take(self, places: slice | Array) -> "PackedEpisodes":
        own = {name: getattr(self, name)[places] for name in ("numbers", "terminated", "truncated")}
        return replace(self, **own)

    def followed_by(self, other: Sequence[Episode]) -> "PackedEpisodes | None":
        """None if they are of different logs."""
        if not other:
            return self
        if not isinstance(other, PackedEpisodes) or (other.source, other.changes) != (
            self.source,
            self.changes,
        ):
            return None
        names = ("numbers", "terminated", "truncated")
        both: dict[str, Any] = {name: np.append(getattr(self, name), getattr(other, name)) for name in names}
        return replace(self, **both)

    def parts(self) -> Iterator["PackedEpisodes"]:
        """Each is small enough for `block` and `infos`."""
        return map(self.take, self.source.runs(self.numbers))

    def block(self) -> Block:
        return self._changed(self.source.block(self.numbers))

    def infos(self) -> Infos:
        return self.source.infos(*self.source.rows_of(self.numbers))

    def with_change(self, change: Change) -> "PackedEpisodes":
        """Whatever the change refuses is refused now."""
        changed = replace(self, changes=(*self.changes, change))
        for part in changed.parts():
            part.block()
        return changed

    def plain(self) -> Iterator[Episode]:
        """As episodes that can be changed."""
        return (each.plain() for part in self.parts() for each in part._episodes(is_fixed=False))

    def _changed(self, block: Block) -> Block:
        for change in self.changes:
            block = replace(block, **change(block))
        return block

    def _episodes(self, *, is_fixed: bool = True) -> Iterator["_View"]:
        logged = self.source.block(self.numbers)
        block, (resets, infos) = self._changed(logged), self.infos()
        own = [(name, values) for name in STEP_FIELDS if (values := getattr(block, name)) is not None]
        if is_fixed:
            resets, infos = (list(columns.unpack(columns.pack(each))) for each in (resets, infos))
            for leaf in (*trees.leaves(block.observations), *dict(own).values()):
                leaf.flags.writeable = False
        flags = zip(self.terminated.tolist(), self.truncated.tolist(), strict=True)
        heads = zip(self.numbers.tolist(), self.source.ids(self.numbers), resets, flags, strict=True)
        for (number, name, reset, (terminated, truncated)), (seen, steps), (first_seen, _) in zip(
            heads, block.each(), logged.each(), strict=True
        ):
            made = object.__new__(_View)
            vars(made).update(
                {field: values[steps] for field, values in own},
                observations=seen,
                infos=columns.FixedList(infos[steps]) if is_fixed else infos[steps],
                reset_info=reset,
                metrics=columns.FixedDict(),
                id=name,
                terminated=terminated,
                truncated=truncated,
                _identify=partial(self._fingerprint, number, name, logged, first_seen, steps),
            )
            yield made

    def _fingerprint(self, number: int, name: str | None, logged: Block, seen: Tree, steps: slice) -> str:
        if self.source.is_chained:
            return f"{int(self.source.chain[number]):016x}"
        return content_digest(None, name, (*trees.leaves(seen), logged.actions[steps], logged.rewards[steps]))


def episodes(
    source: Source, *, terminated: Array, truncated: Array, has_start: Array, kept: Array | None = None
) -> tuple[Sequence[Episode], Sequence[Episode]]:
    """The complete episodes of a log and its unfinished ones. Those of a short log are plain lists."""
    found = PackedEpisodes(source, np.arange(len(terminated), dtype=np.int32), terminated, truncated)
    is_complete = has_start & (terminated | truncated)
    if kept is not None:
        found, is_complete = found.take(kept), is_complete[kept]
    complete, unfinished = found.take(is_complete), found.take(~is_complete)
    if found.size > page_store.MEMORY_BYTES:
        return complete, unfinished
    return list(complete.plain()), list(unfinished.plain())


class _View(Episode):
    """Read-only, since a change would be lost. `dataclasses.replace` makes one that is not."""

    _identify: Callable[[], str] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if self._identify:
            columns.refuse()
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(1)

    @property
    def fingerprint(self) -> str:
        return self._identify() if self._identify else super().fingerprint

    @fingerprint.setter
    def fingerprint(self, fingerprint: str) -> None:
        vars(Episode)["fingerprint"].__set__(self, fingerprint)

    def plain(self) -> Episode:
        made = object.__new__(Episode)
        for field in fields(Episode):
            setattr(made, field.name, getattr(self, field.name))
        made.metrics, made.fingerprint = dict(self.metrics), self.fingerprint
        return made
