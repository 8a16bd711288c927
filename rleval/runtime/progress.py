"""How far the work has come. The library reports it, and whoever listens shows it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int, str], None]
"""Gets the stage's name, how much is done, the total, and the unit of both."""

_listener: ContextVar[Listener] = ContextVar("rleval_progress", default=lambda *_: None)


def report(done: int, total: int, unit: str) -> None:
    _listener.get()("", done, total, unit)


def stage(name: str) -> AbstractContextManager[None]:
    """Put a name in front of what is reported inside."""
    outer = _listener.get()
    return listening(lambda inner, *amounts: outer(f"{name} {inner}".strip(), *amounts))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
