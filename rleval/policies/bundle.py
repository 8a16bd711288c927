"""A policy frozen into a folder with all that it needs, to outlive the file or code that it came from."""

import hashlib
import json
import pickle
import shutil
import zipfile
from pathlib import Path

from rleval import files
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies.normalization import statistics_of

MANIFEST = "policy.json"
VERSION = 1
_STATISTICS = "vecnormalize.pkl"


class HalfWrittenError(InputError):
    """The file's writer has not finished."""


def is_bundle(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read(folder: Path) -> PolicyConfig:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] != VERSION:
            raise InputError(
                f"{folder} has format version {manifest['version']}, not {VERSION}. Upgrade rleval."
            )
        return PolicyConfig(
            source=folder.absolute() / Path(manifest["file"]).name,
            temperature=manifest["temperature"],
            normalization=folder.absolute() / _STATISTICS
            if manifest["normalization"] == _STATISTICS
            else manifest["normalization"],
        )
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} cannot be read: {error!r}") from error


def digest(config: PolicyConfig) -> str:
    """Identifies a saved policy by what it does, wherever it lies and whatever it is called."""
    parts = [Path(config.source), *filter(None, [_statistics(config)])]
    sums = [files.checksum(path) for path in parts]
    return hashlib.sha256(repr((sums, config.temperature)).encode()).hexdigest()


def write(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """Copy a saved policy that another process may be writing, and give the copy."""
    source, statistics = Path(config.source), _statistics(config)
    with files.atomically(folder) as draft:
        draft.mkdir()
        _copy_whole(source, draft / source.name)
        if statistics:
            _copy_whole(statistics, draft / _STATISTICS)
        manifest = {
            "version": VERSION,
            "file": source.name,
            "temperature": config.temperature,
            "normalization": _STATISTICS if statistics else config.normalization,
        }
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    return read(folder).model_copy(update={"output": config.output})


def _statistics(config: PolicyConfig) -> Path | None:
    return statistics_of(Path(config.source), config.normalization)


def _copy_whole(source: Path, copy: Path) -> None:
    before = source.stat()
    shutil.copyfile(source, copy)
    after = source.stat()
    with copy.open("rb") as file:
        start = file.read(4)
        file.seek(max(copy.stat().st_size - 1, 0))
        end = file.read()
    # Models are zip archives, whose directory comes last. What does not even start as one is damaged.
    lacks_end = b"PK\x03\x04".startswith(start) and not zipfile.is_zipfile(copy)
    if copy.name == _STATISTICS:
        lacks_end = end != pickle.STOP
    if lacks_end or (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise HalfWrittenError(f"{source} is half-written")
