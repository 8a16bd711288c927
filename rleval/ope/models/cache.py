"""A cache for what was fitted to a log, which the next policy can reuse."""

import threading
import weakref
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_MAX_ENTRIES = 32
_MAX_STEPS = 1_000_000


class _Entry(NamedTuple, Generic[T]):
    value: T
    steps: int
    owner: "weakref.ref[object]"


class FitCache(Generic[T]):
    """A value lives no longer than its owner, to which it must not refer.

    Those that were used longest ago make room before another is computed, so a long log's is the only one.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[object, _Entry[T]] = {}

    def get(self, owner: object, key: object, steps: int, make: Callable[[], T]) -> T:
        key = (id(owner), key)
        with self._lock:
            if (entry := self._held.pop(key, None)) is None:
                self._make_room(steps)
                entry = _Entry(make(), steps, weakref.ref(owner, lambda _: self._held.pop(key, None)))
            self._held[key] = entry
            return entry.value

    def _make_room(self, steps: int) -> None:
        # A copy, since an owner may be collected at any time.
        for newer, (key, entry) in enumerate(reversed(self._held.copy().items()), start=1):
            steps += entry.steps
            if newer >= _MAX_ENTRIES or steps > _MAX_STEPS:
                self._held.pop(key, None)
