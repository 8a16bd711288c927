"""Downloading the files of one policy that lies in a store, and no others."""

import glob
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rleval.config import policy_urls, zoo
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies import bundle, formats, sources, user_loader
from rleval.policies.half_written import HalfWrittenError
from rleval.policies.normalization import is_named_as_statistics, statistics_of
from rleval.policies.rllib import folders as rllib_folders
from rleval.runtime import files, mirror, notices, urls
from rleval.runtime.stores import ChangedError

P = TypeVar("P", bound=PolicyConfig)

_UPLOAD_SECONDS = 900
"""For this long after its last file came, a checkpoint may still be going up."""
_SMALL = 2**20
_NUMBER = re.compile(r"\d+")


def listed(config: P) -> P:
    """With a place in a view for each URL. No model is downloaded."""
    if config.agents is not None:
        return config.model_copy(
            update={"agents": {name: listed(own) for name, own in config.agents.items()}}
        )
    changes = {name: getattr(config, name) for name in ("source", "normalization")}
    changes = {name: policy_urls.as_local(url) for name, url in changes.items() if urls.is_url(url)}
    for name, path in changes.items():
        is_glob = name == "source" and glob.has_magic(urls.shown(config.source))
        if not is_glob and not Path(path).exists():
            raise InputError(f"{name}: {urls.shown(getattr(config, name))} does not exist.")
    return config.model_copy(update=changes) if changes else config


def _stored(config: PolicyConfig) -> Path | None:
    is_stored = sources.is_saved(config.source) and mirror.view_of(Path(config.source))
    return Path(config.source) if is_stored else None


def fetch(config: PolicyConfig) -> None:
    """Download all that one model needs to play."""
    if config.normalization:
        mirror.fill([Path(config.normalization)])
    if sources.is_saved(config.source):  # A resumed run has the path of a view that it did not open.
        _check_surroundings_are_known(Path(config.source), config)
    if (path := _stored(config)) is None:
        return
    mirror.fill([whole := _whole(path), *filter(None, [_statistics(path, config)])])
    if path.is_dir():
        mirror.require_unchanged(whole)
    if config.loader is not None:
        mirror.fill(
            [path.with_suffix(""), *(each for each in path.parent.iterdir() if _goes_with(each, path))]
        )
    elif path.is_file():
        with suppress(InputError):  # Loading it will say what is wrong.
            mirror.fill(formats.files(path).values())


def _whole(path: Path) -> Path:
    return rllib_folders.root_of(path) if path.is_dir() else path


def _statistics(path: Path, config: PolicyConfig) -> Path | None:
    """A file may be known for statistics only by its start."""
    with suppress(InputError):  # Loading the model will say what is wrong.
        runs = [each.parent for each in zoo.configs_near(path)]
        for folder in (path, path.parent / path.stem, path.parent, *runs):
            mirror.peek(each for each in folder.glob("*.pkl") if not is_named_as_statistics(each))
        return statistics_of(path, config.normalization)
    return None


def _goes_with(file: Path, model: Path) -> bool:
    """A loader may read any file beside its own, except for other checkpoints and their large files."""
    view = mirror.view_of(file)
    if view is None or file not in view.entries or _series(file.name) == _series(model.name):
        return False
    numbers, own = _NUMBER.findall(file.stem), _NUMBER.findall(model.stem)
    return not (numbers and own) or own[-1] in numbers or (view.entries[file].size or 0) <= _SMALL


def _series(name: str) -> str:
    return _NUMBER.sub("0", name)


def _check_surroundings_are_known(path: Path, config: PolicyConfig) -> None:
    if (
        config.normalization is not None
        or path.suffix.lower() != ".zip"
        or not path.is_relative_to(mirror.root())
    ):
        return
    advice = "Name its statistics as `normalization`, or set that to false."
    if path.with_name(mirror.UNLISTED).exists():
        raise InputError(
            f"The folder of {path} cannot be listed, so its VecNormalize statistics and any settings of the "
            f"RL Zoo would be missed. {advice}"
        )
    marks = [*path.parent.parent.glob(mirror.UNLISTED), *path.parent.glob(f"*/{mirror.UNLISTED}")]
    if hidden := [each.parent for each in marks]:
        notices.warn(
            f"{hidden[0]}/ cannot be listed, and may hold statistics or settings of models. {advice}"
        )


def require_uploaded(config: PolicyConfig) -> None:
    """A fresh checkpoint that lacks RLlib's connectors, or what the one before it has, is still going up."""
    if (path := _stored(config)) is None or time.time() - mirror.modified(path) > _UPLOAD_SECONDS:
        return
    if any((path := _whole(path)).glob("algorithm_state.*")):
        for name in (rllib_folders.TO_MODULE, rllib_folders.TO_ENV):
            if rllib_folders.Folders(path, path).connector(name) is None:
                raise HalfWrittenError(f"It lacks its {name}.")
    before = _one_before(path)
    if before and (lacking := sorted(_shape(before, config) - _shape(path, config))):
        raise HalfWrittenError(f"It lacks {lacking[0]}, which {before} has.")


def _one_before(path: Path) -> Path | None:
    """`step_1.zip` for `step_2.zip`, and `step_1/model.zip` for `step_2/model.zip`."""
    numbered = path if _NUMBER.search(path.stem) else path.parent
    series = [each for each in numbered.parent.iterdir() if _series(each.name) == _series(numbered.name)]
    place = (series := sorted(series, key=files.natural_order)).index(numbered)
    before = series[place - 1] / path.relative_to(numbered)
    return before if place and before.exists() else None


def _shape(path: Path, config: PolicyConfig) -> set[str]:
    if path.is_dir():
        return {_series(each.relative_to(path).as_posix()) for each in files.held_in(path)}
    is_bundle = bundle.is_bundle(path.parent)
    marks = {
        bundle.MANIFEST: is_bundle,
        "VecNormalize statistics": not is_bundle and _statistics(path, config),
    }
    with suppress(InputError):
        marks["the RL Zoo's settings"] = zoo.settings_folder(path)
    return {name for name, mark in marks.items() if mark}


def is_stored(config: PolicyConfig) -> bool:
    """Whether any of its files lies in a store."""
    if config.agents is not None:
        return any(map(is_stored, config.agents.values()))
    return bool(_stored(config) or (config.normalization and mirror.view_of(Path(config.normalization))))


def known_digest(config: PolicyConfig) -> str | None:
    """Of a policy in a store. It is downloaded only if these objects have not been met before."""
    if is_stored(config):
        with suppress(InputError, OSError, ChangedError):  # Copying it will deal with whatever is wrong.
            return _known_digest(config)
    return None


def _known_digest(config: PolicyConfig) -> str:
    if config.agents is not None:
        return bundle.digest_of_team({agent: _known_digest(each) for agent, each in config.agents.items()})
    if not sources.is_saved(config.source):
        raise InputError("Only its copy tells the digest of code.")
    if (path := _stored(config)) is None:
        return _digest(config)
    parts = [_whole(path), *filter(None, [_statistics(path, config)])]
    if config.loader is None and path.suffix.lower() == ".onnx":
        parts += [
            path.parent / name for name in mirror.noted(["files", mirror.stamp(path)], lambda: _files(path))
        ]
    marks = [
        [path.name, *map(mirror.stamp, parts), config.normalization is False],
        config.model_dump(include={"output", "output_name", "temperature", "modules"}),
        config.loader is not None and user_loader.fingerprint(config.loader),
        config.loader is None and (run := zoo.run_of(path)) and run.changes_to_play(),
    ]
    return str(mirror.noted(marks, lambda: _digest(config)))


def _files(path: Path) -> list[str]:
    """Only its content tells which files hold a model's weights."""
    mirror.fill([path])
    return list(map(str, formats.files(path)))


def _digest(config: PolicyConfig) -> str:
    fetch(config)
    return bundle.digest(config)
