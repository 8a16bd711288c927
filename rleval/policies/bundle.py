"""A policy frozen into a folder with all that it needs, to outlive the file or code that it came from."""

import hashlib
import json
import pickle
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from rleval.config import zoo
from rleval.config.policy import PolicyConfig, is_torchscript
from rleval.errors import InputError
from rleval.policies import pickled, unused, user_loader
from rleval.policies.exported import onnx_files
from rleval.policies.normalization import statistics_of
from rleval.policies.rllib import folders as rllib_folders
from rleval.runtime import files

MANIFEST = "policy.json"
VERSION = 2
"""Version 2 adds the settings of an RL Zoo run, and TorchScript. A folder with neither is written as 1."""
_STATISTICS = "vecnormalize.pkl"
_RESET = "resets_temperature"
"""Marks a temperature of 1 that was asked for, in place of the one that the file itself holds."""


class HalfWrittenError(InputError):
    """The file's writer has not finished."""


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def is_exported(path: Path) -> bool:
    """Whether it is a bare graph, which needs the settings to say what it returns."""
    return not path.is_dir() and (path.suffix.lower() in (".onnx", ".pt2") or is_torchscript(path))


def read(folder: Path) -> PolicyConfig:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] not in (1, VERSION):
            raise InputError(
                f"{folder} has format version {manifest['version']}, not {VERSION}. Upgrade rleval."
            )
        normalization = manifest["normalization"]
        return PolicyConfig(
            source=folder.absolute() / Path(manifest["file"]).name,
            output=manifest.get("output"),
            output_name=manifest.get("output_name"),
            temperature=manifest["temperature"]
            if manifest["temperature"] != 1 or _RESET in manifest
            else None,
            normalization=folder.absolute() / _STATISTICS if normalization == _STATISTICS else normalization,
        )
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} cannot be read: {error!r}") from error


def optional_packages(folder: Path) -> list[str]:
    """Those of rleval's extras that the policy in this bundle needs."""
    source = Path(read(folder).source)
    if source.is_dir() or is_torchscript(source):
        return []
    if source.suffix.lower() == ".onnx":
        return ["onnxruntime"]
    is_model = source.suffix.lower() == ".zip"
    content = (zipfile.Path(source, "data") if is_model else source).read_bytes()
    marks = {"sb3-contrib": b"sb3_contrib.", "onnxruntime": b".onnx_graph"}
    return [name for name, mark in marks.items() if mark in content]


def digest(config: PolicyConfig) -> str:
    """Identifies a saved policy by what it does, wherever it lies and whatever it is called."""
    sums = [files.checksum(path) for path in _parts(config).values()]
    marks = [sums, config.temperature or 1.0, *_reading(config).values()]
    if config.loader is not None:
        marks.append(user_loader.fingerprint(config.loader))
    elif run := _zoo_run(config):
        marks += run.changes_to_play()
    return hashlib.sha256(repr(tuple(marks)).encode()).hexdigest()


def stamp(config: PolicyConfig) -> list[tuple[int, ...]]:
    """Changes whenever one of the policy's files does, and costs far less than a digest."""
    return [_stamp(path) for path in _parts(config).values()]


def write(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """Copy a saved policy that another process may be writing, and give the copy."""
    try:
        parts = _parts(config)
    except rllib_folders.IncompleteError as error:
        raise HalfWrittenError(str(error)) from error
    before = list(map(_stamp, parts.values()))
    with files.atomically(folder) as draft:
        for place, source in parts.items():
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            if _lacks_end(shutil.copyfile(source, draft / place)):
                raise HalfWrittenError(f"{source} is half-written")
        if before != list(map(_stamp, parts.values())):
            raise HalfWrittenError(f"{config.source} is being written")
        if run := _zoo_run(config):
            run.write(draft)
        manifest = {
            "version": VERSION if run or is_torchscript(Path(config.source)) else 1,
            "file": next(iter(parts)).parts[0],
            "temperature": config.temperature or 1.0,
            "normalization": _STATISTICS if Path(_STATISTICS) in parts else config.normalization,
        } | _reading(config)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    warn_of_unused(config)  # They do not lie beside the copy.
    kept = {name: getattr(config, name) for name in ("output", "output_name", "device")}
    return read(folder).model_copy(update=kept)


def warn_of_unused(config: PolicyConfig) -> None:
    """Of the files beside a saved model. Whatever lies around a frozen one is not its own."""
    source = Path(config.source)
    if is_bundle(source.parent):
        return
    if is_exported(source):
        unused.warn_beside_network(source, config)
    elif source.suffix.lower() == ".zip" and source.is_file():
        unused.warn_beside_zip(source, config)


@contextmanager
def read_whole(config: PolicyConfig) -> Iterator[None]:
    """For a loader, which reads the files where they lie, while another process may be writing them."""
    before = stamp(config)
    try:
        yield
    except InputError:
        parts = _parts(config).values()  # In a folder, an empty file may be only a marker.
        written = [each for each in parts if each == Path(config.source) or each.stat().st_size]
        if before == stamp(config) and not any(map(_is_cut_zip, written)):
            raise
    else:
        if before == stamp(config):
            return
    raise HalfWrittenError(f"{config.source} is being written")


def _zoo_run(config: PolicyConfig) -> zoo.ZooRun | None:
    source = Path(config.source)
    return None if source.is_dir() or is_torchscript(source) else zoo.run_of(source)


def _reading(config: PolicyConfig) -> dict[str, Any]:
    if config.temperature == 1 and Path(config.source).suffix.lower() == pickled.SUFFIX:
        return {_RESET: True}
    is_needed = config.loader is not None or is_exported(Path(config.source))
    return {"output": config.output, "output_name": config.output_name} if is_needed else {}


def _parts(config: PolicyConfig) -> dict[Path, Path]:
    """The files of a policy, each under its place in a bundle."""
    source = Path(config.source)
    if config.loader is not None:
        named = [Path(config.normalization)] if config.normalization else []
        return {path: path for path in [*(files.held_in(source) if source.is_dir() else [source]), *named]}
    if source.is_dir():
        folders = rllib_folders.find(source)
        parts = {path.relative_to(folders.root.parent): path for path in folders.files()}
    else:
        parts = {Path(source.name): source}
        if source.suffix.lower() == ".onnx":
            parts |= {Path(name): source.parent / name for name in _weight_files(source, _stamp(source))}
    if statistics := statistics_of(source, config.normalization):
        parts[Path(_STATISTICS)] = statistics
    return parts


@lru_cache(maxsize=1)
def _weight_files(path: Path, stamp: object) -> list[str]:
    """Read once for the stamp, the digest and the copy."""
    return onnx_files.weight_files(path, path.read_bytes())


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _lacks_end(path: Path) -> bool:
    match path.suffix.lower():
        case ".pkl" | ".msgpack":
            return rllib_folders.is_cut_off(path)
        case ".d3":
            return not path.read_bytes().endswith(pickle.STOP)
        case ".onnx":
            return onnx_files.is_cut_off(path.read_bytes())
    return _is_cut_zip(path)


def _is_cut_zip(path: Path) -> bool:
    """An archive's directory comes last. What does not even start as one is damaged, or of another kind."""
    with path.open("rb") as file:
        start = file.read(4)
    return b"PK\x03\x04".startswith(start) and not zipfile.is_zipfile(path)
