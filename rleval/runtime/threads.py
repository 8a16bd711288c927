"""One thread for arithmetic: sums round differently when they are split over threads."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes as long as a short block. They are looked for again after any import."""
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))
        yield
