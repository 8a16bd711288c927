"""What an ONNX file tells without a runtime: where its weights lie, and whether it was written to its end."""

import re
from functools import lru_cache
from pathlib import Path, PurePosixPath

from rleval.errors import InputError
from rleval.policies import half_written

_LOCATION = re.compile(rb"\x0a\x08location\x12")
"""How protobuf starts the entry that names a tensor's file."""
_EXTENT = re.compile(rb"(?:\x6a.\x0a\x06offset\x12.(\d+))?(?:\x6a.\x0a\x06length\x12.(\d+))?", re.DOTALL)
"""The entries that follow it, and say where in that file the tensor lies."""


def files(path: Path) -> dict[Path, Path]:
    names = [path.name, *_cached_weight_files(path, half_written.stamp(path))]
    return {Path(name): path.parent / name for name in names}


@lru_cache(maxsize=1)
def _cached_weight_files(path: Path, stamp: object) -> dict[str, int]:
    """Read once for the stamp, the digest and the copy."""
    return weight_files(path, path.read_bytes())


def weight_files(path: Path, content: bytes) -> dict[str, int]:
    """The files beside it that hold its weights, as torch's exporter writes them, and their least sizes."""
    sizes: dict[str, int] = {}
    for found in _LOCATION.finditer(content):
        length, start = _varint(content, found.end())
        name = content[start : start + length].decode(errors="replace")
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"{path} keeps weights in {name}, but they must lie within its own folder.")
        extent = _EXTENT.match(content, start + length)
        sizes[name] = max(sizes.get(name, 1), sum(map(int, extent.groups(b"0"))) if extent else 0)
    return dict(sorted(sizes.items()))


def is_cut_off(path: Path) -> bool:
    """Whether the model, or a file of its weights, lacks its end."""
    if is_cut_model(content := path.read_bytes()):
        return True
    sizes = weight_files(path, content)
    return any((path.parent / name).stat().st_size < size for name, size in sizes.items())


def is_cut_model(content: bytes) -> bool:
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
