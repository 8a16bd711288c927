"""The results of a suite's checkpoints, kept from night to night under a fingerprint of their inputs."""

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from rleval.config.execution import PLACEMENT
from rleval.policies import bundle, fetching, sources
from rleval.results import Metrics
from rleval.resume import surroundings
from rleval.runtime import files
from rleval.runtime.home import home
from rleval.stages.suite_roster import Play
from rleval.usercode import fingerprints, own_code

VERSION = 1


@dataclass(frozen=True)
class Played:
    run_id: str
    """The MLflow run that holds its episodes."""
    metrics: Metrics
    warnings: list[str]


def root() -> Path:
    return home() / "played"


def digest_of(play: Play) -> str | None:
    """Of a saved model, without copying it. Copying will deal with whatever is wrong."""
    if fetching.is_stored(play.checkpoint.policy):
        return fetching.known_digest(play.checkpoint.policy)
    if sources.is_saved(play.checkpoint.policy.source):
        with suppress(Exception):
            return bundle.digest(play.checkpoint.policy)
    return None


class Kept:
    """One config's results. They count while the policy, the settings and the surroundings are the same.

    A file that appears while the suite plays is taken for its output, and is no part of the surroundings.
    """

    def __init__(self, subject: str, plays: list[Play]) -> None:
        self._subject, self._configs = subject, {play.row.task: play.config for play in plays}
        self._policies = {Path(play.checkpoint.origin) for play in plays}
        self._note = self._path("the latest night")
        before = json.loads(files.read_sealed(self._note) or "{}")
        self._outputs, self._started = set(before.get("outputs", [])), time.time()
        found = self._survey()
        if before.get("is_open"):  # That night was killed.
            self._outputs |= _appeared(before["marks"], found, before["started"])
        self._outputs -= set(map(str, own_code.data_files(plays[0].config.execution.files if plays else [])))
        self._by_task = {
            task: {name: mark for name, mark in marks.items() if name not in self._outputs}
            for task, marks in found.items()
        }
        self._marks = {name: mark for marks in self._by_task.values() for name, mark in marks.items()}
        self.changed = surroundings.changes(before["marks"], self._marks) if before else []
        """What differs from the night before."""

    def __enter__(self) -> "Kept":
        self._write_note(is_open=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._outputs |= _appeared(self._marks, self._survey(), self._started)
        self._write_note(is_open=False)

    def key(self, play: Play, digest: str) -> str:
        policy, stated = play.checkpoint.policy, fingerprints.stated(play.config.evaluation())
        return fingerprints.of(
            [
                (VERSION, play.row.name, digest, sorted(self._by_task[play.row.task].items())),
                (
                    policy.output,
                    policy.temperature,
                    policy.device,
                    policy.modules,
                    policy.normalization is False,
                ),
                {name: value for name, value in stated.items() if name not in PLACEMENT},
            ]
        )

    def get(self, play: Play, digest: str | None) -> Played | None:
        if (
            digest is None
            or (content := files.read_sealed(path := self._path(self.key(play, digest)))) is None
        ):
            return None
        with suppress(OSError):
            os.utime(path)  # `rleval clean` goes by when it was last used.
        return Played(**json.loads(content))

    def put(self, play: Play, digest: str, played: Played) -> None:
        files.write_sealed(self._path(self.key(play, digest)), json.dumps(asdict(played)).encode())

    def _path(self, key: str) -> Path:
        return root() / fingerprints.of([VERSION, self._subject, key])

    def _survey(self) -> dict[str, dict[str, str]]:
        """By task. A new checkpoint must not count as a change for all the others."""
        return {
            task: {
                name: mark
                for name, mark in surroundings.survey(config, {}, set())[0].items()
                if not name.endswith(os.sep) and self._policies.isdisjoint([Path(name), *Path(name).parents])
            }
            for task, config in self._configs.items()
        }

    def _write_note(self, *, is_open: bool) -> None:
        note = {"marks": self._marks, "outputs": sorted(self._outputs), "started": self._started}
        files.write_sealed(self._note, json.dumps(note | {"is_open": is_open}).encode())


def _appeared(before: dict[str, str], now: dict[str, dict[str, str]], since: float) -> set[str]:
    """Code, and the data inside packages, is never an output."""
    new = {name for marks in now.values() for name in marks} - {*before, *map(str, own_code.sources())}
    # A file system's clock may lag a little.
    return {name for name in new if not name.endswith(".py") and files.last_change(Path(name)) > since - 2}
