"""Minari's datasets, read through Minari. The env that one names is never imported or made."""

import json
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple

from rleval import spaces
from rleval.config.dataset import Reading
from rleval.datasets import infos, joining
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import OPTIONAL_STEP_ARRAYS, Episode, Info
from rleval.datasets.failures import CheckError
from rleval.datasets.origin import Origin
from rleval.errors import InputError, explain, missing_extra
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree

OWN_KEY = "rleval"
"""In the metadata and the infos of an export: what Minari has no place for."""

_METADATA = "metadata.json"


def library(purpose: str) -> Any:
    try:
        import_module("h5py")
        return import_module("minari")
    except ImportError as error:
        raise missing_extra("minari", purpose) from error


def _data_folder(path: Path) -> Path:
    if path.name == "main_data.hdf5":
        return path.parent
    return path / "data" if (path / "data" / _METADATA).is_file() else path


def recognises(path: Path) -> bool:
    data = _data_folder(path)
    return (data / _METADATA).is_file() and any(
        (data / name).exists() for name in ("main_data.hdf5", "0/" + _METADATA)
    )


def read(paths: Sequence[Path], reading: Reading) -> Dataset:
    storage_class = library("Reading a Minari dataset").dataset.minari_storage.MinariStorage
    return joining.joined(
        [(str(data), _dataset(data, storage_class)) for data in dict.fromkeys(map(_data_folder, paths))]
    )


def _dataset(data: Path, storage_class: Any) -> Dataset:
    place = str(data / _METADATA)
    try:
        metadata = storage_class.read_raw_metadata(data)
        for name in ("observation_space", "action_space"):
            if name not in metadata:  # Minari would make the env, to ask it.
                raise InputError(f"it has no {name}, and rleval does not run the env that it names")
        storage, own = storage_class.read(data), metadata.get(OWN_KEY)
        observed = _in_written_order(storage.observation_space, json.loads(metadata["observation_space"]))
        acted = storage.action_space
        spaces.to_json(observed)
        if not isinstance(acted, spaces.ARRAY_SPACES):
            raise InputError(f"actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {acted}")
        limit = json.loads(metadata.get("env_spec") or "{}").get("max_episode_steps")
        origin = Origin.model_validate(
            {"max_episode_steps": limit} | (own["origin"] if own else {}) | {"format": "minari"}
        )
        numbers = range(metadata["total_episodes"])
        if not numbers:
            raise InputError("it has no episodes")
        episodes = []
        place = f"{data}, episode 0"
        for logged, facts in zip(
            storage.get_episodes(numbers), storage.get_episode_metadata(numbers), strict=True
        ):
            episodes.append(_episode(logged, facts, observed, acted, is_export=bool(own)))
            place = f"{data}, episode {len(episodes)}"
        if own:
            for episode, fingerprint in zip(episodes, own["fingerprints"], strict=False):
                episode.fingerprint = fingerprint
            observed, acted = (each and spaces.from_json(each) for each in own["spaces"])
    except CheckError as error:
        raise CheckError(f"{place} cannot be read: {error}.", error.check) from error
    except Exception as error:  # Minari asserts, and passes on whatever HDF5, Arrow and Pillow raise.
        raise InputError(f"{place} cannot be read: {explain(error)}") from error
    return Dataset(episodes, observation_space=observed, action_space=acted, origin=origin)


def _in_written_order(space: Space, described: Any) -> Space:
    """Minari writes a Dict's keys in their order, but sorts them when it reads."""
    if isinstance(space, Dict):
        parts = described["subspaces"].items()
        return Dict([(key, _in_written_order(space[key], part)) for key, part in parts])
    return Tuple(map(_in_written_order, space, described["subspaces"])) if isinstance(space, Tuple) else space


def _episode(
    logged: dict[str, Any], facts: dict[str, Any], observed: Space, acted: Space, is_export: bool
) -> Episode:
    steps = len(logged["rewards"])
    if facts.get("total_steps", steps) != steps:
        raise InputError(f"Minari gives {steps} of its {facts['total_steps']} steps. Save it as hdf5")
    if not np.isfinite(logged["rewards"]).all():
        raise InputError(f"the reward of step {np.argmin(np.isfinite(logged['rewards']))} is NaN or infinite")
    if (early := np.flatnonzero(np.logical_or(logged["terminations"], logged["truncations"])[:-1])).size:
        raise CheckError(f"it ends at step {early[0]}, but has later steps", "ends_match_flags")
    found: list[Info] = list(_rows(logged["infos"])) if logged["infos"] else []
    found = [{} for _ in range(steps + 1)] if not found else [{}, *found] if len(found) == steps else found
    arrays = {"actions": _members(logged["actions"], acted), "action_masks": infos.masks(found[:-1])}
    if is_export:
        own = [info.pop(OWN_KEY, {}) for info in found][1:]
        stored = [name for name in ("actions", *OPTIONAL_STEP_ARRAYS) if name in own[0]]
        arrays |= {"action_masks": None} | {name: np.array([each[name] for each in own]) for name in stored}
        arrays["actions"] = arrays["actions"].reshape(steps, *(acted.shape or ()))
        found = list(map(_without_fillers, found))
    seed = facts.get("seed")
    return Episode(
        observations=_members(logged["observations"], observed),
        rewards=logged["rewards"],
        terminated=logged["terminations"][-1],
        truncated=logged["truncations"][-1],
        infos=found[1:],
        reset_info=found[0],
        # Minari draws seeds of 64 bits, and ours have 63.
        seed=int(seed) if isinstance(seed, int | np.integer) and 0 <= seed < 2**63 else None,
        id=str(logged["id"]),
        **arrays,
    )


def _members(logged: Tree, space: Space) -> Tree:
    def members(like: Array, part: Any) -> Array:
        values = np.asarray(part)
        if np.isnan(values).any():
            raise InputError("its observations or actions hold NaN")
        return values.reshape(len(values), *like.shape).astype(like.dtype)

    return trees.apply(members, spaces.layout(space), logged)


def _rows(column: Any, depth: int = 0) -> Iterator[Any]:
    """Infos by step, from infos by key. Keys with nothing under them give no rows."""
    if depth > infos.MAX_DEPTH:
        raise InputError(f"an info is nested more than {infos.MAX_DEPTH} levels deep")
    if not isinstance(column, dict):
        return map(_plain, column)
    by_key = {key: rows for key, part in column.items() if (rows := list(_rows(part, depth + 1)))}
    if len(set(map(len, by_key.values()))) > 1:
        raise InputError(
            f"its infos differ in length: { ({key: len(rows) for key, rows in by_key.items()}) }"
        )
    return (dict(zip(by_key, row, strict=True)) for row in zip(*by_key.values(), strict=True))


def _plain(value: Any) -> Any:
    """HDF5 gives text as bytes."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, np.str_) else value


def _without_fillers(info: Info) -> Info:
    kept = {}
    for key, value in info.items():
        if isinstance(value, dict):
            if inner := _without_fillers(value):
                kept[key] = inner
        elif value != "" if isinstance(value, str) else not np.isnan(value).all():
            kept[key] = value
    return kept
