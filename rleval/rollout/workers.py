"""The workers that a run shares, to play blocks or to do any other work that comes in pieces."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from rleval import notices
from rleval.config.execution import ExecutionConfig
from rleval.errors import InputError, RlevalError, explain
from rleval.rollout import cluster
from rleval.rollout.attempts import Attempts
from rleval.rollout.block import Block, Job, play_block
from rleval.rollout.finished import FinishedBlocks
from rleval.rollout.pool import Piece, Pool
from rleval.rollout.process import LocalWorker, WorkerDiedError
from rleval.rollout.sending import packed, packed_with_variables, read_by
from rleval.rollout.watchdog import Watchdog

T = TypeVar("T")
R = TypeVar("R")

BlockPlan = tuple[int, list[int]]
"""The number of a block's first episode, and the reset seed of each."""


class Workers:
    """Processes that start on first use. With one local worker and no time limit there is none."""

    def __init__(self, execution: ExecutionConfig, ray: cluster.Cluster | None) -> None:
        self.count = ray.count if ray else execution.workers or 1
        self.place = _place(execution)
        self._retries, self._is_here = execution.retries, ray is None and self.count == 1
        self._share = ray.share if ray else lambda function: function
        self._pool = Pool(self.count, ray.start if ray else lambda _: LocalWorker())

    def map(self, function: Callable[[T], R], items: Iterable[T], ahead: int = 2) -> Generator[R]:
        """`function(item)` in order, with at most `ahead` per worker begun before they are asked for.

        A worker may be on another machine, so an item holds data and never a path. Warnings are passed on.
        An item is tried again if its worker dies, but not if the function raises.
        """
        if self._is_here:
            yield from (function(item) for item in items)
            return
        shared = self._share(packed_with_variables(lambda item, _: function(item)))
        pieces = (
            Piece(shared, packed(item), None, Attempts(f"Shard {number}", self._retries, WorkerDiedError))
            for number, item in enumerate(items)
        )
        yield from self._in_order(pieces, ahead)

    def play(
        self,
        job: Job,
        plans: Iterator[BlockPlan],
        ahead: int,
        retries: int,
        finished: FinishedBlocks | None = None,
    ) -> Generator[Block]:
        """As `map` does, but a block is retried if it raises too, and is played only if not yet finished."""

        def attempts(plan: BlockPlan) -> Attempts:
            first, seeds = plan
            return Attempts(f"The block of episodes {first} to {first + len(seeds) - 1}", retries, Exception)

        if self._is_here and job.timeout is None:
            yield from (_play_here(job, plan, attempts(plan), finished) for plan in plans)
            return
        shared = self._share(packed_with_variables(partial(_play_elsewhere, job)))

        def piece(plan: BlockPlan) -> Piece:
            made = Piece(shared, packed(plan), job.timeout, attempts(plan))
            if finished and (kept := finished.get(plan)):
                made.outcome.set_result(kept)
            elif finished:
                made.on_done = partial(finished.put, plan)
            return made

        yield from self._in_order(map(piece, plans), ahead)

    def _in_order(self, pieces: Iterator[Piece], ahead: int) -> Generator[Any]:
        pending: deque[Piece] = deque()
        try:
            while True:
                for piece in islice(pieces, self.count * ahead - len(pending)):
                    pending.append(piece)
                    if not piece.outcome.done():
                        self._pool.submit(piece)
                if not pending:
                    return
                pending[0].outcome.result()
                _warn(pending[0].attempts.warnings)
                yield _unpacked(pending.popleft().outcome.result())
        except BaseException as error:
            self._pool.withdraw(pending, interrupt=not isinstance(error, GeneratorExit))
            raise

    def close(self) -> None:
        self._pool.close()


_shared: ContextVar[Workers | None] = ContextVar("rleval_workers", default=None)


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


def _place(execution: ExecutionConfig) -> object:
    return execution.backend, execution.address, execution.workers


def _unpacked(outcome: bytes) -> Any:
    result, warnings = pickle.loads(outcome)
    _warn(warnings)
    return result


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        notices.warn(message)


def _hook_state(job: Job) -> str:
    """What `on_result` may read of its own hook and of the user's modules."""
    own = [getattr(getattr(each, "__self__", None), "__dict__", None) for each in job.hooks.result]
    return repr([own, sorted(read_by(job.hooks.result).items())] if own else own)


def _play_elsewhere(job: Job, plan: BlockPlan, watchdog: Watchdog | None) -> Block:
    before = _hook_state(job)
    block = play_block(job, *plan, watchdog)
    return replace(block, hooks_changed=_hook_state(job) != before)


def _play_here(job: Job, plan: BlockPlan, attempts: Attempts, finished: FinishedBlocks | None) -> Block:
    """Here a hook can count episodes on itself. It must then meet each exactly once."""
    if finished and (kept := finished.get(plan)):
        block: Block = _unpacked(kept)
        if not block.hooks_changed:
            return block
    before = _hook_state(job)
    while True:
        try:
            with notices.gather() as warnings:
                block = play_block(job, *plan)
            break
        except Exception as error:
            attempts.failed(error)
            if _hook_state(job) != before:
                raise RlevalError(
                    f"{explain(error)} It is not retried, since a hook that keeps a tally of its own would "
                    "count episodes twice. Put the numbers into `episode.metrics`."
                ) from error
    _warn(warnings := [*attempts.warnings, *warnings])
    if finished and _hook_state(job) == before:
        with suppress(InputError):  # An info may hold anything.
            finished.put(plan, packed((block, warnings)))
    return block
