"""The files of a registered version. They lie in a logged model, which outlives the run that it came from."""

import tempfile
from collections.abc import Callable
from importlib.metadata import version as installed
from pathlib import Path

from mlflow import artifacts
from mlflow.entities import LoggedModel, LoggedModelStatus
from mlflow.exceptions import MlflowException

from rleval.errors import InputError
from rleval.policies import bundle
from rleval.tracking import store, wheel
from rleval.tracking.record import Record

ACTION_SPACE = "action_space.json"
_REQUIREMENTS = ("cloudpickle", "gymnasium", "numpy", "stable-baselines3", "torch")


def of_checkpoint(record: Record) -> LoggedModel:
    """The policy in a checkpoint's run, as a model that MLflow can serve."""

    def save(scratch: Path) -> Path:
        import mlflow.pyfunc

        try:
            policy = Path(store.client().download_artifacts(record.run_id, "policy", str(scratch)))
        except (MlflowException, OSError) as error:
            raise InputError(f"The policy of run {record.run_id} cannot be fetched: {error}") from error
        if not bundle.is_bundle(policy):
            raise InputError(f"Run {record.run_id} holds no policy that rleval saved.")
        if any(artifact.path == ACTION_SPACE for artifact in store.client().list_artifacts(record.run_id)):
            record.download(ACTION_SPACE, policy)
        # Given no requirements, MLflow spends many seconds working them out.
        names = [*_REQUIREMENTS, *bundle.optional_packages(policy)]
        requirements = [f"{name}=={installed(name).partition('+')[0]}" for name in names]
        requirements.append(wheel.requirement())
        folder = scratch / "model"
        mlflow.pyfunc.save_model(
            str(folder), "rleval.tracking.pyfunc", data_path=str(policy), pip_requirements=requirements
        )
        wheel.write(folder)
        return folder

    return _logged(record.experiment_id, "policy", record.run_id, save)


def copy(location: str, experiment_id: str, name: str, run_id: str) -> LoggedModel | None:
    """Of a model in a run's artifacts. None if that is gone already."""
    if not artifacts.list_artifacts(location, tracking_uri=store.tracking_uri()):
        return None
    return _logged(experiment_id, name, run_id, lambda scratch: _download(location, scratch))


def policy_at(location: str, folder: Path, version: str) -> Path:
    try:
        found = _download(f"{location.rstrip('/')}/data/policy", folder)
    except (MlflowException, OSError) as error:
        raise InputError(f"The policy of {version} cannot be fetched: {error}") from error
    if not bundle.is_bundle(found):
        raise InputError(f"{version} holds no policy that rleval saved.")
    return found


def _download(location: str, folder: Path) -> Path:
    uri = store.tracking_uri()
    return Path(artifacts.download_artifacts(location, dst_path=str(folder), tracking_uri=uri))


def _logged(experiment_id: str, name: str, run_id: str, save: Callable[[Path], Path]) -> LoggedModel:
    """Only a model whose files are all there is ready, and only such a one is used again."""
    client = store.client()
    for model in store.every(client.search_logged_models, [experiment_id], f"source_run_id = '{run_id}'"):
        if (model.name, model.status) == (name, LoggedModelStatus.READY):
            return model
    with tempfile.TemporaryDirectory() as scratch:
        folder = save(Path(scratch))
        model = client.create_logged_model(experiment_id, name, run_id)
        client.log_model_artifacts(model.model_id, str(folder))
    return client.finalize_logged_model(model.model_id, "READY")
