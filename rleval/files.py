"""Finding files in the order that people number them, and writing them whole or not at all."""

import glob
import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def natural_order(path: Path) -> list[tuple[int, str]]:
    """A sort key that puts `part-2` before `part-10`."""
    parts = re.split(r"([0-9]+)", str(path))
    return [(int(part), "") if index % 2 else (-1, part) for index, part in enumerate(parts)]


def matching(pattern: str | Path) -> list[Path]:
    """The path itself if it exists, or else what it matches as a glob."""
    if Path(pattern).exists():
        return [Path(pattern)]
    return sorted(map(Path, glob.glob(str(pattern), recursive=True)), key=natural_order)  # noqa: PTH207


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Give a path to write a file or a folder to. It becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        draft.replace(target)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
