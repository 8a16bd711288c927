"""Shielding the caller's global random state from libraries that seed it or draw from it."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_lock = threading.RLock()


@contextmanager
def global_state_kept() -> Iterator[None]:
    """Put Python's, numpy's and torch's global generators back afterwards. One thread at a time."""
    import torch

    with _lock, torch.random.fork_rng(devices=[]), _put_back():
        yield


@contextmanager
def global_state_borrowed() -> Iterator[bool]:
    """Whether this thread got Python's and numpy's generators, which are then put back afterwards.

    It does not wait for another that has them: that may be a whole training, which waits for this one.
    """
    if not _lock.acquire(blocking=False):
        yield False
        return
    try:
        with _put_back():
            yield True
    finally:
        _lock.release()


@contextmanager
def _put_back() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
