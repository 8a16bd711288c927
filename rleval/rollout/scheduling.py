"""Getting an evaluation's blocks played: here or on workers, with retries, and only if not yet finished."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import tee
from types import SimpleNamespace

from rleval.config.metrics import Measuring
from rleval.datasets.copies import content_of
from rleval.datasets.paging.bundles import Bundle
from rleval.errors import InputError, RlevalError, explain
from rleval.metrics.columns import COLUMNS
from rleval.rollout.block import Block, play_block
from rleval.rollout.finished import FinishedBlocks
from rleval.rollout.hooks import Hooks
from rleval.rollout.job import Job
from rleval.rollout.reducing import Reducing
from rleval.runtime import notices
from rleval.usercode.sending import Work, packed
from rleval.workers.pool import Piece
from rleval.workers.retries import Attempts
from rleval.workers.shared import Workers, piece_of, unpacked, warn_of
from rleval.workers.watchdog import Watchdog

BlockPlan = tuple[int, list[int]]
"""The number of a block's first episode, and the reset seed of each."""

_SAMPLE_STEPS = 100


def play_blocks(
    workers: Workers,
    job: Job,
    plans: Iterator[BlockPlan],
    retries: int,
    finished: FinishedBlocks | None,
    measuring: Measuring | None,
) -> Generator[Block]:
    def attempts(plan: BlockPlan) -> Attempts:
        first, seeds = plan
        return Attempts(f"The block of episodes {first} to {first + len(seeds) - 1}", retries, Exception)

    def piece(plan: BlockPlan) -> Piece:
        made = piece_of(dispatch, plan, job.timeout, attempts(plan))
        if finished and (kept := finished.get(plan)):
            made.outcome.set_result(kept)
        elif finished:
            made.on_done = partial(finished.put, plan)
        return made

    if workers.is_this_process and job.timeout is None:
        yield from (_play_here(job, plan, attempts(plan), finished) for plan in plans)
        return
    reducing = Reducing.of(measuring)
    work = Work(partial(_play_on_worker, job, reducing), partial(_sample, job), partial(_trial, job))
    dispatch, (plans, again) = workers.dispatch(work), tee(plans)
    ahead, repeats = 1 if job.step_budget else 2, True
    with closing(workers.in_order(map(piece, plans), ahead)) as blocks:
        for block in blocks:
            repeats = repeats and not block.findings
            workers.verify(dispatch, next(again), job.timeout, repeats=repeats)
            lacks_values = dispatch.payload.doubtful or dispatch.payload.uncopyable
            if reducing.functions and lacks_values and isinstance(block.episodes, Bundle):
                block.episodes.known.pop(COLUMNS, None)  # The sample does not try the metrics' functions.
            yield block


def _play_on_worker(job: Job, reducing: Reducing, plan: BlockPlan, watchdog: Watchdog | None) -> Block:
    before = job.hooks.state()
    block = play_block(job, *plan, watchdog)
    hooks_changed = job.hooks.state() != before
    return replace(block, episodes=reducing.bundle(block.opened(), plan[0]), hooks_changed=hooks_changed)


def _play_here(job: Job, plan: BlockPlan, attempts: Attempts, finished: FinishedBlocks | None) -> Block:
    """Here a hook can count episodes on itself. It must then meet each exactly once."""
    if finished and (kept := finished.get(plan)):
        block: Block = unpacked(kept)
        if not block.hooks_changed:
            return block
    before = job.hooks.state()
    while True:
        try:
            with notices.gather() as warnings:
                block = play_block(job, *plan)
            break
        except Exception as error:
            attempts.failed(error)
            if job.hooks.state() != before:
                raise RlevalError(
                    f"{explain(error)} It is not retried, since a hook that keeps a tally of its own would "
                    "count episodes twice. Put the numbers into `episode.metrics`."
                ) from error
    warn_of(warnings := [*attempts.warnings, *warnings])
    if finished and job.hooks.state() == before:
        with suppress(InputError):  # An info may hold anything.
            finished.put(plan, packed((block, warnings)))
    return block


def _sample(job: Job, plan: BlockPlan, watchdog: Watchdog | None, hooks: Hooks | None = None) -> list[bytes]:
    """A block's first few steps, in whole episodes, with no checks."""
    brief = replace(job, hooks=hooks or Hooks(()), envs=1, episodes=range(-1, 0), step_budget=_SAMPLE_STEPS)
    return list(map(content_of, play_block(brief, *plan, watchdog).opened()))


def _trial(job: Job, plan: BlockPlan, watchdog: Watchdog | None, look: Callable[[], None]) -> None:
    hooks = Hooks([*job.hooks.objects, SimpleNamespace(on_episode_end=lambda _: look())])
    _sample(replace(job, cap=_SAMPLE_STEPS), (plan[0], plan[1][:1]), watchdog, hooks)
