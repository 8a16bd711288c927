"""Finished blocks on disk, for a run that goes on after a crash."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from rleval.config.execution import PLACEMENT
from rleval.config.playing import Collection, Evaluation
from rleval.policies import pickled
from rleval.policies.policy import Policy
from rleval.runtime import files
from rleval.usercode import fingerprints

_folders: ContextVar[Iterator[Path] | None] = ContextVar("rleval_finished_blocks", default=None)
"""The user's own functions call `rleval.evaluate` within a stage, so no argument could carry the folder."""


@contextmanager
def keeping_blocks(folder: Path) -> Iterator[None]:
    """Keep what is played inside, for a later attempt at the same. Other code needs another folder.

    Evaluations are numbered, since a user's function may change the env between two that look alike.
    """
    token = _folders.set(map(folder.joinpath, map(str, itertools.count())))
    try:
        yield
    finally:
        _folders.reset(token)


@dataclass(frozen=True)
class FinishedBlocks:
    """The blocks of one policy under one set of settings."""

    folder: Path

    @classmethod
    def of(cls, policy: Policy, settings: Collection | Evaluation) -> "FinishedBlocks | None":
        if (folders := _folders.get()) is None:
            return None
        stated = {
            name: value for name, value in fingerprints.stated(settings).items() if name not in PLACEMENT
        }
        return cls(next(folders) / fingerprints.of([pickled.fingerprint(policy), stated]))

    def get(self, plan: object) -> bytes | None:
        return files.read_sealed(self._path(plan))

    def put(self, plan: object, block: bytes) -> None:
        files.write_sealed(self._path(plan), block)

    def _path(self, plan: object) -> Path:
        return self.folder / hashlib.sha256(repr(plan).encode()).hexdigest()[:32]
