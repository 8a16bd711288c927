"""Workers on Ray. They share no disk with this process, so they are sent the user's code."""

import io
import logging
import os
import signal
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rleval import __version__
from rleval.config.execution import ExecutionConfig
from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import processes
from rleval.usercode import own_code
from rleval.usercode.receiving import Action
from rleval.usercode.values import COPIED_TO
from rleval.workers.process import LocalWorker, Worker, WorkerDiedError, perform

Connector = Callable[[str, dict[str, Any]], AbstractContextManager[dict[str, Any]]]
"""Holds a connection, given an address and options for `ray.init`. It gives the options for each worker."""

PATIENCE_SECONDS = 600
_QUIET_SECONDS = 30
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_PACKAGES = ("gymnasium", "numpy", "stable-baselines3", "torch")


@contextmanager
def directly(address: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    import ray

    if ray.is_initialized():
        yield {}
        return
    with ray.init(address, **options):
        yield {}


@contextmanager
def joined(execution: ExecutionConfig, connect: Connector) -> Iterator["Cluster"]:
    """With no address, the Ray that the caller has joined, or else a new one on this machine."""
    import ray

    with ExitStack() as stack:
        options: dict[str, Any] = {"logging_level": "ERROR"}
        is_new = execution.address is None and not ray.is_initialized()
        if is_new:
            logs = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
            options |= {"include_dashboard": False, "num_cpus": execution.workers, "_temp_dir": logs}
        try:
            with _signals_kept(), on_loopback() if is_new else nullcontext():
                for_workers = stack.enter_context(connect(execution.address or "local", options))
        except Exception as error:
            failed = f"at {execution.address} cannot be reached" if execution.address else "cannot start"
            raise RlevalError(f"execution: Ray {failed}: {explain(error)}") from error
        code = None if is_new else _CodeArchive.of(execution.files)
        yield Cluster(ray, execution.workers, {"num_cpus": 1} | for_workers, code)


@contextmanager
def on_loopback() -> Iterator[None]:
    """For starting a Ray that sends nothing off this machine.

    Ray reads its variable on import, so its constant is set too. And with the dashboard and usage stats
    off, it would still start the dashboard's process, which asks three clouds' metadata services where it is.
    """
    from ray._private import node, ray_constants

    with (
        patch.dict(os.environ, _LOOPBACK),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


@contextmanager
def _signals_kept() -> Iterator[None]:
    """`ray.init` takes over SIGTERM, by which Prefect learns that its run has crashed."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@dataclass(frozen=True)
class _CodeArchive:
    """The user's files, to be laid out on a worker as they are here, under a folder of its own."""

    archive: bytes
    roots: list[Path]
    working_folder: Path

    @classmethod
    def of(cls, data: list[str]) -> "_CodeArchive":
        with zipfile.ZipFile(packed := io.BytesIO(), "w", strict_timestamps=False) as archive:
            for path in dict.fromkeys([*own_code.sources(), *own_code.data_files(data)]):
                with suppress(FileNotFoundError, PermissionError):
                    archive.write(path)
        return cls(packed.getvalue(), own_code.roots(), Path.cwd())

    def unpack(self, folder: Path) -> None:
        with zipfile.ZipFile(io.BytesIO(self.archive)) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, folder)).chmod(member.external_attr >> 16 & 0o777)
        working_folder, *roots = (
            folder / each.relative_to("/") for each in (self.working_folder, *self.roots)
        )
        working_folder.mkdir(parents=True, exist_ok=True)
        os.chdir(working_folder)
        os.environ[COPIED_TO] = str(folder)
        sys.path[:0] = map(str, roots)


def _versions() -> dict[str, str]:
    return {"rleval": __version__} | {name: version(name).partition("+")[0] for name in _PACKAGES}


class _Actor:
    """The process on the cluster. Work that needs a watchdog is done by a child, which it watches."""

    _child: LocalWorker | None = None

    def prepare(self, code: _CodeArchive | None, import_path: list[str]) -> dict[str, str]:
        if code is None:
            sys.path[:] = import_path
        else:
            code.unpack(folder := Path(tempfile.mkdtemp(prefix="rleval-code-")))
            processes.remove_after_us(folder)
        return _versions()

    def perform(self, action: Action, payload: bytes, item: bytes, limit: float | None) -> bytes:
        if limit is None:
            return perform(action, payload, item)
        self._child = self._child or LocalWorker()
        return self._child.perform(action, payload, item, limit)


class Cluster:
    def __init__(
        self, ray: Any, count: int | None, options: dict[str, Any], code: _CodeArchive | None
    ) -> None:
        self.count: int = count or max(int(ray.cluster_resources().get("CPU", 0)), 1)
        self.share = ray.put
        self._ray, self._code = ray, ray.put(code)
        self._actors = ray.remote(**options)(_Actor)
        self._living: set[_RayWorker] = set()
        self._has_warned = False

    def start(self, closed: threading.Event) -> Worker:
        """Wait until the cluster has room for it. Meanwhile the other workers take the work."""
        worker, alone_since = _RayWorker(self._ray, self._actors.remote(), self._living), time.monotonic()
        try:
            ready = worker.actor.prepare.remote(self._code, sys.path)
            while not self._ray.wait([ready], timeout=0.5)[0]:
                alone_since = time.monotonic() if self._living else alone_since
                if time.monotonic() - alone_since > _QUIET_SECONDS and not self._has_warned:
                    self._has_warned = True
                    logging.getLogger("rleval").warning("Waiting for a free CPU on Ray.")
                if closed.is_set() or time.monotonic() - alone_since > PATIENCE_SECONDS:
                    raise InputError(f"execution: Ray had no CPU free for {PATIENCE_SECONDS} seconds.")
            _check_versions(worker.fetch(ready))
        except BaseException:
            worker.kill()
            raise
        self._living.add(worker)
        return worker


def _check_versions(theirs: dict[str, str]) -> None:
    ours = _versions()
    if others := [
        f"{name} {theirs.get(name)}, not {ours[name]}" for name in ours if theirs.get(name) != ours[name]
    ]:
        raise InputError(
            f"execution: a Ray node has {'; '.join(others)}. Its results could differ from ours."
        )


class _RayWorker:
    def __init__(self, ray: Any, actor: Any, living: set["_RayWorker"]) -> None:
        self._ray, self.actor, self._living = ray, actor, living

    def perform(self, action: Action, payload: Any, item: bytes, limit: float | None) -> bytes:
        return bytes(self.fetch(self.actor.perform.remote(action, payload, item, limit)))

    def fetch(self, reference: Any) -> Any:
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            if not isinstance(error.cause, self._ray.exceptions.RayError):
                raise error.cause from error
            raise self._death(error.cause) from error
        except self._ray.exceptions.RayError as error:
            raise self._death(error) from error

    def _death(self, error: Exception) -> WorkerDiedError:
        if self not in self._living:
            return WorkerDiedError(
                f"A worker could not start on Ray. Is rleval installed on each node? {error}"
            )
        return WorkerDiedError(
            f"A worker process died on Ray ({type(error).__name__}): the env or the policy crashed it, "
            "memory ran out, or its node was lost."
        )

    def kill(self) -> None:
        self._living.discard(self)
        with suppress(Exception):  # The cluster itself may be gone.
            self._ray.kill(self.actor)
