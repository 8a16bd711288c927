"""The champion: an alias in MLflow's model registry, on a model that holds a frozen policy."""

import json
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version as installed
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from rleval.config.policy import REGISTERED
from rleval.errors import InputError, RlevalError
from rleval.policies import bundle
from rleval.report.tables import as_text
from rleval.runtime import masking
from rleval.tracking import store
from rleval.tracking.record import PARENT, Record

ALIAS = "champion"
DIGEST, PREVIOUS, PROBE, CHECKPOINT = "rleval.digest", "rleval.previous", "rleval.probe", "rleval.checkpoint"
CROWNED = "rleval.crowned"
"""On a version that is or was the champion, so that finishing its promotion never undoes a rollback."""
ACTION_SPACE = "action_space.json"

_REQUIREMENTS = ("cloudpickle", "gymnasium", "numpy", "stable-baselines3", "torch")
_LONGEST_DESCRIPTION = 5000
_ABSENT = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


class ChampionChangedError(RlevalError):
    """A candidate beat a version that has stopped being the champion."""


@dataclass(frozen=True)
class Version:
    model: str
    number: str
    tags: dict[str, str]

    @property
    def uri(self) -> str:
        return f"models:/{self.model}/{self.number}"

    @property
    def digest(self) -> str:
        return self.tags.get(DIGEST, "")

    @property
    def probe(self) -> list[float] | None:
        """None for a champion that has never played, having been crowned by hand or on a log."""
        returns: list[float] | None = json.loads(self.tags.get(PROBE, "null"))
        return returns

    def tag(self, name: str, value: str) -> None:
        store.client().set_model_version_tag(self.model, self.number, name, value)


def _version(found: ModelVersion) -> Version:
    return Version(found.name, str(found.version), dict(found.tags))


def champion(model: str) -> Version | None:
    """None only if the registry says that there is none. Any other failure must not pass for that."""
    try:
        aliases = store.client().get_registered_model(model).aliases
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
    return find(f"models:/{model}/{aliases[ALIAS]}") if ALIAS in aliases else None


def champions(model: str, most: int, present: Version | None = None) -> list[Version]:
    """The champion or else `present`, and then the other versions that have been one, the latest first."""
    if (present := present or (champion(model) if store.exists() else None)) is None:
        return []
    found, replaced = [present], {present.tags.get(PREVIOUS)}
    latest = max(int(each.version) for each in store.client().get_registered_model(model).latest_versions)
    for number in map(str, range(latest, 0, -1)):
        if len(found) >= most:
            break
        with suppress(InputError):  # It has been deleted.
            version = find(f"models:/{model}/{number}")
            replaced.add(version.tags.get(PREVIOUS))
            # One whose alias was set in MLflow's own pages is known only from its successor.
            if number != present.number and (CROWNED in version.tags or number in replaced):
                found.append(version)
    return found


def find(uri: str) -> Version:
    return _version(_lookup(uri))


def _lookup(uri: str) -> ModelVersion:
    parts = REGISTERED.fullmatch(uri)
    if not parts:
        raise InputError(f"{uri!r} is not of the form 'models:/name@champion' or 'models:/name/3'.")
    model, alias, number = parts.groups()
    client = store.existing_client()
    try:
        return (
            client.get_model_version_by_alias(model, alias)
            if alias
            else client.get_model_version(model, number)
        )
    except MlflowException as error:
        if error.error_code not in _ABSENT:
            raise
        where = masking.masked(store.tracking_uri())
        raise InputError(f"{uri} is not in the registry at {where}: {error.message}") from error


def download(uri: str, folder: Path) -> Path:
    """The frozen policy of a registered version."""
    return _policy_of_run(str(_lookup(uri).run_id), folder, "model/data/policy")


def _policy_of_run(run_id: str, folder: Path, artifact: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        found = Path(store.client().download_artifacts(run_id, artifact, str(folder)))
    except (MlflowException, OSError) as error:
        raise InputError(f"The policy of run {run_id} cannot be fetched: {error}") from error
    if not bundle.is_bundle(found):
        raise InputError(f"Run {run_id} holds no policy that rleval saved.")
    return found


def register(model: str, record: Record) -> Version:
    """Make a new version from the policy in a checkpoint's run."""
    import mlflow.pyfunc

    client = store.client()
    run = client.get_run(record.run_id)
    with tempfile.TemporaryDirectory() as scratch:
        policy = _policy_of_run(record.run_id, Path(scratch), "policy")
        if any(artifact.path == ACTION_SPACE for artifact in client.list_artifacts(record.run_id)):
            record.download(ACTION_SPACE, policy)
        # Given no requirements, MLflow spends many seconds working them out.
        names = [*_REQUIREMENTS, *bundle.optional_packages(policy)]
        requirements = [f"{name}=={installed(name).partition('+')[0]}" for name in names]
        folder = Path(scratch) / "model"
        mlflow.pyfunc.save_model(
            str(folder), "rleval.tracking.pyfunc", data_path=str(policy), pip_requirements=requirements
        )
        record.file(folder)
    try:
        client.create_registered_model(model)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    tags = {DIGEST: run.data.tags.get(DIGEST, ""), CHECKPOINT: str(run.info.run_name)}
    source = f"{run.info.artifact_uri}/model"
    origin = masking.masked(f"The checkpoint {_link(record, tags[CHECKPOINT])}.")
    return _version(client.create_model_version(model, source, record.run_id, tags, description=origin))


def _link(record: Record, name: str) -> str:
    return f"[{as_text(name)}]({record.url})"


def describe(model: str, number: str, markdown: str) -> None:
    """A version that has been deleted since needs no description."""
    try:
        store.client().update_model_version(model, number, masking.masked(markdown)[:_LONGEST_DESCRIPTION])
    except MlflowException as error:
        if error.error_code not in _ABSENT:
            raise


def crown(version: Version, previous: Version | None) -> None:
    """`previous` is where a rollback will lead."""
    if previous and previous.number != version.number:
        version.tag(PREVIOUS, previous.number)
    store.client().set_registered_model_alias(version.model, ALIAS, version.number)
    version.tag(CROWNED, "true")


def promote(model: str, run_id: str, beaten: str | None, probe: list[float] | None) -> Version:
    """Make the champion of a checkpoint's run, which beat version `beaten`. Safe to call again."""
    with store.lock("champion"):
        version, present = _version_from(model, run_id), champion(model)
        if version and CROWNED in version.tags:
            return version
        if (present and present.number) not in (beaten, version.number if version else beaten):
            raise ChampionChangedError(
                "the champion changed during this run, so the candidate must be judged anew."
            )
        version = version or register(model, Record.open(run_id))
        if probe is not None:
            version.tag(PROBE, json.dumps(probe))
        crown(version, present)
    return version


def _version_from(model: str, run_id: str) -> Version | None:
    """The first that was registered from a checkpoint's run."""
    found = store.client().search_model_versions(f"run_id = '{run_id}'")
    number = min((int(each.version) for each in found if each.name == model), default=None)
    return None if number is None else find(f"models:/{model}/{number}")


def promote_by_hand(model: str, *, number: int | None, run_id: str | None) -> Version:
    """Crown a version, or a checkpoint's run. With neither, go back to the champion before."""
    store.existing_client()
    with store.lock("champion"):
        if present := champion(model):
            present.tag(CROWNED, "true")
        if number is not None:
            crown(chosen := find(f"models:/{model}/{number}"), present)
        elif run_id is not None:
            record = Record.open(run_id)
            if (status := store.client().get_run(run_id).info.status) != "FINISHED":
                raise InputError(
                    f"Run {run_id} is {status}. Only a checkpoint whose run finished can be promoted."
                )
            _refuse_a_parent(record)
            crown(chosen := register(model, record), present)
            when, what = (
                f"{datetime.now().astimezone():%Y-%m-%d %H:%M}",
                _link(record, chosen.tags[CHECKPOINT]),
            )
            describe(model, chosen.number, f"Promoted by hand on {when}, with no verdict: {what}.")
        elif present is None or PREVIOUS not in present.tags:
            raise InputError(f"{model} has no earlier champion to go back to.")
        else:
            crown(chosen := find(f"models:/{model}/{present.tags[PREVIOUS]}"), None)
    return chosen


def _refuse_a_parent(record: Record) -> None:
    children = store.client().search_runs([record.experiment_id], f"tags.`{PARENT}` = '{record.run_id}'")
    if children:
        choices = ", ".join(f"{each.info.run_id} ({each.info.run_name})" for each in children)
        raise InputError(
            f"Run {record.run_id} is a whole night. Name the run of one of its checkpoints: {choices}."
        )
