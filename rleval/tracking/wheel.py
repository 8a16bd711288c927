"""rleval itself as a wheel inside a saved model, which then needs no index that has this very version."""

import base64
import hashlib
import re
import zipfile
from importlib import metadata
from pathlib import Path

import rleval

_LEFT_OUT = ("flows", "tasks")
"""Serving a policy runs no flow."""


def requirement() -> str:
    """Its path within the model. MLflow installs from that folder."""
    return f"wheels/rleval-{metadata.version('rleval')}-py3-none-any.whl"


def write(model: Path) -> None:
    version, package = metadata.version("rleval"), Path(rleval.__file__).parent
    contents = {
        f"rleval/{path.relative_to(package).as_posix()}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and path.suffix != ".pyc" and path.relative_to(package).parts[0] not in _LEFT_OUT
    }
    needs = [each for each in metadata.requires("rleval") or () if not re.search(r"\bextra ==", each)]
    about = ["Metadata-Version: 2.1", "Name: rleval", f"Version: {version}"]
    about += [f"Requires-Dist: {each}" for each in needs]
    wheel = ["Wheel-Version: 1.0", "Generator: rleval", "Root-Is-Purelib: true", "Tag: py3-none-any"]
    info = f"rleval-{version}.dist-info"
    contents |= {f"{info}/METADATA": _lines(about), f"{info}/WHEEL": _lines(wheel)}
    record = [f"{name},sha256={_checksum(content)},{len(content)}" for name, content in contents.items()]
    contents[f"{info}/RECORD"] = _lines([*record, f"{info}/RECORD,,"])
    (target := model / requirement()).parent.mkdir()
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _checksum(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
