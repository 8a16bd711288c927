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

    with _lock, torch.random.fork_rng(devices=[]):
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
