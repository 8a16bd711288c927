"""What RLlib's connectors do between the env and the module."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim

from rleval import notices, spaces
from rleval.datasets import rllib_arrays
from rleval.errors import InputError
from rleval.policies import rllib_folders
from rleval.policies.normalization import Scale
from rleval.policies.rllib_folders import ARGUMENTS, FILTER, TO_ENV, TO_MODULE, WAY_ROUND, Folders
from rleval.policies.rllib_values import as_array, as_dict, as_space, origin_of
from rleval.spaces import Space
from rleval.trees import Array, Tree

_PLUMBING = {
    "AddObservationsFromEpisodesToBatch",
    "AddStatesFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "AgentToModuleMapping",
    "BatchIndividualItems",
    "GetActions",
    "ListifyDataForVectorEnv",
    "ModuleToAgentUnmapping",
    "NumpyToTensor",
    "RemoveSingleTsTimeRankFromBatch",
    "TensorToNumpy",
    "UnBatchToIndividualItems",
    "WriteObservationsToEpisodes",
}
_FLATTEN, _RESCALE = "FlattenObservations", "NormalizeAndClipActions"
_DEFAULT_CLIP, _EPSILON = 10.0, 1e-6


@dataclass(frozen=True)
class Connectors:
    observation_space: Space
    """The env's, and not the module's."""
    steps: tuple[Callable[[Tree], Tree], ...]
    rescales_actions: bool


def read(folders: Folders, module_space: Space) -> Connectors:
    if folders.root == folders.module:
        _warn_of_filter(folders.module, module_space)
    arguments = rllib_folders.read(folders.root / ARGUMENTS)["ctor_args_and_kwargs"][0]
    config = as_dict(arguments[0]) if arguments else {}
    for name in (TO_MODULE, TO_ENV):
        if config.get(f"_{name}") is not None and folders.connector(name) is None:
            raise InputError(f"its config has an {name}, which the checkpoint does not hold. {WAY_ROUND}")
    rescales = config.get("normalize_actions", True)
    if folder := folders.connector(TO_ENV):
        rescales = any(settings["normalize_actions"] for _, settings in _pipeline(folder, {_RESCALE})[1])
    folder = folders.connector(TO_MODULE)
    saved_space, pieces = _pipeline(folder, {_FLATTEN, FILTER}) if folder else (None, [])
    if folder is None or not pieces:
        return Connectors(module_space, (), bool(rescales))
    space = env_space = as_space(saved_space)
    steps: list[Callable[[Tree], Tree]] = []
    for name, settings in pieces:
        if name == FILTER:
            steps.append(_filter(folder / FILTER, space))
            continue
        if dropped := settings.get("keys_to_remove"):
            assert isinstance(space, Dict)
            space = Dict({key: part for key, part in space.items() if key not in dropped})
        steps.append(_Flatten(_sorted(space)))
        space = Box(-np.inf, np.inf, (flatdim(space),))
    return Connectors(env_space, tuple(steps), bool(rescales))


def _pipeline(folder: Path, known: set[str]) -> tuple[Any, list[tuple[str, dict[str, Any]]]]:
    """The env's observation space, and those pieces that change anything."""
    arguments, keywords = rllib_folders.read(folder / ARGUMENTS)["ctor_args_and_kwargs"]
    pieces: list[tuple[str, dict[str, Any]]] = []
    for kind, _, settings in keywords["connectors"]:
        module, name = origin_of(kind)
        is_rllibs = module.startswith("ray.rllib.connectors.")
        if is_rllibs and name in _PLUMBING:
            continue
        if not is_rllibs or name not in known or settings.get("multi_agent") or name in dict(pieces):
            which = " for several agents" if settings.get("multi_agent") else ""
            raise InputError(f"rleval cannot apply its connector {name}{which}. {WAY_ROUND}")
        pieces.append((name, settings))
    return arguments[0], pieces


def _warn_of_filter(folder: Path, space: Space) -> None:
    if isinstance(space, Box) and (space.low == -_DEFAULT_CLIP).all() and (space.high == _DEFAULT_CLIP).all():
        notices.warn(
            f"The module {folder.name} takes observations in {space}, as a MeanStdFilter gives them. If it "
            "was trained with one, name the whole algorithm's checkpoint: only that holds the statistics."
        )


def _sorted(space: Space) -> Space:
    """RLlib goes through a Dict in the order of its keys, whatever the order of the space."""
    if isinstance(space, Dict):
        return Dict([(key, _sorted(space[key])) for key in sorted(space)])
    if isinstance(space, Tuple):
        return Tuple([_sorted(part) for part in space])
    if np.any(getattr(space, "start", 0)):
        raise InputError(f"RLlib counts from 0, but its observations have the part {space}. {WAY_ROUND}")
    return space


@dataclass(frozen=True)
class _Flatten:
    space: Space

    def __call__(self, observations: Tree) -> Array:
        return spaces.features(self.space, observations)


def _filter(folder: Path, space: Space) -> Scale:
    if not isinstance(space, Box):
        raise InputError(f"rleval cannot apply its connector {FILTER} to {space}. {WAY_ROUND}")
    state = rllib_folders.read(rllib_folders.state_file(folder))[None]
    (running,) = state["running_stats"]
    if (count := int(as_array(running["num_pushes"]))) < 2:
        raise InputError(f"its {FILTER} has seen {count} observations, so it has no statistics yet.")
    mean, squares = (
        as_array(rllib_arrays.from_text(running[name])).reshape(space.shape)
        for name in ("mean_array", "sum_sq_diff_array")
    )
    std = np.sqrt(np.maximum(squares / (count - 1), 0)) + _EPSILON
    return Scale(
        mean if state["de_mean_to_zero"] else 0.0,
        std if state["de_std_to_one"] else 1.0,
        float(state["clip_by_value"] or np.inf),
        np.dtype(space.dtype),
    )
