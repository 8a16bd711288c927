"""How far the work has come. The library reports it, and whoever listens shows it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int, str], None]
"""Gets the stage's name, how much is done, the total, and the unit of both."""

_listener: ContextVar[Listener | None] = ContextVar("rleval_progress_listener", default=None)
_stage: ContextVar[str] = ContextVar("rleval_progress_stage", default="")


def report(done: int, total: int, unit: str) -> None:
    if listener := _listener.get():
        listener(_stage.get(), done, total, unit)


@contextmanager
def stage(name: str) -> Iterator[None]:
    token = _stage.set(f"{_stage.get()} {name}".strip())
    try:
        yield
    finally:
        _stage.reset(token)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
