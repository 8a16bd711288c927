"""Several evaluations at once on the same workers.

Each has a thread, but only one runs at a time: it gives way only while it waits for a worker. So loaders,
hooks and metrics need not be safe for threads.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_TO_STOP = 10
_turns: ContextVar[tuple[threading.Lock, Future[None]] | None] = ContextVar("rleval_turns", default=None)
"""The lock that this thread holds, and a future that is done when all must stop."""


class _Stopped(BaseException):
    """No `except Exception` takes it for a failure of the work."""


def side_by_side(function: Callable[[T], R], items: Sequence[T], width: int) -> list[R]:
    """`function(item)` for each, with up to `width` begun. The first error stops the others."""
    if min(width, len(items)) <= 1:
        return list(map(function, items))
    turn, stop = threading.Lock(), Future[None]()
    waiting, results = deque(enumerate(items)), dict[int, R]()

    def serve() -> None:
        _turns.set((turn, stop))
        with turn:
            try:
                while waiting and not stop.done():
                    place, item = waiting.popleft()
                    results[place] = function(item)
                if len(results) == len(items):
                    stop.set_result(None)
            except BaseException as error:
                if not stop.done():
                    stop.set_exception(error)

    threads = [threading.Thread(target=copy_context().run, args=[serve], daemon=True) for _ in items[:width]]
    try:
        for thread in threads:
            thread.start()
        stop.result()
    finally:
        if stop.cancel():
            stop.set_running_or_notify_cancel()  # Only this wakes those that wait on it.
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_SECONDS_TO_STOP / len(threads))
    return [results[place] for place in range(len(items))]


def wait_for(outcome: Future[Any]) -> None:
    """Let the others run until it is done, and raise its error."""
    if held := _turns.get():
        turn, stop = held
        turn.release()
        try:
            wait([outcome, stop], return_when=FIRST_COMPLETED)
        finally:
            turn.acquire()
        if stop.done():
            raise _Stopped
    outcome.result()
