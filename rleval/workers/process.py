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

from rleval.errors import RlevalError, explain
from rleval.runtime import notices, processes
from rleval.usercode.receiving import Action
from rleval.workers import watchdog
from rleval.workers.retries import EpisodeError

_SECONDS_BETWEEN_CHECKS = 0.1
_starting = threading.Lock()


class WorkerDiedError(EpisodeError):
    """Its process ended, or could not start."""


class Worker(Protocol):
    def perform(self, action: Action, payload: Any, item: bytes, limit: float | None) -> bytes:
        """As `perform` below. With a `limit`, which may be infinite, a watchdog follows the episodes."""

    def kill(self) -> None:
        """From any thread."""


def perform(action: Action, payload: bytes, item: bytes, watcher: watchdog.Watchdog | None = None) -> bytes:
    """In a worker: the pickle of the action's result and of its warnings."""
    with notices.gather() as warnings:
        try:
            return bytes(cloudpickle.dumps((action(pickle.loads(payload), item, watcher), warnings)))
        except SystemExit as error:
            raise _died(
                f"your code called sys.exit({error.code!r}).", watcher.exited_at if watcher else None
            ) from None
        except Exception as error:
            try:
                pickle.loads(cloudpickle.dumps(error))
            except Exception:  # It would break the connection, and so pass for a death.
                raise RlevalError(explain(error)) from None
            raise


def _died(why: str, place: watchdog.Place | None) -> WorkerDiedError:
    died = f"A worker process died: {why}"
    return WorkerDiedError(f"{place}: {died}", place.episode) if place else WorkerDiedError(died)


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

    def perform(self, action: Action, payload: bytes, item: bytes, limit: float | None) -> bytes:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) if limit else nullcontext("") as folder:
            try:
                with _starting:
                    future = self._pool.submit(_perform_here, sys.path, action, payload, item, folder, limit)
                while limit and not wait([future], _SECONDS_BETWEEN_CHECKS).done:
                    self._check(Path(folder), limit)
                return bytes(future.result())
            except BrokenExecutor as error:
                self.kill()
                place = watchdog.last_seen(Path(folder)) if limit else None
                raise _died("the env or the policy crashed it, or memory ran out.", place) from error

    def _check(self, folder: Path, limit: float) -> None:
        try:
            watchdog.check(folder, limit)
        except EpisodeError as error:
            self.kill()
            raise WorkerDiedError(str(error), error.episode) from None

    def kill(self) -> None:
        with self._killing:
            if self._is_alive:
                self._is_alive = False
                self._pool.shutdown(kill_workers=True)


def _perform_here(
    path: list[str], action: Action, payload: bytes, item: bytes, folder: str, limit: float | None
) -> bytes:
    sys.path[:] = path
    return perform(action, payload, item, watchdog.Watchdog(Path(folder), limit) if limit else None)
