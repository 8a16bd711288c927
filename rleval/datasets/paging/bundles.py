"""Episodes from workers, left packed until one is used.

A worker sends what it has worked out from its episodes along with them, such as their metrics. An episode
that has been handed out may have been changed, so those findings hold only while the bundle is closed.
"""

import copy
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import Any, TypeVar, overload

from rleval.datasets.episode import Episode
from rleval.datasets.paging import columns
from rleval.datasets.paging.page_store import PageStore
from rleval.datasets.paging.spool import Spooled

T = TypeVar("T")


class Bundle:
    """Consecutive episodes."""

    def __init__(self, episodes: list[Episode], known: dict[str, Any] | None = None) -> None:
        """With `known` it is closed."""
        self.lengths, self.are_games = list(map(len, episodes)), bool(episodes[0].agents)
        self.known = known or {}
        self.store: PageStore | None = None
        """Takes the episodes when they are unpacked. Bundles that share one share its bound on memory."""
        self._content: Spooled | list[Episode] = episodes if known is None else Spooled(_packed(episodes))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def is_closed(self) -> bool:
        return isinstance(self._content, Spooled)

    def opened(self) -> list[Episode]:
        if isinstance(self._content, Spooled):
            episodes = _unpacked(*self._content.load())
            self._content, self.known = (self.store or PageStore()).holding(episodes), {}
        return self._content


def _packed(episodes: list[Episode]) -> tuple[list[Episode], list[int], columns.Packed]:
    """Infos go as columns: to pickle numpy's numbers one by one takes a sixth of a MuJoCo step."""
    bare, places, infos = list(episodes), [], []
    for place, each in enumerate(episodes):
        if type(each) is Episode and not each.agents and each.has("infos") and each.infos[0]:
            places.append(place)
            infos.append(each.infos)
            bare[place] = copy.copy(each)
            bare[place].infos = []
    return bare, places, columns.pack(infos)


def _unpacked(episodes: list[Episode], places: list[int], infos: columns.Packed) -> list[Episode]:
    for place, own in zip(places, columns.unpack(infos, is_fixed=False), strict=True):
        episodes[place].infos = own
    return episodes


class Bundles(Sequence[Episode]):
    """The episodes of some bundles, all of which have ended."""

    def __init__(self, bundles: Iterable[Bundle]) -> None:
        self.bundles = list(bundles)
        self._starts = list(accumulate(map(len, self.bundles), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Episode]:
        return chain.from_iterable(map(Bundle.opened, self.bundles))

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        number = range(len(self))[index]
        place = bisect_right(self._starts, number) - 1
        return self.bundles[place].opened()[number - self._starts[place]]

    def lengths(self) -> Iterator[int]:
        return chain.from_iterable(
            each.lengths if each.is_closed else map(len, each.opened()) for each in self.bundles
        )


class Gathering:
    """Takes bundles and plain episodes as they come."""

    def __init__(self) -> None:
        self._store, self._pieces = PageStore(), list[Bundle | int]()

    def add(self, episodes: Bundle | list[Episode]) -> None:
        if isinstance(episodes, Bundle):
            episodes.store = self._store
            self._pieces.append(episodes)
        else:
            self._pieces += map(self._store.append, episodes)

    def forget(self, name: str) -> None:
        for piece in self._pieces:
            if isinstance(piece, Bundle):
                piece.known.pop(name, None)

    def episodes(self) -> Sequence[Episode]:
        held, bundles = self._store.episodes(), list[Bundle]()
        for _, run in groupby(self._pieces, type):
            pieces: list[Any] = list(run)
            bundles += pieces if isinstance(pieces[0], Bundle) else [Bundle([held[at] for at in pieces])]
        return Bundles(bundles) if any(each.is_closed for each in bundles) else list(Bundles(bundles))


def known_runs(episodes: Sequence[Episode], name: str) -> list[tuple[range, Any]]:
    """The numbers of each run of episodes, and what is known of it under that name, or None."""
    if not isinstance(episodes, Bundles):
        return [(range(len(episodes)), None)]
    runs, start = list[tuple[range, Any]](), 0
    for bundle in episodes.bundles:
        known, stop = bundle.known.get(name), start + len(bundle)
        if known is None and runs and runs[-1][1] is None:
            start = runs.pop()[0].start
        runs.append((range(start, stop), known))
        start = stop
    return runs


def by_run(episodes: Sequence[Episode], name: str, find: Callable[[Sequence[Episode], int], T]) -> list[T]:
    """What is known of each run, or else what `find` makes of its episodes and the number of its first."""
    return [
        find(episodes[numbers.start : numbers.stop], numbers.start) if known is None else known
        for numbers, known in known_runs(episodes, name)
    ]
