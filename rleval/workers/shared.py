"""The workers that a run shares, to play blocks or to do any other work that comes in pieces."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import islice, starmap
from typing import Any, TypeVar

from rleval.config.execution import ExecutionConfig
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.usercode import receiving, values
from rleval.usercode.sending import Learned, Work, packed, temporary_entry
from rleval.usercode.variables import Variable
from rleval.workers import cluster, turns
from rleval.workers.dispatch import Dispatch
from rleval.workers.pool import Piece, Pool
from rleval.workers.process import LocalWorker, WorkerDiedError
from rleval.workers.retries import Attempts

T = TypeVar("T")
R = TypeVar("R")

_MOST_AT_ONCE = 32
"""Each evaluation holds its policy in this process."""
_STAY_HERE = "Pass it as an argument, or stay in this process: one worker, and no `episode_timeout`."


class Workers:
    """Processes that start on first use. With one local worker and no time limit there is none."""

    def __init__(self, execution: ExecutionConfig, ray: cluster.Cluster | None) -> None:
        self.count = ray.count if ray else execution.workers or 1
        self.place = _place(execution)
        self.is_this_process = ray is None and self.count == 1
        self.at_once = 1 if self.is_this_process else min(self.count + 1, _MOST_AT_ONCE)
        """How many evaluations are to be begun, so that even those of one block keep every worker busy."""
        self._retries = execution.retries
        self._share = ray.share if ray else lambda payload: payload
        self._pool = Pool(self.count, ray.start if ray else lambda _: LocalWorker())
        self._learned = Learned()

    def map(self, function: Callable[[T], R], items: Iterable[T], ahead: int = 2) -> Generator[R]:
        """`function(item)` in order, with at most `ahead` per worker begun before they are asked for.

        A worker may be on another machine, so an item holds data and never a path. Warnings are passed on.
        An item is tried again if its worker dies, but not if the function raises.
        """
        if self.is_this_process:
            yield from (function(item) for item in items)
            return
        call, begun = partial(_call, function), deque[T]()
        dispatch = self.dispatch(Work(call, call, call))

        def piece(number: int, item: T) -> Piece:
            begun.append(item)
            return piece_of(dispatch, item, None, Attempts(f"Shard {number}", self._retries, WorkerDiedError))

        with closing(self.in_order(starmap(piece, enumerate(items)), ahead)) as results:
            for result in results:
                self.verify(dispatch, begun.popleft(), None)
                yield result

    def dispatch(self, work: Work) -> Dispatch:
        return Dispatch(work, self._learned, self._share)

    def in_order(self, pieces: Iterator[Piece], ahead: int) -> Generator[Any]:
        """The result of each piece, with at most `ahead` per worker begun before they are asked for."""
        pending: deque[Piece] = deque()
        try:
            while True:
                for piece in islice(pieces, self.count * ahead - len(pending)):
                    pending.append(piece)
                    if not piece.outcome.done():
                        self._pool.submit(piece)
                if not pending:
                    return
                turns.wait_for(pending[0].outcome)
                warn_of(pending[0].attempts.warnings)
                yield unpacked(pending.popleft().outcome.result())
        except BaseException as error:
            self._pool.withdraw(pending, interrupt=not isinstance(error, GeneratorExit))
            raise

    def verify(
        self, dispatch: Dispatch, item: object, timeout: float | None, *, repeats: bool = True
    ) -> None:
        """Where workers lack some of this process's values, refuse work whose sample comes out otherwise.

        Call it after each result, which may have brought new ones to light. Work that does not repeat, or
        that fails, tells nothing.
        """

        def on_a_worker(action: receiving.Action) -> Any:
            piece = piece_of(dispatch, item, timeout, Attempts("A sample", 0, WorkerDiedError), action)
            return list(self.in_order(iter([piece]), 1))[0]  # noqa: RUF015 (The generator must end.)

        def digest(result: object) -> str:
            return values.digest(pickle.loads(packed(result))).text

        def here() -> str:
            with notices.gather():
                return digest(dispatch.work.sample(item, None))

        payload, is_alike = dispatch.payload, True
        temporary = {name for group in payload.pickles for name in group if temporary_entry(name.get())}
        if (doubts := {*payload.doubtful, *payload.uncopyable, *temporary}) <= dispatch.verified:
            return
        dispatch.verified |= doubts
        reasons = [self._why_unsent(name) for name in sorted(payload.doubtful)]
        with notices.gather() as warnings, suppress(Exception):
            if payload.uncopyable or temporary:
                on_a_worker(receiving.warn_of_risks)
            if repeats and (payload.doubtful or payload.uncopyable):
                theirs, ours = digest(on_a_worker(receiving.sample)), here()
                is_alike = ours == theirs or ours != here()
        warn_of(warnings)
        if reasons and not repeats:
            notices.warn(" ".join([*reasons, _STAY_HERE]))
        if not is_alike:
            reasons += [
                f"{name} cannot be sent ({each.problem})." for name, each in payload.uncopyable.items()
            ]
            raise InputError(
                " ".join(["A worker gives other results than this process.", *reasons, _STAY_HERE])
            )

    def _why_unsent(self, name: Variable) -> str:
        if name in self._learned.self_assigned:
            return (
                f"Your code assigns {name} itself, so a value that was set here does not reach the workers."
            )
        return f"What {name} holds here does not reach the workers."

    def close(self) -> None:
        self._pool.close()


_shared: ContextVar[Workers | None] = ContextVar("rleval_workers", default=None)
"""The user's own functions call `rleval.evaluate` within a run, so no argument could carry the workers."""


@contextmanager
def shared_workers(
    execution: ExecutionConfig | int, connect: cluster.Connector = cluster.directly
) -> Iterator[Workers]:
    """Workers for this block. Evaluations inside it use the same ones, and do not start their own."""
    if isinstance(execution, int):
        execution = ExecutionConfig(workers=execution)
    if (present := _shared.get()) is not None and present.place == _place(execution):
        yield present
        return
    with ExitStack() as stack:
        ray = stack.enter_context(cluster.joined(execution, connect)) if execution.backend == "ray" else None
        workers = stack.enter_context(closing(Workers(execution, ray)))
        stack.callback(_shared.reset, _shared.set(workers))
        yield workers


def piece_of(
    dispatch: Dispatch,
    item: object,
    timeout: float | None,
    attempts: Attempts,
    action: receiving.Action = receiving.run,
) -> Piece:
    return Piece(partial(dispatch.perform, action, packed(item)), timeout, attempts)


def unpacked(outcome: bytes) -> Any:
    """A piece's result. Its warnings are passed on."""
    result, warnings = pickle.loads(outcome)
    warn_of(warnings)
    return result


def warn_of(messages: Iterable[str]) -> None:
    for message in messages:
        notices.warn(message)


def _place(execution: ExecutionConfig) -> object:
    return execution.backend, execution.address, execution.workers


def _call(function: Callable[[T], R], item: T, *_: object) -> R:
    return function(item)
