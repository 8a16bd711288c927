"""A time limit for a call into another library, which may wait on a server for as long as it likes."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

from rleval.errors import RlevalError

T = TypeVar("T")


class NoAnswerError(RlevalError):
    """The call was given up. It may still be running, but does not keep the process from ending."""


def within(seconds: float, call: Callable[[], T]) -> T:
    answer: Future[T] = Future()

    def work() -> None:
        try:
            answer.set_result(call())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
    if not wait([answer], seconds).done:
        raise NoAnswerError(f"there was no answer within {seconds:g} seconds.")
    return answer.result()
