"""How a flow run ends in Prefect: with the verdict as its message, and no traceback for what is no bug."""

import logging
import os
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from prefect import get_run_logger
from prefect.states import Completed

from rleval.errors import InputError
from rleval.results import BadNewsError, RunResult
from rleval.runtime import masking

_ENGINE = "flow_engine"
_logged: WeakSet[BaseException] = WeakSet()


def final_state(stages: Callable[[], Any]) -> Any:
    """Run the stages, and give the state that the flow run should end in."""
    from rleval.report.headline import headline

    logging.getLogger("prefect.flow_runs").addFilter(_is_news)
    logging.getLogger("prefect.task_runs").addFilter(_is_no_routine)
    try:
        ended = stages()
    except InputError as error:
        get_run_logger().error("%s", masking.masked(str(error)))
        _logged.add(error)
        raise
    if isinstance(ended, RunResult):
        return Completed(message=masking.masked(headline(ended)), data=ended)
    return ended


def _is_no_routine(record: logging.LogRecord) -> bool:
    """A line for each task that went well, which does not even name it, would bury the verdict."""
    return getattr(record, "flow_name", None) != "rleval" or record.msg != "Finished in state Completed()"


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect's engine calls every red run unexpected, with a traceback. The log has the reason by then."""
    error = record.exc_info[1] if record.exc_info else None
    is_explained = record.module == _ENGINE and (isinstance(error, BadNewsError) or error in _logged)
    return not is_explained or bool(os.environ.get("RLEVAL_TRACEBACK"))
