"""What a run has finished so far, kept until it or a run that resumes it comes to its end."""

import pickle
import secrets
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from rleval.runtime import files
from rleval.runtime.home import home, is_held

_COVER, _LOCK = "journal.json", "journal.lock"


class Cover(BaseModel):
    version: Literal[1] = 1
    subject: str
    """Whose journal it is: a fingerprint of the config's name and folder, and of the MLflow store."""
    gate_seed: int
    runs: dict[str, str] = {}
    """The MLflow run of each attempt, oldest first, with its flow run."""
    surroundings: dict[str, str] = {}
    absent: set[str] = set()
    """These two are the latest attempt's `surroundings.survey`."""
    settings: dict[str, str] = {}
    """A fingerprint of each section of that attempt's config."""
    is_finished: bool = False


class Journal:
    def __init__(self, folder: Path, cover: Cover) -> None:
        self.folder, self.cover = folder, cover
        self.earlier = list(cover.runs)
        """The MLflow runs that this one resumes."""

    def update(self, **changes: Any) -> None:
        self.cover = self.cover.model_copy(update=changes)
        with files.atomically(self.folder / _COVER) as draft:
            draft.write_text(self.cover.model_dump_json(indent=1), encoding="utf-8")

    def read(self, name: str) -> Any:
        """None if it was never written."""
        content = files.read_sealed(self.folder / "entries" / name)
        return content and pickle.loads(content)

    def write(self, name: str, value: object) -> None:
        files.write_sealed(self.folder / "entries" / name, pickle.dumps(value), durably=True)

    def blocks(self, name: str) -> Path:
        return self.folder / "blocks" / name

    def finish(self, *, keep_for_retry: bool) -> None:
        """Older attempts at the same settings are no longer worth resuming either."""
        if keep_for_retry:
            self.update(is_finished=True)
        for folder, cover in covers():
            is_same = (cover.subject, cover.settings) == (self.cover.subject, self.cover.settings)
            if (folder == self.folder and not keep_for_retry) or (is_same and not is_live(folder)):
                remove(folder)


@contextmanager
def opened(subject: str, *, resume: bool, flow_run_id: str | None) -> Iterator[Journal]:
    """To resume, the latest journal that is free: of the one flow run, or of any unfinished run."""
    left = [
        folder
        for folder, cover in (covers() if resume else [])
        if cover.subject == subject
        and (flow_run_id in cover.runs.values() if flow_run_id else not cover.is_finished)
    ]
    for folder in [*left, root() / uuid.uuid4().hex]:
        try:
            (lock := FileLock(folder / _LOCK, blocking=False)).acquire()
        except Timeout:
            continue
        try:
            yield Journal(folder, _cover(folder) or Cover(subject=subject, gate_seed=secrets.randbits(48)))
        finally:
            lock.release()
        return


def root() -> Path:
    return home() / "resume"


def covers() -> list[tuple[Path, Cover]]:
    """Newest first."""
    found = [(folder, cover) for folder in root().glob("*") if (cover := _cover(folder))]
    return sorted(found, key=lambda each: files.last_change(each[0] / _COVER), reverse=True)


def is_live(folder: Path) -> bool:
    return (folder / _LOCK).exists() and is_held(folder / _LOCK)


def remove(folder: Path) -> None:
    (folder / _COVER).unlink(missing_ok=True)  # First, so that half a journal is never resumed.
    shutil.rmtree(folder, ignore_errors=True)


def _cover(folder: Path) -> Cover | None:
    try:
        return Cover.model_validate_json((folder / _COVER).read_bytes())
    except (OSError, ValidationError):
        return None
