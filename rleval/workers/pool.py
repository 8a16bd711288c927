"""Handing pieces of work to workers as they come free, and replacing those that die."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field

from rleval.workers.process import Worker, WorkerDiedError
from rleval.workers.retries import Attempts


class ReplaceWorkerError(Exception):
    """The piece has not failed, but needs a new worker, since the state of this one cannot be trusted."""


@dataclass(eq=False)
class Piece:
    perform: Callable[[Worker, float | None], bytes]
    """Has a worker do it, within a time limit for each episode."""
    timeout: float | None
    attempts: Attempts
    on_done: Callable[[bytes], None] | None = None
    """Called at once, while earlier pieces may still be at work."""
    outcome: Future[bytes] = field(default_factory=Future)
    worker: Worker | None = None
    is_wanted: bool = True


class Pool:
    """A thread for each worker waits on it. Workers start only when there is work that none is free for."""

    def __init__(self, size: int, start: Callable[[threading.Event], Worker]) -> None:
        self._size, self._start = size, start
        self._waiting: deque[Piece] = deque()
        self._working: set[Piece] = set()
        self._threads: list[threading.Thread] = []
        self._changed, self._closed = threading.Condition(), threading.Event()

    def submit(self, piece: Piece) -> None:
        with self._changed:
            self._waiting.append(piece)
            if len(self._threads) < min(self._size, len(self._waiting) + len(self._working)):
                self._threads.append(threading.Thread(target=self._serve, daemon=True))
                self._threads[-1].start()
            self._changed.notify_all()  # One alone may have lost its worker, and find no room for another.

    def withdraw(self, pieces: Iterable[Piece], *, interrupt: bool) -> None:
        """One that has begun is left to end, unless its worker is to be killed."""
        to_kill = []
        with self._changed:
            for piece in pieces:
                piece.is_wanted = False
                if interrupt and piece.worker:
                    to_kill.append(piece.worker)
                    piece.worker = None
            self._waiting = deque(piece for piece in self._waiting if piece.is_wanted)
        for worker in to_kill:
            worker.kill()

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
            working = list(self._working)
        self.withdraw(working, interrupt=True)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while self._await_work():
            try:
                worker = self._start(self._closed)
            except Exception as error:
                if piece := self._take(None):
                    self._finish(piece, error)
                continue
            try:
                while (piece := self._take(worker)) and self._perform(piece, worker):
                    pass
            finally:
                worker.kill()

    def _await_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed.is_set())
            return not self._closed.is_set()

    def _take(self, worker: Worker | None) -> Piece | None:
        with self._changed:
            if not ((worker or self._waiting) and self._await_work()):
                return None
            piece = self._waiting.popleft()
            piece.worker = worker
            self._working.add(piece)
            return piece

    def _perform(self, piece: Piece, worker: Worker) -> bool:
        """Whether the worker lives on. A retry is watched, to learn the episode if the worker dies again."""
        limit = piece.timeout or (math.inf if piece.attempts.failures else None)
        try:
            outcome: bytes | BaseException = piece.perform(worker, limit)
        except BaseException as error:
            outcome = error
        return self._finish(piece, outcome) and not isinstance(outcome, WorkerDiedError | ReplaceWorkerError)

    def _finish(self, piece: Piece, outcome: bytes | BaseException) -> bool:
        """Whether its worker was not killed meanwhile."""
        with self._changed:
            self._working.remove(piece)
            is_alive, piece.worker = piece.worker is not None, None
        try:
            if isinstance(outcome, bytes):
                if piece.on_done and piece.is_wanted:
                    piece.on_done(outcome)
                piece.outcome.set_result(outcome)
            elif isinstance(outcome, Exception):
                if not isinstance(outcome, ReplaceWorkerError):
                    piece.attempts.failed(outcome)
                self._put_back(piece)
            else:
                raise outcome
        except BaseException as error:
            piece.outcome.set_exception(error)
        return is_alive

    def _put_back(self, piece: Piece) -> None:
        with self._changed:
            if piece.is_wanted:
                self._waiting.appendleft(piece)
                self._changed.notify_all()
