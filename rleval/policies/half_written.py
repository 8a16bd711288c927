"""Telling a file that a trainer is still writing from one that is whole, or damaged."""

import io
import pickletools
import zipfile
from pathlib import Path

from rleval.errors import InputError
from rleval.runtime import notices

_ZIP_START, _PICKLE_START = b"PK\x03\x04", b"\x80"


class HalfWrittenError(InputError):
    """The file's writer has not finished."""


def warn_skipped(source: object, reason: object = "") -> None:
    notices.warn(f"{source} is half-written or gone, and was skipped. {reason}".rstrip())


def stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does, and costs far less than a checksum."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_cut_off(path: Path) -> bool:
    """Whether it is empty, or starts as a zip or a pickle and lacks the end of one."""
    with path.open("rb") as file:
        start = file.read(len(_ZIP_START))
    if _ZIP_START.startswith(start):
        return _is_cut_zip(path)
    return start.startswith(_PICKLE_START) and is_cut_pickle(path.read_bytes())


def _is_cut_zip(path: Path) -> bool:
    """A zip's directory comes last. A cut one may show that of a zip inside it, such as policy.pth."""
    try:
        with zipfile.ZipFile(path) as archive:
            return all(member.header_offset for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return not zipfile.is_zipfile(path)  # A directory that is there, but unreadable, is damage.


def is_cut_pickle(content: bytes) -> bool:
    """Whether it ends before its last instruction. Nothing in it is run."""
    stream = io.BytesIO(content)
    try:
        for opcode, size, _ in pickletools.genops(stream):
            if opcode.name == "FRAME" and size and stream.tell() + size < len(content):
                stream.seek(size, io.SEEK_CUR)  # Only the last frame needs reading.
    except ValueError:
        return not stream.read(1)  # A fault before the end is damage.
    return False
