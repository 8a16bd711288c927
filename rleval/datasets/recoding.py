"""Matching a log's categories to those of a policy, an env or another log."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, flatdim

from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.origin import Origin
from rleval.datasets.paging.packed import Change, PackedEpisodes
from rleval.errors import InputError, brief
from rleval.spaces import Space
from rleval.spaces.categorical import (
    UNKNOWN,
    Columns,
    NamedActions,
    NamedBox,
    column_order,
    recoding,
    warn_of_unseen,
)


def matched(dataset: Dataset, observation_space: Space | None, action_space: Space | None) -> Dataset:
    """Names are matched to names. To a space that has only numbers, they go in the order the user stated."""
    observed, acted = dataset.observation_space, dataset.action_space
    for mine, theirs, kind in ((observed, observation_space, Columns), (acted, action_space, NamedActions)):
        if isinstance(theirs, kind) and not isinstance(mine, kind):
            raise InputError(
                f"The policy is for {theirs}, but the log has numbers there. Read it with `categories`."
            )
    if isinstance(observed, Columns) and observation_space is not None and observed != observation_space:
        if isinstance(observation_space, Columns):
            dataset = _in_columns(dataset, observed, observation_space)
        else:
            dataset = _in_numbers(dataset, observed, observation_space)
    if isinstance(observation_space, NamedBox):
        dataset = in_order(dataset, observation_space.names)
    if isinstance(acted, NamedActions) and action_space is not None and acted != action_space:
        if isinstance(action_space, NamedActions):
            dataset = _in_named_actions(dataset, acted, action_space)
        else:
            dataset = _in_numbered_actions(dataset, acted, action_space)
    return dataset


def comparable(name: object) -> str:
    """A column's name, whatever its letter case and spacing."""
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def vector_columns(dataset: Dataset) -> tuple[str, ...]:
    """The name of each entry of the observations, if they are plain vectors that came from a table."""
    space, names = dataset.observation_space, dataset.origin.observation_columns
    is_vector = isinstance(space, Box) and not isinstance(space, Columns) and space.shape == (len(names),)
    return names if space is None or is_vector else ()


def in_order(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """With a table's columns in the order of `names`."""
    columns = vector_columns(dataset)
    if not (columns and names) or (order := column_order(columns, names)) == sorted(order):
        return dataset
    return mapped(
        dataset, lambda each: {"observations": each.observations[:, order]}, origin=_naming(dataset, names)
    )


def _naming(dataset: Dataset, columns: Iterable[str]) -> Origin:
    return dataset.origin.model_copy(update={"observation_columns": tuple(columns)})


def mapped(dataset: Dataset, changes: Change, **spaces: Any) -> Dataset:
    """The same episodes in another form, so each keeps its fingerprint. `changes` goes row by row."""
    if isinstance(everything := dataset.with_unfinished, PackedEpisodes):
        changed, count = everything.with_change(changes), len(dataset)
        return dataset.changed(episodes=changed[:count], unfinished=changed[count:], **spaces)

    def change(episode: Episode) -> Episode:
        result = replace(episode, **changes(episode))
        result.fingerprint = episode.fingerprint
        return result

    return dataset.map_episodes(change).changed(**spaces)


def _in_columns(dataset: Dataset, old: Columns, new: Columns) -> Dataset:
    def kinds(space: Columns) -> dict[str, bool]:
        return {name: categories is None for name, categories in space.columns.items()}

    if kinds(old) != kinds(new):
        raise InputError(f"The log's observations are in {old}, which does not fit {new}.")
    order = [list(old.columns).index(name) for name in new.columns]
    tables = {}
    for place, (name, categories) in enumerate(new.columns.items()):
        if categories is not None and (logged := old.columns[name]) is not None:
            tables[place] = recoding(logged, categories)
            known = set(categories)
            warn_of_unseen(name, [each for each in logged if each not in known])

    def changes(episode: Episode) -> dict[str, Any]:
        rows = episode.observations[:, order]
        for place, codes in tables.items():
            rows[:, place] = codes[rows[:, place].astype(int)]
        return {"observations": rows}

    return mapped(dataset, changes, observation_space=new, origin=_naming(dataset, new.columns))


def _in_numbers(dataset: Dataset, old: Columns, new: Space) -> Dataset:
    """As a log that names no space: one-hot for a Box of that width, or else each category's place."""
    for name, categories in old.columns.items():
        if categories is not None and name not in dataset.origin.stated_categories:
            raise InputError(
                f"The log's {name} holds text, but {new} takes numbers. List its values in the order that "
                f"numbers them: `categories: {{{name}: [...]}}`."
            )
    if isinstance(new, Box) and flatdim(new) == flatdim(old):
        names = (
            name if each is None else f"{name}={each}"
            for name, categories in old.columns.items()
            for each in categories or [None]
        )
        return mapped(
            dataset,
            lambda each: {"observations": old.one_hot(each.observations)},
            observation_space=None,
            origin=_naming(dataset, names),
        )
    return dataset.changed(observation_space=None)


def _in_named_actions(dataset: Dataset, old: NamedActions, new: NamedActions) -> Dataset:
    codes, back = recoding(old.names, new.names), recoding(new.names, old.names)[:-1]

    def changes(episode: Episode) -> dict[str, Any]:
        actions, masks = codes[episode.actions], episode.action_masks
        if (actions == UNKNOWN).any():
            raise InputError(
                f"The log has the action {brief(old.names[episode.actions[actions.argmin()]])}, which is not "
                f"in the policy's {new}. Train it with all of them in `categories`."
            )
        return {
            "actions": actions,
            "action_masks": None if masks is None else masks[:, back] & (back != UNKNOWN),
        }

    return mapped(dataset, changes, action_space=new)


def _in_numbered_actions(dataset: Dataset, old: NamedActions, new: Space) -> Dataset:
    if not isinstance(new, Discrete) or new.n != old.n or "action" not in dataset.origin.stated_categories:
        raise InputError(
            f"The log's actions are {old}, but {new} has numbers. List a name for each, in its order: "
            "`categories: {action: [...]}`."
        )
    start = np.int64(new.start)
    return mapped(dataset, lambda each: {"actions": each.actions + start}, action_space=new)
