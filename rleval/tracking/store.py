"""Which MLflow store a run goes to, and using it safely beside other processes."""

import errno
import functools
import logging
import os
import shutil
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from filelock import BaseFileLock, FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from rleval.config import Config
from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import files, masking, notices
from rleval.runtime.home import home, running_servers
from rleval.runtime.keys import file_name
from rleval.tracking import database
from rleval.usercode import fingerprints

T = TypeVar("T")

LOCAL_UI = "http://127.0.0.1:5000"
PATIENCE_SECONDS = 240
ARTIFACT_ROOT = "MLFLOW_DEFAULT_ARTIFACT_ROOT"

for noisy in ("mlflow.store.db.utils", "mlflow.store.model_registry.abstract_store"):
    logging.getLogger(noisy).setLevel(logging.WARNING)
# MLflow logs each such error with its SQL, and then raises it.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda _: not _is_disk_full(sys.exception()))


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def artifact_root() -> str:
    """Where new experiments keep their files, for a database: unlike a server, it has no place of its own."""
    if not (chosen := os.environ.get(ARTIFACT_ROOT)):
        file = database.file_of(tracking_uri())
        return (database.artifacts_beside(file) if file else home() / "artifacts").as_uri()
    if urlsplit(chosen).scheme:
        return chosen.rstrip("/")
    (folder := Path(chosen).expanduser().resolve()).mkdir(parents=True, exist_ok=True)
    return folder.as_uri()


def subject_of(config: Config) -> str:
    """Whose stored results these are: a fingerprint of the config's name and folder, and of the store."""
    return fingerprints.of([config.name, config.code_paths, masking.without_login(tracking_uri())])


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def run_url(uri: str, experiment_id: str, run_id: str) -> str:
    """Without the workflow type, a new browser lands on MLflow's GenAI pages."""
    base = masking.without_login(uri) if is_server(uri) else running_servers().get("mlflow", LOCAL_UI)
    return f"{base.rstrip('/')}/#/experiments/{experiment_id}/runs/{run_id}?workflowType=machine_learning"


class _RetryingClient:
    """Waits for a database that is away. MLflow itself does so for a server, for about as long."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._client = MlflowClient(uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI") or uri)

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, name)

    def _call(self, called: str, /, *arguments: Any, **keywords: Any) -> Any:
        method = self._log_whole if called == "log_artifact" else getattr(self._client, called)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return method(*arguments, **keywords)
            except MlflowException as error:
                if _is_disk_full(error.__cause__):
                    full = "No space left on the disk of MLflow's store"
                    raise OSError(errno.ENOSPC, full, str(database.file_of(self._uri))) from error
                if error.error_code != "TEMPORARILY_UNAVAILABLE" or time.monotonic() > deadline:
                    raise
            time.sleep(2)

    def _log_whole(self, run_id: str, path: str, folder: str | None = None) -> None:
        """MLflow copies a folder file by file, and a crash would leave half a dataset in a store on disk."""
        if Path(path).is_dir():
            root = urlsplit(self._client.get_run(run_id).info.artifact_uri or "")
            target = Path(url2pathname(root.path), folder or "", Path(path).name)
            if root.scheme == "file" and not root.netloc and not target.exists():
                with files.atomically(target) as draft:
                    shutil.copytree(path, draft, copy_function=shutil.copyfile)
                return
        self._client.log_artifact(run_id, path, folder)


def _is_disk_full(error: BaseException | None) -> bool:
    """SQLAlchemy's error wraps SQLite's."""
    of_sqlite = getattr(error, "orig", None)
    return isinstance(of_sqlite, sqlite3.Error) and of_sqlite.sqlite_errorcode == sqlite3.SQLITE_FULL


def client(uri: str | None = None) -> MlflowClient:
    return cast(MlflowClient, _RetryingClient(uri or tracking_uri()))


def every(search: Callable[..., PagedList[T]], *arguments: Any, **keywords: Any) -> Iterator[T]:
    """All pages of one of the client's searches. Read them all before you change what they match."""
    token = None
    while True:
        page = search(*arguments, **keywords, page_token=token)
        yield from page
        if not (token := page.token):
            return


def despite_a_twin(write: Callable[..., object], *arguments: Any) -> None:
    """Two runs that add the same row at once collide. By the second try it is there."""
    try:
        write(*arguments)
    except MlflowException:
        write(*arguments)


def exists() -> bool:
    file = database.file_of(tracking_uri())
    return file is None or file.exists()


def existing_client() -> MlflowClient:
    """For reading: MLflow would otherwise create an empty store wherever it is asked."""
    if not exists():
        raise InputError(
            f"There is no MLflow store at {tracking_uri()}. Set RLEVAL_HOME or MLFLOW_TRACKING_URI."
        )
    ensure()
    return client()


def lock(purpose: str) -> BaseFileLock:
    stem = database.file_of(tracking_uri()) or home() / "mlflow"
    return FileLock(f"{stem}.{purpose}.lock")


def ensure() -> None:
    """Processes that create an SQLite store together leave it broken, hence the lock."""
    try:
        with lock("create"):
            client().search_experiments(max_results=1)
            if (file := database.file_of(tracking_uri())) and database.follow_move(file):
                _artifact_repos_cache.clear()  # MLflow remembers by a run's id where its files are.
    except (MlflowException, OSError, sqlite3.Error) as error:
        raise RlevalError(
            masking.masked(f"MLflow at {tracking_uri()} cannot be used: {explain(error)}")
        ) from error


def open_experiment(name: str) -> str:
    """The id of the experiment, which is created if need be."""
    ensure()
    with lock("create"):
        if client().get_experiment_by_name(name) is None:
            _create_experiment(name)
    experiment = client().get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage != "active":
        raise InputError(
            f"name: the MLflow experiment {name!r} was deleted. Restore it, or choose another name."
        )
    return str(experiment.experiment_id)


def _create_experiment(name: str) -> None:
    is_database = tracking_uri().startswith(("sqlite", "postgresql", "mysql", "mssql"))
    location = f"{artifact_root()}/{quote(file_name(name))}" if is_database else None
    try:
        client().create_experiment(name, location, tags={"mlflow.experimentKind": "custom_model_development"})
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another machine was quicker.
            raise
        return
    if is_database and not (database.file_of(tracking_uri()) or os.environ.get(ARTIFACT_ROOT)):
        notices.warn(
            f"MLflow's database is on a server, but the files of {name!r}, its champions too, will lie in "
            f"{home()}. Keep that folder where it is. For a new `name`, {ARTIFACT_ROOT} chooses a bucket or "
            "a shared folder."
        )
