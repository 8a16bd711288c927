"""For `rleval doctor`: each kind of call that a night makes to MLflow. What it writes, it deletes."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from rleval.errors import InputError
from rleval.runtime import urls
from rleval.tracking import registry, store

_TRIAL = "rleval-doctor"


class UncertainError(Exception):
    """It may be in order or not, and the message says when."""


def read(name: str | None) -> str:
    store.ensure()
    experiment = store.client().get_experiment_by_name(name) if name else None
    if experiment and experiment.lifecycle_stage != "active":
        raise InputError(f"the experiment {name!r} was deleted. Restore it, or choose another `name`.")
    return f"read the experiment {name!r}" if experiment else "listed its experiments"


@contextmanager
def _run(name: str | None) -> Iterator[Run]:
    """Whoever creates an experiment owns it, so the config's own is left to its first night."""
    client = store.client()
    existing = client.get_experiment_by_name(name) if name else None
    experiment = existing.experiment_id if existing else store.open_experiment(_unique())
    try:
        run = client.create_run(experiment, run_name=_TRIAL)
        try:
            yield run
        finally:
            client.set_terminated(run.info.run_id)
            with suppress(MlflowException):  # A night needs no right to delete.
                client.delete_run(run.info.run_id)
    finally:
        if not existing:
            with suppress(MlflowException):
                client.delete_experiment(experiment)


def _unique() -> str:
    return f"{_TRIAL}-{uuid.uuid4().hex[:8]}"


def write(name: str | None) -> str:
    with _run(name) as run:
        store.client().log_metric(run.info.run_id, "trial", 1)
    return "logged a run"


def artifacts(name: str | None) -> str:
    with _run(name) as run, tempfile.TemporaryDirectory() as scratch:
        store.client().log_text(run.info.run_id, _TRIAL, "trial.txt")
        store.client().download_artifacts(run.info.run_id, "trial.txt", scratch)
    return f"wrote and read a file in {urls.shown(str(run.info.artifact_uri)).partition(run.info.run_id)[0]}"


def models(name: str | None) -> str:
    """`name` is that of a config with a gate."""
    client = store.client()
    try:
        model = client.get_registered_model(name) if name else None
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
            raise
        model = None
        if error.error_code == "PERMISSION_DENIED" and client.get_experiment_by_name(str(name)):
            raise UncertainError(
                f"MLflow refuses to show the model {name!r}. Before the first night that is in order. "
                "After it, this login needs permission to edit that model."
            ) from error
    if model is None:
        client.create_registered_model(trial := _unique())
        with suppress(MlflowException):
            client.delete_registered_model(trial)
        return "created a model"
    client.set_registered_model_tag(model.name, _TRIAL, "A trial of the right to edit.")
    with suppress(MlflowException):
        client.delete_registered_model_tag(model.name, _TRIAL)
    if (champion := registry.champion(model.name)) is None:
        return f"edited the model {name!r}, which has no champion yet"
    with tempfile.TemporaryDirectory() as scratch:
        registry.download(champion.uri, Path(scratch) / "policy")
    return f"edited the model {name!r}, and downloaded its champion, version {champion.number}"
