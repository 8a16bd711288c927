"""What all of rleval's tasks have in common."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE

P = ParamSpec("P")
R = TypeVar("R")


def stage(run_name: str) -> Callable[[Callable[P, R]], Task[P, R]]:
    """A task that is never cached: a path may hold other content tonight, or be gone."""

    def as_task(function: Callable[P, R]) -> Task[P, R]:
        return Task(function, task_run_name=run_name, cache_policy=NO_CACHE, persist_result=False)

    return as_task
