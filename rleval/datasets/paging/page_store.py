"""Keeping any number of episodes in little memory: the first ones as they are, and the rest on disk.

Episodes go to disk in pages, a column for each field, so that a pass over the rewards reads no image.
"""

import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from rleval.datasets.episode import Episode, LeftOut
from rleval.datasets.paging import columns
from rleval.datasets.paging.spool import Spooled, SpoolError

MEMORY_BYTES = 64 * 2**20
PAGE_BYTES = 2**20

EPISODE_BYTES = 1200
_OPEN_PAGES = 2
_IN_MEMORY = ("terminated", "truncated", "seed", "noise", "options", "scenario", "id", "seat", "opponent")
_ON_PAGE = tuple(field.name for field in fields(Episode) if field.name not in _IN_MEMORY)


class PageStore:
    """Collects episodes one by one, and moves those beyond `MEMORY_BYTES` to disk."""

    def __init__(self, episodes: Iterable[Episode] = ()) -> None:
        self._episodes: list[Episode] = []
        self._waiting: dict[int, int] = {}
        """The size of each episode that is to go on the next page, by its place."""
        self._in_memory = self._on_page = 0
        for episode in episodes:
            self.append(episode)

    def append(self, episode: Episode) -> int:
        """Gives its place."""
        place = len(self._episodes)
        self._episodes.append(episode)
        if not isinstance(episode, Episode) or getattr(episode, "_page", None):
            return place
        size = size_of(episode)
        if self._in_memory + size <= MEMORY_BYTES:
            self._in_memory += size
            return place
        self._waiting[place] = size
        self._on_page += size
        if self._on_page >= PAGE_BYTES:
            self._write_page()
        return place

    def holding(self, episodes: Iterable[Episode]) -> list[Episode]:
        """Take these too, and give them as they are now held."""
        places = list(map(self.append, episodes))
        return list(map(self.episodes().__getitem__, places))

    def episodes(self) -> list[Episode]:
        """In the order that they came in."""
        if self._waiting:
            self._write_page()
        return self._episodes

    def _write_page(self) -> None:
        sizes, self._waiting, self._on_page = self._waiting, {}, 0
        try:
            page = _Page([self._episodes[place] for place in sizes])
        except SpoolError:
            raise
        except Exception:  # An info holds something that cannot be pickled, so these have to stay in memory.
            return
        for row, (place, size) in enumerate(sizes.items()):
            self._episodes[place] = _PagedEpisode.in_place_of(self._episodes[place], page, row, size)


def size_of(episode: Episode) -> int:
    """Roughly the bytes that an episode takes in memory. A step from its middle stands for the others."""
    if isinstance(episode, _PagedEpisode) and episode._page:
        return episode._size
    steps, infos, size = len(episode.rewards), episode.infos, bytes_in(episode.reset_info)
    for own in episode.agents.values() if episode.agents else (episode,):  # Their infos are the episode's.
        size += EPISODE_BYTES + bytes_in(own.observations) + own.actions.nbytes + 16 * len(own.rewards)
        size += 0 if own.action_masks is None else own.action_masks.nbytes
    if isinstance(infos, LeftOut):
        return size
    return size + (steps - 1) * bytes_in(infos[steps // 2 - 1]) + bytes_in(infos[-1])


def bytes_in(value: Any) -> int:
    if isinstance(value, dict):
        return 72 + 40 * len(value) + sum(map(bytes_in, value.values())) if value else 72
    if isinstance(value, np.ndarray):
        return 112 + value.nbytes
    if isinstance(value, list | tuple):
        return 64 + sum(map(bytes_in, value))
    return sys.getsizeof(value)


_opened: defaultdict[str, deque["weakref.ref[_Page]"]] = defaultdict(deque)
"""For each field, the pages that have it in memory, oldest first."""


class _Page:
    def __init__(self, episodes: list[Episode]) -> None:
        self._spooled = {
            name: Spooled(columns.pack([getattr(episode, name) for episode in episodes])) for name in _ON_PAGE
        }
        self._loaded: dict[str, Sequence[Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_spooled": self._spooled, "_loaded": {}}

    def column(self, name: str) -> Sequence[Any]:
        if (values := self._loaded.get(name)) is None:
            opened = _opened[name]
            opened.append(weakref.ref(self))
            if len(opened) > _OPEN_PAGES and (oldest := opened.popleft()()):
                oldest._loaded.pop(name, None)
            values = self._loaded[name] = columns.unpack(self._spooled[name].load())
        return values


class _OnPage:
    """A field that is read from the page, unless the episode has been given a value of its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, episode: Any, _: type) -> Any:
        return self if episode is None else episode._page.column(self._name)[episode._row]


class _PagedEpisode(Episode):
    """`dataclasses.replace` makes one that has all its fields, and no page."""

    _page: _Page | None = None
    _row = _steps = _size = 0

    @classmethod
    def in_place_of(cls, episode: Episode, page: _Page, row: int, size: int) -> Episode:
        made = object.__new__(cls)
        made._page, made._row, made._steps, made._size = page, row, len(episode), size
        for name, value in vars(episode).items():
            if name not in _ON_PAGE or isinstance(value, LeftOut):
                setattr(made, name, value)
        return made

    def __len__(self) -> int:
        return self._steps or len(self.rewards)


for _name in _ON_PAGE:
    setattr(_PagedEpisode, _name, _OnPage(_name))
