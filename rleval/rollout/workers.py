"""The workers that a run shares, to play blocks or to do any other work that comes in pieces."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, TypeVar

from rleval.config.execution import ExecutionConfig
from rleval.datasets.copies import content_of
from rleval.errors import InputError, RlevalError, explain
from rleval.rollout.block import Block, Job, play_block
from rleval.rollout.finished import FinishedBlocks
from rleval.rollout.recording import Hooks
from rleval.runtime import notices
from rleval.usercode import values
from rleval.usercode.sending import packed, packed_with_variables, read_by
from rleval.workers import cluster
from rleval.workers.pool import Piece, Pool
from rleval.workers.process import LocalWorker, WorkerDiedError
from rleval.workers.retries import Attempts
from rleval.workers.watchdog import Watchdog

T = TypeVar("T")
R = TypeVar("R")

BlockPlan = tuple[int, list[int]]
"""The number of a block's first episode, and the reset seed of each."""

_STEPS_COMPARED = 100
_WITHHELD = (
    "Your code assigns {} itself, so a value that was set here does not reach the workers. Pass it as an "
    "argument, or stay in this process: one worker, and no `episode_timeout`."
)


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
        sent = packed_with_variables(lambda item, _: function(item))
        shared, items = self._share(sent.function), iter(items)
        opening = list(islice(items, 1))
        pieces = (
            Piece(shared, packed(item), None, Attempts(f"Shard {number}", self._retries, WorkerDiedError))
            for number, item in enumerate(chain(opening, items))
        )
        with closing(self._in_order(pieces, ahead)) as results:
            for result in islice(results, 1):
                if sent.withheld:
                    _require_alike(result, partial(function, opening[0]), sent.withheld)
                yield result
            yield from results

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
        sent = packed_with_variables(partial(_play_elsewhere, job))
        shared = self._share(sent.function)

        def piece(plan: BlockPlan) -> Piece:
            made = Piece(shared, packed(plan), job.timeout, attempts(plan))
            if finished and (kept := finished.get(plan)):
                made.outcome.set_result(kept)
            elif finished:
                made.on_done = partial(finished.put, plan)
            return made

        with closing(self._in_order(map(piece, plans), ahead)) as blocks:
            for block in islice(blocks, 1):
                if sent.withheld and block.findings:
                    notices.warn(_WITHHELD.format(", ".join(sent.withheld)))
                elif sent.withheld:
                    self._require_same_play(job, block, sent.withheld)
                yield block
            yield from blocks

    def _require_same_play(self, job: Job, block: Block, withheld: list[str]) -> None:
        """Play the block's first few steps again, in whole episodes, both on a worker and here."""
        ends = accumulate(map(len, block.episodes))
        seeds = [each.seed or 0 for each in block.episodes[: 1 + sum(end < _STEPS_COMPARED for end in ends)]]
        bare = replace(job, hooks=Hooks(()), episodes=range(-1, 0))
        sample = partial(_contents, bare, job.episodes.start, seeds)
        function = self._share(packed_with_variables(lambda _, watchdog: sample(watchdog)).function)
        piece = Piece(function, packed(None), job.timeout, Attempts("A sample", 0, WorkerDiedError))
        try:
            [theirs] = self._in_order(iter([piece]), 1)
        except Exception:  # An env that fails now and then must not fail the evaluation here.
            return
        _require_alike(theirs, sample, withheld)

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


def _contents(job: Job, first: int, seeds: list[int], watchdog: Watchdog | None = None) -> list[bytes]:
    return list(map(content_of, play_block(job, first, seeds, watchdog).episodes))


def _require_alike(theirs: object, compute: Callable[[], object], withheld: list[str]) -> None:
    """A worker's result must be this process's. Work that does not repeat or run here tells nothing."""

    def digest(result: object) -> str | None:
        return values.digest_if_any(pickle.loads(packed(result)))

    try:
        with notices.gather():
            here = digest(compute())
            is_alike = here == digest(theirs) or here != digest(compute())
    except Exception:
        return
    if not is_alike:
        raise InputError(
            f"A worker gives other results than this process. {_WITHHELD.format(', '.join(withheld))}"
        )


def hook_state(hooks: Hooks) -> str:
    """What `on_result` may read of its own hook and of the user's modules."""
    own = [getattr(getattr(each, "__self__", None), "__dict__", None) for each in hooks.result]
    return repr([own, sorted(read_by(hooks.result).items())] if own else own)


def _play_elsewhere(job: Job, plan: BlockPlan, watchdog: Watchdog | None) -> Block:
    before = hook_state(job.hooks)
    block = play_block(job, *plan, watchdog)
    return replace(block, hooks_changed=hook_state(job.hooks) != before)


def _play_here(job: Job, plan: BlockPlan, attempts: Attempts, finished: FinishedBlocks | None) -> Block:
    """Here a hook can count episodes on itself. It must then meet each exactly once."""
    if finished and (kept := finished.get(plan)):
        block: Block = _unpacked(kept)
        if not block.hooks_changed:
            return block
    before = hook_state(job.hooks)
    while True:
        try:
            with notices.gather() as warnings:
                block = play_block(job, *plan)
            break
        except Exception as error:
            attempts.failed(error)
            if hook_state(job.hooks) != before:
                raise RlevalError(
                    f"{explain(error)} It is not retried, since a hook that keeps a tally of its own would "
                    "count episodes twice. Put the numbers into `episode.metrics`."
                ) from error
    _warn(warnings := [*attempts.warnings, *warnings])
    if finished and hook_state(job.hooks) == before:
        with suppress(InputError):  # An info may hold anything.
            finished.put(plan, packed((block, warnings)))
    return block
