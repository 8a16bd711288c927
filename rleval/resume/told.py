"""Which notices have been sent, so that no later attempt, hook or sweep sends one again."""

import hashlib
from contextlib import suppress
from pathlib import Path

from rleval.runtime.home import home


def root() -> Path:
    return home() / "notified"


def was_told(*news: object) -> bool:
    return _path(news).exists()


def mark(*news: object) -> None:
    with suppress(OSError):  # The news may be that the disk is full.
        root().mkdir(parents=True, exist_ok=True)
        _path(news).touch()


def _path(news: object) -> Path:
    return root() / hashlib.sha256(repr(news).encode()).hexdigest()[:32]
