"""Guessing next-observation columns, such as `next_state`. They show whether rows are in order."""

import re
from copy import copy

import numpy as np

from rleval.datasets.formats.table import categories
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.paging.arrays import Rows, pieces_of
from rleval.datasets.recoding import comparable
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.spaces import trees
from rleval.spaces.categorical import Columns
from rleval.spaces.trees import Array

_STEM = r"^(obs|observations?|states?)(?=$|_)"
_OTHER_STEMS = ("next_observation", "next_observations", "new_obs", "obs_next", "next_state", "next_states")
_MIN_SEEN, _ROWS_TRIED = 0.02, 500


def observations(table: Table, stated: categories.Stated) -> tuple[Rows | None, Rows | None, Columns | None]:
    """As `categories.observations`. A wrong guess of the next_obs columns gives a warning, not a refusal."""
    if table.find("next_obs") or not (names := _guessed(table)):
        return categories.observations(table, stated)
    is_single = isinstance(table.columns.get("obs"), str) or (
        "obs" not in table.columns and "obs" in table.names
    )
    renamed = copy(table)
    renamed.columns = {**table.columns, "next_obs": names[0] if is_single else names}
    try:
        seen, following, space = categories.observations(renamed, stated)
    except InputError as error:
        cause = str(error)
    else:
        assert seen is not None
        assert following is not None
        if seen.shape == following.shape and _recur(seen, following, _goes_on(table)):
            return seen, following, space
        cause = "Its values are not among the observations."
    found = categories.observations(table, stated)
    notices.warn(
        f"{table.source}: {names[0]!r} is not taken for the next observation, so it does not check the order "
        f"of the rows. {cause} Name it as next_obs in `columns`, or drop it."
    )
    return found


def _guessed(table: Table) -> list[str]:
    observed = [comparable(column.name) for column in table.find("obs")]
    free = set(table.names) - table.mapped - set(observed)
    guesses = [[form.format(name) for name in observed] for form in ("next_{}", "{}_next")]
    guesses += [[re.sub(_STEM, stem, name) for name in observed] for stem in _OTHER_STEMS]
    for names in guesses:
        # Beside a column `state` that is not the observation, `next_state` is not the next one.
        if free.issuperset(names) and not any(name.removeprefix("next_") in free - {name} for name in names):
            return names
    return []


def _goes_on(table: Table) -> Array:
    flags = [each for each in map(table.flags, ("terminated", "truncated", "done")) if each is not None]
    return np.flatnonzero(~np.any([np.zeros(len(table), bool), *flags], axis=0))


def _recur(seen: Rows, following: Rows, rows: Array) -> bool:
    """In whatever order the rows are, some next observations must be another row's observation."""

    def keys(values: Array) -> list[int]:
        return [hash(row.tobytes()) for row in trees.flatten(values).astype(np.float32)]

    if not len(rows):
        return True
    tried = keys(following[rows[:: len(rows) // _ROWS_TRIED + 1]])
    is_seen = np.zeros(len(tried), bool)
    for piece in pieces_of(seen):
        is_seen |= np.isin(tried, keys(piece))
        if is_seen.mean() > _MIN_SEEN:
            return True
    return False
