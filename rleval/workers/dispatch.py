"""Sending one kind of work to workers, and adding to its payload what they ask for."""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress

from rleval.usercode import receiving
from rleval.usercode.receiving import Action, IncompletePayloadError
from rleval.usercode.sending import Learned, Payload, Work, payload_of
from rleval.usercode.variables import Variable
from rleval.workers.pool import ReplaceWorkerError
from rleval.workers.process import Worker, WorkerDiedError

_SECONDS_FOR_A_TRIAL = 30


class Dispatch:
    def __init__(self, work: Work, learned: Learned, share: Callable[[bytes], object]) -> None:
        self.work, self._learned, self._share = work, learned, share
        self.verified: set[Variable] = set()
        """The variables in doubt for which a sample has been compared."""
        self._revising = threading.Lock()
        self._publish(payload_of(work, learned))

    def perform(self, action: Action, item: bytes, worker: Worker, limit: float | None) -> bytes:
        """From the thread of each worker."""
        while True:
            with self._revising:
                payload, shared = self.payload, self._shared
            try:
                return worker.perform(action, shared, item, limit)
            except IncompletePayloadError as asked:
                with self._revising:
                    if self.payload is payload and asked.trial:
                        self._try_out(asked.trial, item, worker, limit)
                        raise ReplaceWorkerError from None
                    if self.payload is payload:
                        self._add(asked)
                if asked.needs_new_worker:
                    raise ReplaceWorkerError from None

    def _add(self, asked: IncompletePayloadError) -> None:
        self._learned.modules |= asked.modules
        self._learned.changed |= asked.values
        self._publish(
            payload_of(self.work, self._learned) if asked.modules else self.payload.with_values(asked.values)
        )

    def _try_out(self, flags: set[Variable], item: bytes, worker: Worker, limit: float | None) -> None:
        limit = min(limit or _SECONDS_FOR_A_TRIAL, _SECONDS_FOR_A_TRIAL)  # The code may wait for a flag.
        with suppress(WorkerDiedError):
            while True:
                try:
                    outcome = worker.perform(receiving.self_assigned, self._shared, item, limit)
                    self._learned.self_assigned |= pickle.loads(outcome)[0]
                    break
                except IncompletePayloadError as asked:
                    self._add(asked)
                    if (
                        not asked.values
                    ):  # Further modules may hold further flags, so a new worker asks again.
                        return
        self.payload.tried.update(flags)
        self._publish(payload_of(self.work, self._learned))

    def _publish(self, payload: Payload) -> None:
        self.payload, self._shared = payload, self._share(pickle.dumps(payload))
