"""Finding files in the order that people number them, and writing them whole or not at all."""

import glob
import hashlib
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT = ".writing-"


def natural_order(path: str | Path) -> list[tuple[int, str]]:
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
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=target.parent) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        for path in held_in(draft):  # After a power cut, the new name must not lead to an empty file.
            _sync(path)
        draft.replace(target)


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)


def held_in(path: Path) -> list[Path]:
    """The file itself, or all the files under a folder."""
    return [path] if path.is_file() else sorted(each for each in path.rglob("*") if each.is_file())


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path) -> str:
    """Changes when a file, or anything in a folder, is written to, added or removed."""
    facts = [(each, each.stat().st_size, each.stat().st_mtime_ns) for each in held_in(path)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def last_change(path: Path) -> float:
    """0 for a file that has just gone."""
    try:
        return path.lstat().st_mtime
    except FileNotFoundError:
        return 0.0


def write_sealed(path: Path, content: bytes, *, durably: bool = False) -> None:
    """With a checksum, which for a file that can be made again costs less than waiting for the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT}{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.writelines([_seal(content), content])
        if durably:
            _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_sealed(path: Path) -> bytes | None:
    """None if it is absent, damaged, or of another version."""
    try:
        with path.open("rb") as file:
            seal, content = file.readline(100), file.read()
    except FileNotFoundError:
        return None
    return content if seal == _seal(content) else None


def _seal(content: bytes) -> bytes:
    return b"rleval-sealed 1 %d %d\n" % (len(content), zlib.crc32(content))
