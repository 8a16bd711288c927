"""A cache for what was fitted to a log, which the next checkpoint can reuse."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class OneEntryCache(Generic[T]):
    """Frees its value before it computes another, so that two models never share the memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[object, T] = {}

    def get(self, key: object, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._held:
                self._held.clear()
                self._held[key] = make()
            return self._held[key]
