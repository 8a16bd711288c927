"""One worker: a process of its own that does one piece of work at a time."""

import os
import pickle
import signal
import sys
import tempfile
import threading
from concurrent.futures import BrokenExecutor, wait
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import notices, processes
from rleval.workers import watchdog

_SECONDS_BETWEEN_CHECKS = 0.1
_starting = threading.Lock()


class WorkerDiedError(RlevalError):
    """Its process ended, or could not start."""


class Worker(Protocol):
    def perform(self, function: Any, item: bytes, limit: float | None) -> bytes:
        """As `perform` below. With a `limit`, which may be infinite, a watchdog follows the episodes."""

    def kill(self) -> None:
        """From any thread."""


def perform(function: bytes, item: bytes, watcher: watchdog.Watchdog | None = None) -> bytes:
    """`function(item, watcher)` and its warnings. The function is unpickled anew, so it keeps no state."""
    with notices.gather() as warnings:
        try:
            call, argument = pickle.loads(function), pickle.loads(item)
        except Exception as error:
            raise InputError(f"A worker cannot load the policy, env or hooks: {explain(error)}") from error
        try:
            return bytes(cloudpickle.dumps((call(argument, watcher), warnings)))
        except SystemExit as error:
            died = f"A worker process died: your code called sys.exit({error.code!r})."
            place = watcher.place if watcher else None
            raise WorkerDiedError(f"{place}: {died}" if place else died) from None


class LocalWorker:
    """Each has a pool to itself, since a death breaks a whole pool and all the work in it."""

    def __init__(self) -> None:
        # Unlike multiprocessing's, loky's workers do not run the user's script again when they start.
        from loky import ProcessPoolExecutor

        with _starting:
            self._pool = ProcessPoolExecutor(
                1, initializer=processes.end_with, initargs=(os.getpid(), signal.SIGKILL)
            )
        self._killing = threading.Lock()
        self._is_alive = True

    def perform(self, function: bytes, item: bytes, limit: float | None) -> bytes:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) if limit else nullcontext("") as board:
            try:
                with _starting:
                    future = self._pool.submit(_perform_here, sys.path, function, item, board, limit)
                while limit and not wait([future], _SECONDS_BETWEEN_CHECKS).done:
                    self._check(Path(board), limit)
                return bytes(future.result())
            except BrokenExecutor as error:
                self.kill()
                died = "A worker process died: the env or the policy crashed it, or memory ran out."
                place = watchdog.last_seen(Path(board)) if limit else None
                raise WorkerDiedError(f"{place}: {died}" if place else died) from error

    def _check(self, board: Path, limit: float) -> None:
        try:
            watchdog.check(board, limit)
        except RlevalError as error:
            self.kill()
            raise WorkerDiedError(str(error)) from None

    def kill(self) -> None:
        with self._killing:
            if self._is_alive:
                self._is_alive = False
                self._pool.shutdown(kill_workers=True)


def _perform_here(path: list[str], function: bytes, item: bytes, board: str, limit: float | None) -> bytes:
    sys.path[:] = path
    return perform(function, item, watchdog.Watchdog(Path(board), limit) if limit else None)
