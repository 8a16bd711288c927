"""What all of rleval's tasks have in common."""

import functools
import traceback
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

from rleval.errors import InputError, RlevalError, explain
from rleval.resume.inputs import key_of
from rleval.rollout.finished import keeping_blocks
from rleval.runtime import masking
from rleval.stages.storing import StageResult
from rleval.tasks.run import Run, say

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=StageResult)


def stage(run_name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A task that is never cached: a path may hold other content tonight, or be gone."""

    def as_task(function: Callable[P, R]) -> Task[P, R]:
        @functools.wraps(function)
        def without_secrets(*args: P.args, **kwargs: P.kwargs) -> R:
            """Prefect stores an error's message and traceback as they are."""
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if masking.masked(whole := "".join(traceback.format_exception(error))) == whole:
                    raise
                kind = InputError if isinstance(error, InputError) else RlevalError
                raise kind(masking.masked(explain(error))) from None

        return Task(without_secrets, task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False)

    return as_task


def once(
    run: Run,
    compute: Callable[[], S],
    *inputs: Any,
    unaffected_by: Iterable[str],
    output: Path | None = None,
    by_block: bool = False,
) -> S:
    """Load the result that an earlier attempt had from the same inputs, or else compute and store it.

    The result may depend on all sections of the config but some, and may write only to `output`.
    """
    key = key_of(run.journal, list(inputs), unaffected_by)
    if stored := run.journal.load(key):
        say(f"{task_run.name}: kept from the earlier run")
        return cast(S, stored)
    with keeping_blocks(run.journal.blocks(key)) if by_block else nullcontext():
        return run.journal.compute(key, compute, output)
