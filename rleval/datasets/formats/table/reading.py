"""A log as a table, with a row per step."""

from collections.abc import Iterator

import numpy as np

from rleval.config.dataset import Reading
from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import Failure
from rleval.datasets.formats import probabilities
from rleval.datasets.formats.table import agents, categories, episodes, next_observations
from rleval.datasets.formats.table.cells import value_of
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.formats.table.info_columns import InfoColumns
from rleval.datasets.formats.table.window import Window
from rleval.datasets.origin import Origin
from rleval.datasets.paging import arrays, packed
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.recoding import comparable
from rleval.errors import InputError
from rleval.spaces.trees import Array


def read(table: Table, reading: Reading) -> Dataset:
    table, whose = agents.narrowed(table, reading.agent)
    source = table.source
    rewards = arrays.stored(table.per_step("reward", required=True))
    window = Window.of(table, reading)
    stated = categories.stated(table, reading.categories or {})
    actions, action_space = categories.actions(table, stated)
    logp, conflicts = _log_probabilities(table, actions)
    observations, following, observation_space = next_observations.observations(table, stated)
    if observations is None:
        observations = np.zeros((len(rewards), 0), np.float32)
    if following is not None and following.shape != observations.shape:
        raise InputError(f"{source}: the next_obs columns do not match the obs columns.")
    terminated, truncated, done = map(table.flags, ("terminated", "truncated", "done"))
    has_flags = any(flags is not None for flags in (terminated, truncated, done))
    never = np.zeros(len(rewards), bool)
    truncated = never if truncated is None else truncated
    if terminated is None:
        terminated = never if done is None else done & ~truncated
    elif done is not None:
        truncated = truncated | (done & ~terminated)
    masks, point_mass, infos = (
        table.numbers("action_mask"),
        table.flags("point_mass"),
        InfoColumns(table, stated),
    )
    masks = None if masks is None else arrays.joined(_checked_masks(masks, source))
    if masks is not None and action_space is not None and "action" not in stated:
        raise InputError(
            f"{source}: the mask numbers actions that have names. List them in its order: "
            "`categories: {action: [...]}`."
        )
    spans, names, failures = episodes.episodes(
        table, terminated | truncated if has_flags else None, observations, following, actions, rewards
    )
    is_whole = ~(has_flags | spans.is_cut | spans.timed_out | spans.any(table.lacks_row))
    steps = {"actions": actions, "rewards": rewards, "action_logp": logp}
    steps |= {"action_masks": masks, "point_mass": point_mass}
    complete, unfinished = packed.episodes(
        packed.Source.of(
            spans, observations, following, steps, names, infos, is_chained=not names.are_logged
        ),
        terminated=terminated[spans.last_rows] | is_whole,
        truncated=truncated[spans.last_rows] | spans.timed_out,
        has_start=spans.has_start,
        kept=window.holds(spans) if window else None,
    )
    origin = Origin(
        format="table",
        bare_done=done is not None and not table.find("terminated") and not table.find("truncated"),
        final_observations=following is not None,
        observation_columns=_observation_columns(table),
        stated_categories=tuple(stated),
        normalize_actions=reading.normalize_actions,
        failures=(*failures, *conflicts),
        **whose,
    )
    return Dataset(
        complete,
        unfinished=unfinished,
        observation_space=observation_space,
        action_space=action_space,
        origin=origin,
    )


def _log_probabilities(table: Table, actions: Rows) -> tuple[Rows | None, tuple[Failure, ...]]:
    logp, conflicts = probabilities.log_probabilities(
        table.per_step("action_prob"), table.per_step("action_logp"), actions, table.place
    )
    return arrays.stored(logp), conflicts


def _checked_masks(masks: Rows, source: str) -> Iterator[Array]:
    for piece in arrays.pieces_of(masks):
        if piece.ndim != 2 or not np.isin(piece, (0, 1)).all():
            raise InputError(f"{source}: action_mask needs a 0 or 1 for each action, in each row.")
        yield piece.astype(bool)


def _observation_columns(table: Table) -> tuple[str, ...]:
    """A column of lists counts as one column for each of their entries."""
    names: list[str] = []
    for column in table.find("obs"):
        name, first = comparable(column.name), value_of(column[0])
        names += [f"{name}_{place}" for place in range(np.size(first))] if np.ndim(first) else [name]
    return () if len(names) > 1 and len(table.find("obs")) == 1 else tuple(names)
