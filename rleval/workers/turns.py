"""Several evaluations at once on the same workers.

Each has a thread, but only one runs at a time: it gives way only while it waits for a worker. So loaders,
hooks and metrics need not be safe for threads.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

from rleval.runtime import notices

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_TO_STOP = 10


class _Turn(NamedTuple):
    lock: threading.Lock
    stops: tuple[Future[None], ...]
    """One for each `side_by_side` that the thread is within. When any is done, it must stop."""


_turn: ContextVar[_Turn | None] = ContextVar("rleval_turn", default=None)


class _Stopped(BaseException):
    """No `except Exception` takes it for a failure of the work."""


def side_by_side(function: Callable[[T], R], items: Sequence[T], width: int) -> list[R]:
    """`function(item)` for each, with up to `width` begun. It may be called within itself.

    Warnings and the error are those that a plain loop would give, whichever item is quickest. An exit or
    an interrupt stops all at once.
    """
    if min(width, len(items)) <= 1:
        return list(map(function, items))
    outer, stop = _turn.get() or _Turn(threading.Lock(), ()), Future[None]()
    waiting, results, errors = deque(enumerate(items)), dict[int, R](), dict[int, Exception]()
    warnings: list[list[str]] = []

    def do(place: int, item: T) -> None:
        with notices.gather() as gathered:
            warnings.append(gathered)
            try:
                results[place] = function(item)
            except Exception as error:
                errors[place] = error
                waiting.clear()

    def serve() -> None:
        _turn.set(turn := _Turn(outer.lock, (*outer.stops, stop)))
        with turn.lock:
            try:
                while waiting:
                    _go_on(turn)
                    do(*waiting.popleft())
                if all(place in results for place in range(min(errors, default=len(items)))):
                    _settle(stop)
            except BaseException as error:
                _settle(stop, error)

    threads = [threading.Thread(target=copy_context().run, args=[serve], daemon=True) for _ in items[:width]]
    try:
        with _giving_way():
            _see_through(threads, stop)
    finally:
        for gathered in warnings[: min(errors, default=len(items)) + 1]:
            for message in gathered:
                notices.warn(message)
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in range(len(items))]


def _settle(stop: Future[None], error: BaseException | None = None) -> None:
    with suppress(InvalidStateError):  # The first to end the work has the say.
        stop.set_exception(error) if error else stop.set_result(None)


def _see_through(threads: list[threading.Thread], stop: Future[None]) -> None:
    try:
        for thread in threads:
            thread.start()
        stop.result()
    finally:
        _settle(stop)
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_SECONDS_TO_STOP / len(threads))


def wait_for(outcome: Future[Any]) -> None:
    """Let the others run until it is done, and raise its error."""
    if turn := _turn.get():
        with _giving_way():
            wait([outcome, *turn.stops], return_when=FIRST_COMPLETED)
    outcome.result()


@contextmanager
def _giving_way() -> Iterator[None]:
    if (turn := _turn.get()) is None:
        yield
        return
    turn.lock.release()
    try:
        yield
    finally:
        turn.lock.acquire()
    _go_on(turn)


def _go_on(turn: _Turn) -> None:
    if any(stop.done() for stop in turn.stops):
        raise _Stopped
