"""What all of rleval's tasks have in common."""

import functools
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE

from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import masking

P = ParamSpec("P")
R = TypeVar("R")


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
