"""Converting a log, which may name no spaces, to the spaces of an env or a policy."""

import re
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim

from rleval import spaces
from rleval.datasets import recoding, runs
from rleval.datasets.checks import ranges
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.recoding import comparable
from rleval.errors import InputError
from rleval.runtime import files, notices
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree


def fitted(dataset: Dataset, observation_space: Space | None, action_space: Space | None) -> Dataset:
    """The dataset in these spaces. Spaces that it already has are kept, but categories are matched."""
    dataset = recoding.matched(dataset, observation_space, action_space)
    if dataset.observation_space is not None:
        dataset, observation_space = _with_keys_in_order(dataset, observation_space), None
    if dataset.action_space is not None:
        action_space = None
    if observation_space is None and action_space is None:
        return dataset
    if observation_space is None and isinstance(action_space, Discrete) and _are_in(dataset, action_space):
        return dataset.changed(action_space=action_space)

    order = _column_order(dataset.origin.observation_columns, observation_space)

    if isinstance(action_space, Box) and dataset.with_unfinished:
        dataset = dataset.changed(origin=dataset.origin.failing(ranges.of_actions(dataset, action_space)))
        _warn_of_assumed_units(dataset, action_space)
    written: Any = observation_space
    if observation_space is not None and dataset.origin.preprocessed and order is None:
        written = spaces.with_sorted_keys(observation_space)

    def fit(episode: Episode) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if observation_space is not None:
            logged = episode.observations if order is None else episode.observations[:, order]
            changes["observations"] = spaces.in_order_of(observation_space, _observations(logged, written))
        if action_space is not None:
            changes |= _actions(episode, action_space, dataset.origin.rescales_actions)
        return changes

    return recoding.mapped(
        dataset,
        fit,
        observation_space=dataset.observation_space if observation_space is None else observation_space,
        action_space=dataset.action_space if action_space is None else action_space,
    )


def _are_in(dataset: Dataset, space: "Discrete[Any]") -> bool:
    """Whether the actions need no change, which spares a copy of every episode."""
    actions, logps = [np.array([space.start])], [np.zeros(1)]
    for episode in runs.pieces(dataset.with_unfinished):
        taken, logp = episode.actions, episode.action_logp
        if not isinstance(taken, np.ndarray) or taken.ndim != 1 or taken.dtype != space.dtype:
            return False
        actions.append(taken)
        logps += [] if logp is None else [logp]
    places = np.concatenate(actions) - space.start
    return bool(places.min() >= 0 and places.max() < space.n and (np.concatenate(logps) <= 1e-5).all())


def _warn_of_assumed_units(dataset: Dataset, space: Box) -> None:
    origin, is_unit = dataset.origin, (space.low == -1).all() and (space.high == 1).all()
    is_assumed = (
        origin.format == "rllib_json" and origin.rescales_actions and origin.normalize_actions is None
    )
    is_doubted = any(each.check == "action_units" for each in origin.failures)
    if is_assumed and space.is_bounded() and not is_unit and not is_doubted:
        notices.warn(
            "The log's actions are assumed to be in units of [-1, 1], as RLlib writes them, and are "
            f"rescaled to {space}. Read it with `normalize_actions: true` if so, or with `false` if they are "
            "in the env's units."
        )


def _with_keys_in_order(dataset: Dataset, space: Space | None) -> Dataset:
    """A policy may go through a Dict's values in turn, so they come in the order of its space."""
    own = dataset.observation_space
    if not isinstance(space, Dict | Tuple) or own is None or not spaces.same_layout(own, space):
        return dataset
    if repr(trees.apply(np.shape, spaces.layout(own))) == repr(trees.apply(np.shape, spaces.layout(space))):
        return dataset

    def changes(episode: Episode) -> dict[str, Any]:
        kept = episode.has("observations")
        return {"observations": spaces.in_order_of(space, episode.observations)} if kept else {}

    return recoding.mapped(dataset, changes, observation_space=space)


def _column_order(columns: tuple[str, ...], space: Space | None) -> list[int] | None:
    """For a Dict, a table's columns go by their names: `obs_<key>`, `obs_<key>_0`, `obs_<key>_<sub>`."""
    names = [column.removeprefix("obs_") for column in columns]
    if not isinstance(space, Dict) or len(names) < 2 or all(name.isdecimal() for name in names):
        return None
    places = sorted(range(len(names)), key=lambda place: files.natural_order(names[place]))

    def columns_of(name: str, part: Space) -> list[int]:
        found = [place for place in places if re.fullmatch(rf"{re.escape(name)}(_\d+)?", names[place])]
        if found or not isinstance(part, Dict):
            return found
        return [place for key in part for place in columns_of(f"{name}_{comparable(key)}", part[key])]

    order = [place for key in space for place in columns_of(comparable(key), space[key])]
    if sorted(order) != list(range(len(names))):
        raise InputError(f"The columns {', '.join(columns)} must be named for the keys of {space}.")
    return order


def _observations(logged: Tree, space: Space) -> Tree:
    if isinstance(space, Dict) and isinstance(logged, dict) and set(logged) == set(space.keys()):
        return {key: _observations(logged[key], part) for key, part in space.items()}
    if isinstance(space, Tuple) and isinstance(logged, tuple) and len(logged) == len(space):
        return tuple(map(_observations, logged, space))
    if isinstance(logged, np.ndarray):
        flat = trees.flatten(logged)
        for one_hot in (False, True):
            if flat.shape[1] == _width(space, one_hot):
                return _unflattened(flat, space, one_hot)
    shapes = trees.row_shapes(logged)
    raise InputError(f"The log's observations have shape {shapes}, which does not fit the space {space}.")


def _width(space: Space, one_hot: bool) -> int:
    if isinstance(space, Dict | Tuple):
        return sum(_width(part, one_hot) for part in (space.values() if isinstance(space, Dict) else space))
    return flatdim(space) if one_hot else int(np.prod(space.shape or ()))


def _unflattened(flat: Array, space: Space, one_hot: bool) -> Tree:
    if isinstance(space, Dict | Tuple):
        parts = list(space.values() if isinstance(space, Dict) else space)
        pieces = np.split(flat, np.cumsum([_width(part, one_hot) for part in parts])[:-1], axis=1)
        values = [_unflattened(piece, part, one_hot) for piece, part in zip(pieces, parts, strict=True)]
        return dict(zip(space.keys(), values, strict=True)) if isinstance(space, Dict) else tuple(values)
    if not isinstance(space, Discrete | MultiDiscrete):
        kept = flat.astype(space.dtype)
        if kept.dtype.kind != "f" and (lost := flat[kept != flat]).size:
            raise InputError(f"The log's observations have the value {lost[0]}, which {space} cannot hold.")
        return kept.reshape(len(flat), *(space.shape or ()))
    if one_hot:
        hot = np.split(flat, np.cumsum(spaces.choices(space)[0])[:-1], axis=1)
        if not all(((piece == 1).sum(axis=1) == 1).all() and (piece.sum(axis=1) == 1).all() for piece in hot):
            raise InputError(f"The log's observations are not one-hot, so they do not fit the space {space}.")
        flat = np.column_stack([piece.argmax(axis=1) for piece in hot]) + spaces.choices(space)[1]
    return _members(flat, space, "observation")


def _members(flat: Array, space: "Discrete[Any] | MultiDiscrete[Any] | MultiBinary", what: str) -> Array:
    if (wrong := ranges.first_outside(flat, space)) is not None:
        raise InputError(f"The log has the {what} {wrong}, which is not in the space {space}.")
    return flat.reshape(len(flat), *(space.shape or ())).astype(space.dtype)


def _actions(episode: Episode, space: Space, in_unit_range: bool) -> dict[str, Any]:
    flat = trees.flatten(episode.actions).astype(float)
    if flat.shape[1] != _width(space, one_hot=False) or not isinstance(space, spaces.ARRAY_SPACES):
        raise InputError(
            f"The log's actions have shape {episode.actions.shape[1:]}, but the space is {space}."
        )
    if not isinstance(space, Box):
        if episode.action_logp is not None and (episode.action_logp > 1e-5).any():
            raise InputError(
                f"The log gives a discrete action the probability {np.exp(episode.action_logp.max()):g}."
            )
        return {"actions": _members(flat, space, "action")}
    actions, logp = flat.reshape(len(flat), *space.shape), episode.action_logp
    if in_unit_range and space.is_bounded():
        half = (space.high.astype(float) - space.low) / 2
        actions = space.low + (actions + 1) * half
        logp = None if logp is None else logp - np.log(half).sum()
    return {"actions": actions, "action_logp": logp}
