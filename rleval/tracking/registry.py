"""The champion: an alias in MLflow's model registry, on a model that holds a frozen policy."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from rleval.config.policy import REGISTERED
from rleval.errors import InputError, RlevalError, explain
from rleval.report.tables import as_text
from rleval.runtime import masking, notices
from rleval.tracking import database, model_files, store
from rleval.tracking.record import PARENT, Record

ALIAS = "champion"
DIGEST, PREVIOUS, PROBE, CHECKPOINT = "rleval.digest", "rleval.previous", "rleval.probe", "rleval.checkpoint"
CROWNED = "rleval.crowned"
"""On a version that is or was the champion, so that finishing its promotion never undoes a rollback."""
CLAIM = "rleval.beat"
"""The version that a gate found this one better than, or `none`. The lowest with an open claim wins."""
COPY = "rleval.copy"
"""Where the copy of a version's files is, if its source lies in a run and cannot be changed."""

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
        store.despite_a_twin(store.client().set_model_version_tag, self.model, self.number, name, value)


def _version(found: ModelVersion) -> Version:
    return Version(found.name, str(found.version), dict(found.tags))


def open_model(model: str) -> None:
    """With logins, MLflow refuses to show a model that does not exist. Only creating it tells which it is."""
    try:
        store.client().get_registered_model(model)
    except MlflowException as error:
        if error.error_code == "PERMISSION_DENIED":
            with suppress(MlflowException):  # Then the refusal stands, and `champion` reports it.
                _create_model(model)


def _create_model(model: str) -> None:
    try:
        store.client().create_registered_model(model)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _versions(model: str) -> list[ModelVersion]:
    """Oldest first. MLflow's filters cannot quote every name, so odd characters match any."""
    like = re.sub(r"[^A-Za-z0-9-]", "_", model)
    search = store.client().search_model_versions
    found = store.every(search, f"name LIKE '{like}'", max_results=1000, order_by=["version_number"])
    return [each for each in found if each.name == model]


def champion(model: str) -> Version | None:
    """None only if the registry says that there is none. Any other failure must not pass for that."""
    try:
        aliases = store.client().get_registered_model(model).aliases
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        if error.error_code == "PERMISSION_DENIED":
            raise RlevalError(
                f"MLflow refuses to show the registered model {model!r}. If there is one, this login needs "
                "permission to read it, and to edit it for a promotion."
            ) from error
        raise
    return find(f"models:/{model}/{aliases[ALIAS]}") if ALIAS in aliases else None


def champions(model: str, most: int, present: Version | None = None) -> list[Version]:
    """The champion or else `present`, and then the other versions that have been one, the latest first."""
    if (present := present or (champion(model) if store.exists() else None)) is None:
        return []
    versions = [_version(each) for each in reversed(_versions(model))]
    # One whose alias was set in MLflow's own pages is known only from its successor.
    replaced = {each.tags.get(PREVIOUS) for each in versions}
    past = [each for each in versions if CROWNED in each.tags or each.number in replaced]
    return [present, *(each for each in past if each.number != present.number)][: max(most, 1)]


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
    version = find(uri)
    source = store.client().get_model_version_download_uri(version.model, version.number)
    return model_files.policy_at(version.tags.get(COPY, source), folder, version.uri)


def register(model: str, record: Record, tags: dict[str, str] | None = None) -> Version:
    """Make a new version from the policy in a checkpoint's run."""
    client, files = store.client(), model_files.of_checkpoint(record)
    run = client.get_run(record.run_id)
    if not _versions(model):  # A login may be allowed to edit a model, and not to create one.
        _create_model(model)
    tags = {DIGEST: run.data.tags.get(DIGEST, ""), CHECKPOINT: str(run.info.run_name)} | (tags or {})
    origin = masking.masked(f"The checkpoint {_link(record, tags[CHECKPOINT])}.")
    made = client.create_model_version(
        model, files.artifact_location, record.run_id, tags, description=origin, model_id=files.model_id
    )
    return _version(made)


def take_over_files(model: str, experiment_id: str) -> None:
    """The first release left a version's files in its run. They are copied, and one write adopts them."""
    for found in filter(_lies_in_its_run, _versions(model)):
        try:
            with store.lock("champion"):
                _take_over(store.client().get_model_version(model, found.version), experiment_id)
        except Exception as error:  # Each store of artifacts has errors of its own.
            notices.warn(
                f"Do not delete run {found.run_id} yet: it holds the files of {_version(found).uri}, and "
                f"they could not be copied. The next night tries again. {explain(error)}"
            )


def _lies_in_its_run(found: ModelVersion) -> bool:
    return DIGEST in found.tags and COPY not in found.tags and f"/{found.run_id}/" in str(found.source)


def _take_over(found: ModelVersion, experiment_id: str) -> None:
    if not _lies_in_its_run(found):  # Another night was quicker, or an earlier version had the same source.
        return
    source, file = str(found.source), database.file_of(store.tracking_uri())
    copy = model_files.copy(source, experiment_id, f"version-{found.version}", str(found.run_id))
    if copy and not (file and database.replace_source(file, source, copy.artifact_location)):
        _version(found).tag(COPY, copy.artifact_location)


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
        if CROWNED not in previous.tags:  # If its night died just before this tag, it would withdraw it.
            previous.tag(CROWNED, "true")
        version.tag(PREVIOUS, previous.number)
    store.despite_a_twin(store.client().set_registered_model_alias, version.model, ALIAS, version.number)
    version.tag(CROWNED, "true")


def promote(model: str, run_id: str, beaten: str | None, probe: list[float] | None) -> Version:
    """Make the champion of a checkpoint's run, which beat version `beaten`. Safe to call again.

    No lock reaches other machines, but the registry numbers versions one by one. So each night registers
    its winner with a claim, and the first claim wins. Whoever finds it crowns it, as its night may have died.
    """
    with store.lock("champion"):
        version, claim = _version_from(model, run_id), beaten or "none"
        if version is None and _number(champion(model)) == beaten:
            tags = {CLAIM: claim} | ({} if probe is None else {PROBE: json.dumps(probe)})
            version = register(model, Record.open(run_id), tags)
        if version and CROWNED not in version.tags:
            first = _first_claim(version, claim)
            present = champion(model)  # Asked second: a claim is closed only after the alias has moved.
            if _number(present) == version.number:
                version.tag(CROWNED, "true")
            elif first and _number(present) == beaten:
                crown(first, present)
            version = find(version.uri)
        if version and CROWNED in version.tags:
            return version
        if version and CLAIM in version.tags:
            _withdraw(version)
    raise ChampionChangedError("the champion changed during this run, so the candidate must be judged anew.")


def _number(version: Version | None) -> str | None:
    return version.number if version else None


def _first_claim(own: Version, claim: str) -> Version | None:
    """A claim is open until it, or any later version, is crowned."""
    first = None
    for each in map(_version, _versions(own.model)):
        if CROWNED in each.tags:
            first = None
        elif first is None and each.tags.get(CLAIM, claim if each.number == own.number else None) == claim:
            first = each
    return first


def _withdraw(version: Version) -> None:
    version.tag(CLAIM, "withdrawn")
    with suppress(MlflowException):  # Not every login may delete.
        store.client().delete_model_version(version.model, version.number)


def _version_from(model: str, run_id: str) -> Version | None:
    """The first that was registered from a checkpoint's run, unless it lost a race."""
    own = (_version(each) for each in _versions(model) if each.run_id == run_id)
    return next((each for each in own if each.tags.get(CLAIM) != "withdrawn" or CROWNED in each.tags), None)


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
    condition = f"tags.`{PARENT}` = '{record.run_id}'"
    if children := list(store.every(store.client().search_runs, [record.experiment_id], condition)):
        choices = ", ".join(f"{each.info.run_id} ({each.info.run_name})" for each in children)
        raise InputError(
            f"Run {record.run_id} is a whole night. Name the run of one of its checkpoints: {choices}."
        )
