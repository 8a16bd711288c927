"""Warnings. They are Python warnings, unless a flow or a worker is gathering them for its record."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rleval.errors import RlevalWarning, printable
from rleval.runtime.masking import masked

_gathered: ContextVar[list[str] | None] = ContextVar("rleval_notices", default=None)


def warn(message: str) -> None:
    gathered, message = _gathered.get(), printable(masked(message))
    if gathered is None:
        warnings.warn(message, RlevalWarning, stacklevel=2)
    elif message not in gathered:
        gathered.append(message)


@contextmanager
def gather() -> Iterator[list[str]]:
    """Keep each distinct warning of this thread in a list, in place of showing it."""
    gathered: list[str] = []
    token = _gathered.set(gathered)
    try:
        yield gathered
    finally:
        _gathered.reset(token)


@contextmanager
def noting() -> Iterator[list[str]]:
    """As `gather`, and pass the warnings on at the end."""
    gathered: list[str] = []
    try:
        with gather() as gathered:
            yield gathered
    finally:
        for message in gathered:
            warn(message)
