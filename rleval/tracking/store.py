"""Which MLflow store a run goes to, and opening it safely beside other processes."""

import logging
import os
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from rleval import masking
from rleval.errors import InputError, RlevalError, explain
from rleval.home import home
from rleval.tracking.keys import file_name

LOCAL_UI = "http://127.0.0.1:5000"
_SQLITE = "sqlite:///"

logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{home() / 'mlflow.db'}"


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def run_url(uri: str, experiment_id: str, run_id: str) -> str:
    """Without the workflow type, a new browser lands on MLflow's GenAI pages."""
    parts = urlsplit(uri if is_server(uri) else LOCAL_UI)
    base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    return f"{base}/#/experiments/{experiment_id}/runs/{run_id}?workflowType=machine_learning"


def open_experiment(uri: str, name: str) -> str:
    """The id of the experiment, which is created if need be, and the store too.

    Processes that create an SQLite store together leave it broken, hence the lock.
    """
    lock = Path(f"{uri.removeprefix(_SQLITE)}.lock") if uri.startswith(_SQLITE) else home() / "mlflow.lock"
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            client = MlflowClient(uri)
            if client.get_experiment_by_name(name) is None:
                _create_experiment(client, name, uri)
            experiment = client.get_experiment_by_name(name)
    except (MlflowException, OSError) as error:
        raise RlevalError(
            masking.without_passwords(f"MLflow at {uri} cannot be used: {explain(error)}")
        ) from error
    if experiment is None or experiment.lifecycle_stage != "active":
        raise InputError(
            f"name: the MLflow experiment {name!r} was deleted. Restore it, or choose another name."
        )
    return str(experiment.experiment_id)


def _create_experiment(client: MlflowClient, name: str, uri: str) -> None:
    is_database = uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))
    location = (home() / "artifacts" / file_name(name)).as_uri() if is_database else None
    try:
        client.create_experiment(name, location, tags={"mlflow.experimentKind": "custom_model_development"})
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another machine was quicker.
            raise
