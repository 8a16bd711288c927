"""A bundle: a folder with a copy of a policy and all that it needs, which outlives the original."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rleval.config import zoo
from rleval.config.policy import PolicyConfig
from rleval.config.policy_formats import SB3, TORCHSCRIPT, format_of
from rleval.errors import InputError
from rleval.policies import formats, half_written, pickled, unused_files, user_loader
from rleval.policies.half_written import HalfWrittenError
from rleval.policies.normalization import statistics_of
from rleval.runtime import files

MANIFEST = "policy.json"
VERSION = 3
"""Version 2 adds the settings of an RL Zoo run, and TorchScript. Version 3 adds teams, whose members are
bundles in the folders `0`, `1` and so on, and `modules`. A folder gets the lowest version that holds it."""
_STATISTICS = "vecnormalize.pkl"
_RESET = "resets_temperature"
"""Marks a temperature of 1 that was asked for, in place of the one that the file itself holds."""


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read(folder: Path) -> PolicyConfig:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] not in (1, 2, VERSION):
            raise InputError(
                f"{folder} has format version {manifest['version']}, not {VERSION}. Upgrade rleval."
            )
        if "agents" in manifest:
            members = enumerate(manifest["agents"])
            return PolicyConfig(agents={agent: _member(folder / str(place)) for place, agent in members})
        source, normalization = folder.absolute() / Path(manifest["file"]).name, manifest["normalization"]
        temperature = manifest["temperature"] if manifest["temperature"] != 1 or _RESET in manifest else None
    except (ValueError, LookupError, TypeError) as error:
        is_cut_off = isinstance(error, json.JSONDecodeError) and not error.doc.rstrip().endswith("}")
        kind = HalfWrittenError if is_cut_off else InputError
        raise kind(f"{folder / MANIFEST} cannot be read: {error!r}") from error
    if normalization == _STATISTICS:
        normalization = folder.absolute() / _STATISTICS
    for path in (source, normalization):
        if isinstance(path, Path) and not path.exists():
            raise HalfWrittenError(f"{path} does not exist.")
    return PolicyConfig(
        source=source,
        output=manifest.get("output"),
        output_name=manifest.get("output_name"),
        temperature=temperature,
        normalization=normalization,
        modules=manifest.get("modules"),
    )


def _member(folder: Path) -> PolicyConfig:
    if not is_bundle(folder):
        raise HalfWrittenError(f"{folder / MANIFEST} does not exist.")
    return read(folder)


def optional_packages(folder: Path) -> list[str]:
    """The packages, beyond rleval's own dependencies, that the policy in this bundle needs."""
    return _packages(read(folder))


def _packages(config: PolicyConfig) -> list[str]:
    if config.agents is not None:
        return sorted({name for each in config.agents.values() for name in _packages(each)})
    kind = formats.of(source := Path(config.source))
    if kind is not SB3 and source.suffix.lower() != pickled.SUFFIX:
        return list(kind.packages)
    pickles = (zipfile.Path(source, "data") if kind is SB3 else source).read_bytes()
    marks = {"sb3-contrib": b"sb3_contrib.", "onnxruntime": b".onnx_graph"}
    return [name for name, mark in marks.items() if mark in pickles]


def digest(config: PolicyConfig) -> str:
    """Identifies a saved policy by what it does, wherever it lies and whatever it is called."""
    if config.agents is not None:
        return digest_of_team({agent: digest(each) for agent, each in config.agents.items()})
    sums = [files.checksum(path) for path in _parts(config).values()]
    marks = [sums, config.temperature or 1.0, *_output_settings(config).values()]
    if config.loader is not None:
        marks.append(user_loader.fingerprint(config.loader))
    elif run := _zoo_run(config):
        marks += run.changes_to_play()
    return hashlib.sha256(repr(tuple(marks)).encode()).hexdigest()


def digest_of_team(digests: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


def stamp(config: PolicyConfig) -> list[tuple[int, ...]]:
    """Changes whenever one of the policy's files does, and costs far less than a digest."""
    if config.agents is not None:
        return [part for each in config.agents.values() for part in stamp(each)]
    return [half_written.stamp(path) for path in _parts(config).values()]


def write(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """Copy a saved policy that another process may be writing, and give the copy."""
    source, parts = Path(config.source), _parts(config)
    before, model = list(map(half_written.stamp, parts.values())), next(iter(parts)).parts[0]
    with files.atomically(folder) as draft:
        for place, file in parts.items():
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, draft / place)
        if before != list(map(half_written.stamp, parts.values())):
            raise HalfWrittenError(f"{source} is being written")
        if any(formats.is_cut_off(each) for each in (draft / model, draft / _STATISTICS) if each.exists()):
            raise HalfWrittenError(f"{source} is half-written")
        if run := _zoo_run(config):
            run.write(draft)
        manifest = {
            "version": 3 if config.modules else 2 if run or formats.of(source) is TORCHSCRIPT else 1,
            "file": model,
            "temperature": config.temperature or 1.0,
            "normalization": _STATISTICS if Path(_STATISTICS) in parts else config.normalization,
        } | _output_settings(config)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    if not is_bundle(source.parent):
        unused_files.warn_beside_model(config)  # They do not lie beside the copy.
    kept = {name: getattr(config, name) for name in ("output", "output_name", "device")}
    return read(folder).model_copy(update=kept)


def write_team(agents: Iterable[str], folder: Path) -> PolicyConfig:
    """Make a bundle of a folder whose members have been written into it, in this order."""
    with files.atomically(folder / MANIFEST) as draft:
        draft.write_text(json.dumps({"version": 3, "agents": list(agents)}, indent=1), encoding="utf-8")
    return read(folder)


@contextmanager
def read_whole(config: PolicyConfig) -> Iterator[None]:
    """Around a user's loader, which reads the original files: raises if they turn out to be half-written."""
    before = stamp(config)
    try:
        yield
    except InputError:
        parts = _parts(config).values()  # In a folder, an empty file may be only a marker.
        written = [each for each in parts if each == Path(config.source) or each.stat().st_size]
        if before == stamp(config) and not any(map(formats.is_cut_off, written)):
            raise
    else:
        if before == stamp(config):
            return
    raise HalfWrittenError(f"{config.source} is being written")


def _zoo_run(config: PolicyConfig) -> zoo.ZooRun | None:
    source = Path(config.source)
    return zoo.run_of(source) if formats.of(source) is SB3 else None


def _output_settings(config: PolicyConfig) -> dict[str, Any]:
    """Those that change what the policy's outputs mean, beside the temperature itself."""
    if config.modules is not None:
        return {"modules": dict(sorted(config.modules.items()))}
    kind = format_of(Path(config.source))
    if kind and kind.has_temperature and config.temperature == 1:
        return {_RESET: True}
    is_needed = config.loader is not None or (kind and kind.is_exported)
    return {"output": config.output, "output_name": config.output_name} if is_needed else {}


def _parts(config: PolicyConfig) -> dict[Path, Path]:
    """The files of a policy, each by its place in a bundle."""
    source = Path(config.source)
    statistics = Path(config.normalization) if config.normalization else None
    if config.loader is not None:
        paths = files.held_in(source) if source.is_dir() else [source]
        return {path: path for path in [*paths, statistics] if path}
    if formats.of(source) is SB3:
        statistics = statistics_of(source, config.normalization)
    return formats.files(source) | ({Path(_STATISTICS): statistics} if statistics else {})
