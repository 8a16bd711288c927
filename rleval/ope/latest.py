"""Keeping what was fitted to the latest log, for the next checkpoint."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Latest(Generic[T]):
    """Holds one value, and lets go of it before it makes another."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[object, T] = {}

    def get(self, key: object, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._held:
                self._held.clear()
                self._held[key] = make()
            return self._held[key]
