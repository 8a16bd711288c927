"""Starting a flow: its config is checked first, and then it gets a Prefect server."""

import functools
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from filelock import FileLock
from prefect import Flow, settings
from prefect.context import FlowRunContext

from rleval.config import load_config
from rleval.results import RunResult
from rleval.runtime import processes
from rleval.runtime.home import prefect_home, running_servers

_STARTUP_SECONDS = 180
_MOST_BYTES_SHOWN = 100_000
_end_with_us = functools.cache(processes.end_with_us)


class CheckedFlow(Flow[..., RunResult]):
    """A flow that refuses a bad config before any server or run starts."""

    def __call__(self, config: Any, **options: Any) -> Any:  # type: ignore[override]
        checked = load_config(config)
        with prefect_server(meanwhile=_warm_up):
            return super().__call__(checked, **options)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """These are only shown in Prefect, which refuses a run whose parameters are large."""
        shown = super().serialize_parameters(parameters)
        if len(json.dumps(shown, default=str)) > _MOST_BYTES_SHOWN:
            shown["config"] = "Too large to show here. See config.yaml in the MLflow run."
        return shown


def _warm_up() -> None:
    """Importing MLflow and opening its store take about as long as Prefect's server does to start."""
    import rleval.flows.stages  # noqa: F401
    from rleval.tracking import store

    if not os.environ.get("MLFLOW_TRACKING_URI"):
        store.ensure()


@contextmanager
def prefect_server(meanwhile: Callable[[], None] = lambda: None) -> Iterator[None]:
    """The server that Prefect is pointed at, or that of `rleval up`, or else Prefect's embedded one."""
    if FlowRunContext.get() or settings.get_current_settings().api.url:
        yield
        return
    with _served(url) if (url := running_servers().get("prefect")) else _embedded(meanwhile):
        yield


@contextmanager
def _served(url: str) -> Iterator[None]:
    served: dict[Any, Any] = {settings.PREFECT_API_URL: f"{url}/api", settings.PREFECT_UI_URL: f"{url}/v2"}
    if login := os.environ.get("PREFECT_SERVER_API_AUTH_STRING"):
        served[settings.PREFECT_API_AUTH_STRING] = login
    with settings.temporary_settings(served):
        yield


@contextmanager
def _embedded(meanwhile: Callable[[], None]) -> Iterator[None]:
    from prefect.server.api.server import SubprocessASGIServer

    def tie_to_us(server: SubprocessASGIServer) -> None:
        if server.server_process:
            _end_with_us(server.server_process.pid)

    embedded: dict[Any, Any] = {
        settings.PREFECT_HOME: prefect_home(),
        settings.PREFECT_SERVER_EPHEMERAL_ENABLED: True,
        settings.PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: _STARTUP_SECONDS,
        settings.PREFECT_SERVER_ANALYTICS_ENABLED: False,
        # By default any web page may call the API.
        settings.PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: "http://127.0.0.1:4200",
    }
    with settings.temporary_settings(embedded):
        server = SubprocessASGIServer()
        # Two servers must not migrate one database together.
        with FileLock(prefect_home() / "startup.lock"), ThreadPoolExecutor(1) as aside:
            started = aside.submit(copy_context().run, server.start)
            while not (server.server_process or wait([started], 0.01).done):
                pass
            tie_to_us(server)
            meanwhile()
            started.result()
        tie_to_us(server)  # If its port was taken, it is another process by now.
        yield
