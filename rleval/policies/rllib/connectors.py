"""What RLlib's connectors do between the env and the module."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple, flatdim

from rleval import spaces
from rleval.datasets.formats.rllib import arrays
from rleval.errors import InputError
from rleval.policies.normalization import Scale
from rleval.policies.rllib import folders as rllib_folders
from rleval.policies.rllib.folders import ARGUMENTS, FILTER, TO_ENV, TO_MODULE, WORKAROUND, Folders
from rleval.policies.rllib.values import as_array, as_dict, as_space, origin_of
from rleval.runtime import notices
from rleval.spaces import Space
from rleval.spaces.trees import Array, Tree

_WITHOUT_EFFECT = {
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

Pieces = list[tuple[str, dict[str, Any]]]
"""The name and the settings of each connector that changes anything."""


@dataclass(frozen=True)
class Connectors:
    observation_space: Space
    """The env's, and not the module's."""
    steps: tuple[Callable[[Tree], Tree], ...]
    rescales_actions: bool
    by_agent: "Mapping[str, Connectors] | None" = None
    """Where each agent has steps of its own: those of each agent whose spaces fit the module."""


def read(folders: Folders, module_space: Space, action_space: Space) -> Connectors:
    arguments = rllib_folders.read(folders.root / ARGUMENTS)["ctor_args_and_kwargs"][0]
    config = as_dict(arguments[0]) if arguments else {}
    _warn_of_defaults(folders, config, module_space, action_space)
    for name in (TO_MODULE, TO_ENV):
        if config.get(f"_{name}") is not None and folders.connector(name) is None:
            raise InputError(f"its config has an {name}, which the checkpoint does not hold. {WORKAROUND}")
    rescales = config.get("normalize_actions", True)
    if folder := folders.connector(TO_ENV):
        rescales = any(settings["normalize_actions"] for _, settings in _pipeline(folder, {_RESCALE})[1])
    folder = folders.connector(TO_MODULE)
    saved, pieces = _pipeline(folder, {_FLATTEN, FILTER}) if folder else ([], [])
    if folder is None or not pieces:
        return Connectors(module_space, (), bool(rescales))
    statistics = (
        rllib_folders.read(rllib_folders.state_file(folder / FILTER)) if FILTER in dict(pieces) else {}
    )
    if not any(settings.get("multi_agent") for _, settings in pieces):
        space = as_space(saved[0])
        return Connectors(space, _steps(pieces, space, statistics.get(None))[0], bool(rescales))
    by_agent, acted = {}, _by_agent(saved[1])
    for agent, observed in _by_agent(saved[0]).items():
        if agent not in acted or spaces.same_actions(as_space(acted[agent]), action_space):
            own = [each for each in pieces if agent in (each[1].get("agent_ids") or [agent])]
            steps, given = _steps(own, space := as_space(observed), statistics.get(agent))
            if given.shape == module_space.shape:
                by_agent[str(agent)] = Connectors(space, steps, bool(rescales))
    return Connectors(module_space, (), bool(rescales), by_agent)


def agents_of(folders: Folders) -> list[str]:
    """Those of the env that a checkpoint of several agents was trained on. Empty if it does not say."""
    if (folder := folders.connector(TO_MODULE)) is None:
        return []
    return list(map(str, _by_agent(rllib_folders.read(folder / ARGUMENTS)["ctor_args_and_kwargs"][0][0])))


def _by_agent(saved_space: Any) -> dict[Any, Any]:
    return as_dict(as_dict(saved_space)["spaces"]) if origin_of(saved_space)[1] == "Dict" else {}


def _steps(pieces: Pieces, space: Space, statistics: Any) -> tuple[tuple[Callable[[Tree], Tree], ...], Space]:
    """What is done to observations of this space, and the space that they are then in."""
    steps: list[Callable[[Tree], Tree]] = []
    for name, settings in pieces:
        if name == FILTER:
            steps.append(_filter(statistics, space))
            continue
        if dropped := settings.get("keys_to_remove"):
            assert isinstance(space, Dict)
            space = Dict({key: part for key, part in space.items() if key not in dropped})
        _check_starts(space)
        steps.append(_Flatten(spaces.with_sorted_keys(space)))
        space = Box(-np.inf, np.inf, (flatdim(space),))
    return tuple(steps), space


def _pipeline(folder: Path, known: set[str]) -> tuple[Any, Pieces]:
    """The env's observation and action spaces, and the pieces."""
    arguments, keywords = rllib_folders.read(folder / ARGUMENTS)["ctor_args_and_kwargs"]
    pieces: Pieces = []
    for kind, _, settings in keywords["connectors"]:
        module, name = origin_of(kind)
        is_rllibs = module.startswith("ray.rllib.connectors.")
        if is_rllibs and name in _WITHOUT_EFFECT:
            continue
        if not is_rllibs or name not in known or name in dict(pieces):
            raise InputError(f"rleval cannot apply its connector {name}. {WORKAROUND}")
        pieces.append((name, settings))
    return arguments, pieces


def _warn_of_defaults(folders: Folders, config: dict[str, Any], observed: Space, acted: Space) -> None:
    """Warn where the checkpoint lacks a setting that changes the actions, so its default is assumed."""
    if "normalize_actions" in config:
        return
    assumed = []
    is_scaled = (
        isinstance(acted, Box) and acted.is_bounded() and ((acted.low != -1) | (acted.high != 1)).any()
    )
    if is_scaled and folders.connector(TO_ENV) is None:
        assumed.append(f"that its actions are scaled from [-1, 1] to {acted} (normalize_actions=True)")
    if folders.connector(TO_MODULE) is None:
        if isinstance(observed, Box) and (np.abs([observed.low, observed.high]) == _DEFAULT_CLIP).all():
            assumed.append(f"that it takes raw observations, though {observed} is what a {FILTER} gives")
        elif assumed:
            assumed.append(f"that it takes raw observations, with no {FILTER}")
    if assumed:
        notices.warn(
            f"The module {folders.module.name} is not inside its algorithm's checkpoint, so it is assumed "
            f"{', and '.join(assumed)}. If it was trained otherwise, name the whole checkpoint."
        )


def _check_starts(space: Space) -> None:
    if isinstance(space, Dict | Tuple):
        for part in space.values() if isinstance(space, Dict) else space:
            _check_starts(part)
    elif np.any(getattr(space, "start", 0)):
        raise InputError(f"RLlib counts from 0, but its observations have the part {space}. {WORKAROUND}")


@dataclass(frozen=True)
class _Flatten:
    space: Space

    def __call__(self, observations: Tree) -> Array:
        return spaces.features(self.space, observations)


def _filter(state: dict[str, Any], space: Space) -> Scale:
    if not isinstance(space, Box):
        raise InputError(f"rleval cannot apply its connector {FILTER} to {space}. {WORKAROUND}")
    (running,) = state["running_stats"]
    if (count := int(as_array(running["num_pushes"]))) < 2:
        raise InputError(f"its {FILTER} has seen {count} observations, so it has no statistics yet.")
    mean, squares = (
        as_array(arrays.from_text(running[name])).reshape(space.shape)
        for name in ("mean_array", "sum_sq_diff_array")
    )
    std = np.sqrt(np.maximum(squares / (count - 1), 0)) + _EPSILON
    return Scale(
        mean if state["de_mean_to_zero"] else 0.0,
        std if state["de_std_to_one"] else 1.0,
        float(state["clip_by_value"] or np.inf),
        np.dtype(space.dtype),
    )
