"""Starting a flow: its config is checked first, and then it gets a Prefect server."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from prefect import Flow, settings
from prefect.context import FlowRunContext

from rleval.config import load_config
from rleval.home import home
from rleval.results import RunResult

_STARTUP_SECONDS = 180


class _CheckedFlow(Flow[[Any], RunResult]):
    def __call__(self, config: Any, **options: Any) -> Any:  # type: ignore[override]
        checked = load_config(config)
        with prefect_server():
            return super().__call__(checked, **options)


def checked_flow(function: Callable[[Any], RunResult]) -> Flow[[Any], RunResult]:
    """A flow that refuses a bad config before any server or run starts."""
    return _CheckedFlow(function, name="rleval", validate_parameters=False, persist_result=False)


@contextmanager
def prefect_server() -> Iterator[None]:
    """The server that Prefect is pointed at, or else its embedded one, with its data in rleval's home."""
    if FlowRunContext.get() or settings.get_current_settings().api.url:
        yield
        return
    from prefect.server.api.server import SubprocessASGIServer

    folder = Path(os.environ.get("PREFECT_HOME") or home() / "prefect").expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    embedded: dict[Any, Any] = {
        settings.PREFECT_HOME: folder,
        settings.PREFECT_SERVER_EPHEMERAL_ENABLED: True,
        settings.PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: _STARTUP_SECONDS,
        settings.PREFECT_SERVER_ANALYTICS_ENABLED: False,
        # By default any web page may call the API.
        settings.PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: "http://127.0.0.1:4200",
    }
    with settings.temporary_settings(embedded):
        with FileLock(folder / "startup.lock"):  # Two servers must not migrate one database together.
            SubprocessASGIServer().start()
        yield
