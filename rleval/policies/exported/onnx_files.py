"""What an ONNX file tells without a runtime: where its weights lie, and whether it was written to its end."""

import re
from pathlib import Path, PurePosixPath

from rleval.errors import InputError

_LOCATION = re.compile(rb"\x0a\x08location\x12")
"""How protobuf starts the entry that names a tensor's file."""


def weight_files(path: Path, content: bytes) -> list[str]:
    """The files beside it that hold its weights, as torch's exporter writes them by default."""
    names = set()
    for found in _LOCATION.finditer(content):
        length, start = _varint(content, found.end())
        name = content[start : start + length].decode(errors="replace")
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"{path} keeps weights in {name}, but they must lie within its own folder.")
        names.add(name)
    return sorted(names)


def is_cut_off(content: bytes) -> bool:
    """Whether it starts as a model does, but ends inside a field or before the opset, field 8."""
    at = 0
    fields: set[int] = set()
    while at < len(content):
        key, at = _varint(content, at)
        value, at = _varint(content, at)
        if key & 7 not in (0, 2) or (not fields and key != 8):
            return False
        fields.add(key >> 3)
        at += value if key & 7 else 0
    return at > len(content) or 8 not in fields


def _varint(content: bytes, at: int) -> tuple[int, int]:
    """A number, and where it ends. One that is cut off ends past the content."""
    value = 0
    for place, byte in enumerate(content[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    return value, len(content) + 1
