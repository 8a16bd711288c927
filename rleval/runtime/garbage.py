"""Fewer searches for garbage while nearly everything that is made is kept."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 10_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Python searches after every 700 new objects, which takes a tenth of a cheap env's time."""
    young, *older = gc.get_threshold()
    if not 0 < young < _NEW_OBJECTS:
        yield
        return
    gc.set_threshold(_NEW_OBJECTS, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
