"""What a run has finished so far, kept until it, or a run that goes on from it, comes to its end."""

import pickle
import secrets
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TypeVar

import cloudpickle
from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rleval.results import STOPPED
from rleval.resume.decisions import StoredDecision, of_version_1
from rleval.runtime import files, notices
from rleval.runtime.home import home, is_held
from rleval.stages.storing import VERSION, StageResult

R = TypeVar("R", bound=StageResult)

_MANIFEST, _LOCK = "journal.json", "journal.lock"


class Manifest(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    version: Literal[1, 2] = 2
    subject: str
    """Whose journal it is: a fingerprint of the config's name and folder, and of the MLflow store."""
    gate_seed: int
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    """When the night began. A log's `since: 7d` counts back from it in every attempt."""
    runs: dict[str, str] = {}
    """The MLflow run of each attempt, oldest first, with its flow run."""
    surroundings: dict[str, str] = {}
    absent: set[str] = set()
    """These two are the latest attempt's `surroundings.survey`."""
    settings: dict[str, str] = {}
    """A fingerprint of each section of that attempt's config."""
    decisions: list[StoredDecision] = []
    """Oldest first. There are several only if the checkpoints or the settings changed between attempts."""
    champions: list[str] = []
    """The versions that the latest attempt's pool of opponents was made with."""
    is_finished: bool = False
    """The night regressed, and the journal is kept only so that a retry says so again."""

    @property
    def unreported(self) -> list[StoredDecision]:
        return [each for each in self.decisions if not each.is_reported]


class Journal:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.earlier = list(manifest.runs)
        """The MLflow runs that this one goes on from."""

    def update(self, **changes: Any) -> None:
        self.manifest = self.manifest.model_copy(update=changes)
        with files.atomically(self.folder / _MANIFEST) as draft:
            draft.write_text(self.manifest.model_dump_json(indent=1), encoding="utf-8")

    def revise(self, stored: StoredDecision, **changes: Any) -> StoredDecision:
        revised = stored.model_copy(update=changes)
        self.update(decisions=[revised if each is stored else each for each in self.manifest.decisions])
        return revised

    def load(self, key: str) -> Any:
        """A stage's result, with its warnings given again. None if it is absent or its files have changed."""
        if (content := files.read_sealed(self._entry(key))) is None:
            return None
        result, warnings, output, stamp = pickle.loads(content)
        if result.version != VERSION or (output and files.stamp(output) != stamp):
            return None
        for message in warnings:
            notices.warn(message)
        return result

    def compute(self, key: str, stage: Callable[[], R], output: Path | None) -> R:
        """Run a stage that writes only to `output`, and store its result."""
        if output:
            shutil.rmtree(output, ignore_errors=True)
        with notices.noting() as warnings:
            result = stage()
        with suppress(pickle.PicklingError, TypeError):  # A checkpoint may be any object of the user's.
            entry = cloudpickle.dumps((result, warnings, output, output and files.stamp(output)))
            files.write_sealed(self._entry(key), entry, durably=True)
        shutil.rmtree(self.blocks(key), ignore_errors=True)
        return result

    def _entry(self, key: str) -> Path:
        return self.folder / "entries" / key

    def blocks(self, key: str) -> Path:
        """The folder for the finished blocks of a stage that has not finished."""
        return self.folder / "blocks" / key

    @property
    def opponents(self) -> Path:
        """The folder for the copies of the night's opponents."""
        return self.folder / "opponents"

    def forget_results(self) -> None:
        for name in ("entries", "blocks"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def finish(self, *, keep_for_retry: bool) -> None:
        """Older attempts at the same settings are not worth resuming either. The night ends in one write."""
        for folder, other in manifests():
            is_same = (other.subject, other.settings) == (self.manifest.subject, self.manifest.settings)
            if (
                folder == self.folder
                or not is_same
                or other.is_finished
                or other.unreported
                or is_live(folder)
            ):
                continue
            if any(each.decision.result.outcome in STOPPED for each in other.decisions):
                Journal(folder, other).update(is_finished=True)
            else:
                remove(folder)
        if keep_for_retry:
            reported = [each.model_copy(update={"is_reported": True}) for each in self.manifest.decisions]
            self.update(is_finished=True, decisions=reported)
        else:
            remove(self.folder)


@contextmanager
def opened(subject: str, *, resume: bool, retry_of: str | None = None) -> Iterator[Journal]:
    """The journal to go on from, or else a new one. One that another process holds is passed over.

    A run that is told to resume takes the latest unfinished journal, and a retry that of its own flow run.
    Any run takes one whose decision was never reported, but then keeps only the decision.
    """
    own = [(folder, each) for folder, each in manifests() if each.subject == subject]
    if resume:
        resumable = [folder for folder, each in own if not each.is_finished]
    else:
        resumable = [folder for folder, each in own if retry_of in each.runs.values()]
    unreported = [folder for folder, each in own if each.unreported]
    for folder in [*resumable, *unreported, root() / uuid.uuid4().hex]:
        try:
            (lock := FileLock(folder / _LOCK, blocking=False)).acquire()
        except Timeout:
            continue
        try:
            journal = Journal(
                folder, _manifest(folder) or Manifest(subject=subject, gate_seed=secrets.randbits(48))
            )
            if journal.earlier and folder not in resumable:
                journal.update(started=datetime.now(UTC))  # Version 1 has its decision among the results.
                journal.forget_results()
            yield journal
        finally:
            lock.release()
        return


def root() -> Path:
    return home() / "resume"


def manifests() -> list[tuple[Path, Manifest]]:
    """Newest first."""
    found = [(folder, manifest) for folder in root().glob("*") if (manifest := _manifest(folder))]
    return sorted(found, key=lambda each: files.last_change(each[0] / _MANIFEST), reverse=True)


def is_live(folder: Path) -> bool:
    return (folder / _LOCK).exists() and is_held(folder / _LOCK)


def remove(folder: Path) -> None:
    (folder / _MANIFEST).unlink(missing_ok=True)  # First, so that half a journal is never resumed.
    shutil.rmtree(folder, ignore_errors=True)


def _manifest(folder: Path) -> Manifest | None:
    try:
        manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
    except (OSError, ValidationError):
        return None
    if manifest.version == 1:
        decisions = of_version_1(folder / "entries" / "gate", list(manifest.runs)[-1], manifest.gate_seed)
        return manifest.model_copy(update={"version": 2, "decisions": decisions})
    return manifest
