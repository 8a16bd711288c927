"""Worker processes that play blocks, or do any other work that comes in pieces."""

import os
import pickle
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from rleval import notices, processes
from rleval.config.execution import ExecutionConfig
from rleval.errors import InputError, RlevalError, explain
from rleval.rollout import watchdog
from rleval.rollout.block import Block, Job, play_block

_SECONDS_BETWEEN_CHECKS = 0.1

T = TypeVar("T")
R = TypeVar("R")

BlockPlan = tuple[int, list[int]]
"""The number of a block's first episode, and the reset seed of each."""


class Workers:
    """A pool that starts on first use. With one worker and no time limit there is none."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool: Any = None

    def map(self, function: Callable[[T], R], items: Iterable[T], ahead: int = 2) -> Generator[R]:
        """`function(item)` in order, with at most `ahead` per worker begun before they are asked for.

        A worker may be on another machine, so an item holds data and never a path. Warnings are passed on.
        """
        if self.count == 1:
            yield from (function(item) for item in items)
            return
        packed, waiting = cloudpickle.dumps(function), iter(items)
        pending: deque[Future[bytes]] = deque()
        try:
            while True:
                for item in islice(waiting, self.count * ahead - len(pending)):
                    pending.append(
                        self._started().submit(_call_packed, packed, sys.path, cloudpickle.dumps(item))
                    )
                if not pending:
                    return
                result, warnings = pickle.loads(pending.popleft().result())
                for message in warnings:
                    notices.warn(message)
                yield result
        except BrokenExecutor as error:
            self.close()
            raise RlevalError("A worker process died: the policy crashed it, or memory ran out.") from error

    def play(self, job: Job, plans: Iterator[BlockPlan], ahead: int) -> Generator[Block]:
        """The blocks in order, with at most `ahead` per worker begun before they are asked for."""
        if self.count == 1 and job.timeout is None:
            yield from (play_block(job, *plan) for plan in plans)
            return
        try:
            packed = cloudpickle.dumps(job)
        except Exception as error:
            raise InputError(
                f"The policy, env or hooks cannot be sent to a worker: {explain(error)}"
            ) from error
        pending: deque[Future[bytes]] = deque()
        board = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        try:
            while True:
                for plan in islice(plans, self.count * ahead - len(pending)):
                    pending.append(self._started().submit(_play_packed, packed, sys.path, plan, board.name))
                if not pending:
                    return
                while job.timeout and not wait([pending[0]], _SECONDS_BETWEEN_CHECKS).done:
                    watchdog.check(Path(board.name), job.timeout)
                yield pickle.loads(pending.popleft().result())
        except BrokenExecutor as error:
            self.close()
            raise RlevalError(
                "A worker process died: the env or the policy crashed it, or memory ran out."
            ) from error
        except (Exception, KeyboardInterrupt):
            self.close()
            raise
        finally:
            if pending and job.timeout:  # Nobody would watch the blocks that were begun ahead.
                self.close()
            board.cleanup()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _started(self) -> Any:
        if self._pool is None:
            # Unlike multiprocessing's, loky's workers do not run the user's script again when they start.
            from loky import ProcessPoolExecutor

            self._pool = ProcessPoolExecutor(
                self.count, initializer=processes.end_with, initargs=(os.getpid(), signal.SIGKILL)
            )
        return self._pool


_shared: ContextVar[Workers | None] = ContextVar("rleval_workers", default=None)


@contextmanager
def shared_workers(execution: ExecutionConfig | int) -> Iterator[Workers]:
    """Workers for this block. Evaluations inside it use the same ones, and do not start their own."""
    count = execution if isinstance(execution, int) else execution.workers
    if (present := _shared.get()) is not None and present.count == count:
        yield present
        return
    workers = Workers(count)
    token = _shared.set(workers)
    try:
        yield workers
    finally:
        _shared.reset(token)
        workers.close()


def _call_packed(packed: bytes, import_path: list[str], item: bytes) -> bytes:
    sys.path[:] = import_path
    with notices.gather() as warnings:
        return bytes(cloudpickle.dumps((pickle.loads(packed)(pickle.loads(item)), warnings)))


def _play_packed(packed: bytes, import_path: list[str], plan: BlockPlan, board: str) -> bytes:
    sys.path[:] = import_path
    try:
        job = pickle.loads(packed)
    except Exception as error:
        raise InputError(f"A worker cannot load the policy, env or hooks: {explain(error)}") from error
    states = [getattr(method, "__self__", None) for method in job.hooks.result]
    before = repr([getattr(hook, "__dict__", None) for hook in states])
    block = play_block(job, *plan, watchdog.Watchdog(Path(board), job.timeout) if job.timeout else None)
    changed = repr([getattr(hook, "__dict__", None) for hook in states]) != before
    return bytes(cloudpickle.dumps(replace(block, hooks_changed=changed)))
