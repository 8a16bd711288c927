"""A log as a table, with a row per step."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rleval.config.dataset import Reading
from rleval.datasets import probabilities, table_categories
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.origin import Origin
from rleval.datasets.table_columns import Table, comparable
from rleval.errors import InputError
from rleval.trees import Array


def read(frame: pd.DataFrame, reading: Reading, source: str = "The table") -> Dataset:
    table = Table(frame, reading.columns, source)
    rewards = table.per_step("reward", required=True)
    assert rewards is not None
    stated = table_categories.stated(table, reading.categories or {})
    actions, action_space = table_categories.actions(table, stated)
    logp, doubts = probabilities.log_probabilities(
        table.per_step("action_prob"), table.per_step("action_logp"), actions, table.place
    )
    observations, following, observation_space = table_categories.observations(table, stated)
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
    masks, point_mass, infos = table.numbers("action_mask"), table.flags("point_mass"), table.infos()
    if masks is not None and action_space is not None and "action" not in stated:
        raise InputError(
            f"{source}: the mask numbers actions that have names. List them in its order: "
            "`categories: {action: [...]}`."
        )
    complete: list[Episode] = []
    unfinished: list[Episode] = []
    for name, rows, has_start in _episodes(table, terminated | truncated if has_flags else None):
        episode = Episode(
            observations=np.concatenate(
                [observations[rows], (observations if following is None else following)[rows[-1:]]]
            ),
            actions=actions[rows],
            rewards=rewards[rows],
            terminated=terminated[rows[-1]] or not has_flags,
            truncated=truncated[rows[-1]],
            action_logp=None if logp is None else logp[rows],
            action_masks=None if masks is None else masks[rows],
            point_mass=None if point_mass is None else point_mass[rows],
            infos=[infos[row] for row in rows],
            id=name,
        )
        (complete if has_start and episode.ended else unfinished).append(episode)
    origin = Origin(
        format="table",
        bare_done=done is not None and not table.find("terminated") and not table.find("truncated"),
        final_observations=following is not None,
        observation_columns=tuple(comparable(column.name) for column in table.find("obs")),
        stated_categories=tuple(stated),
        doubts=doubts,
    )
    return Dataset(
        complete,
        unfinished=unfinished,
        observation_space=observation_space,
        action_space=action_space,
        origin=origin,
    )


def _episodes(table: Table, ended: Array | None) -> Iterator[tuple[str, Array, bool]]:
    """Each episode's name, its rows in order, and whether its first step is among them."""
    ids = table.find("episode")
    steps = table.per_step("step") if ids or "step" in table.names or "step" in table.columns else None
    if not ids and ended is None and steps is not None and 1 < len(np.unique(steps)) < len(steps):
        raise InputError(
            f"{table.source}: `step` starts again, but no column names the episode. Name it in `columns`."
        )
    every_row = np.arange(len(table.frame))
    if ids:
        for column in ids:
            if column.hasnans:
                raise InputError(f"{table.place(int(np.argmax(column.isna())))}: {column.name} is empty.")
        by_name: dict[str, list[int]] = {}
        for row, parts in enumerate(zip(*ids, strict=True)):
            by_name.setdefault("/".join(map(str, parts)), []).append(row)
        groups = {name: np.array(rows) for name, rows in by_name.items()}
    else:
        pieces = np.split(every_row, every_row[1:] if ended is None else np.flatnonzero(ended[:-1]) + 1)
        groups = {str(number): rows for number, rows in enumerate(pieces)}
    if steps is None or (not ids and ended is None):
        steps = None
    else:
        groups = {name: rows[np.argsort(steps[rows], kind="stable")] for name, rows in groups.items()}
    # Steps count from 0 or 1 in each episode, or else run on through the table and say nothing of a start.
    restarts = steps is not None and (len(groups) == 1 or len(np.unique(steps)) < len(steps))
    first = steps.min() if steps is not None and restarts else None
    for name, rows in groups.items():
        if steps is not None:
            gaps = np.diff(steps[rows])
            if (wrong := np.flatnonzero(gaps != 1 if restarts else gaps == 0)).size:
                before, row = rows[wrong[0]], rows[wrong[0] + 1]
                raise InputError(
                    f"{table.place(row)}: in episode {name}, step {steps[row]} follows {steps[before]}."
                )
        if ended is not None and (early := np.flatnonzero(ended[rows[:-1]])).size:
            raise InputError(f"{table.place(rows[early[0]])}: episode {name} ends here, but has later steps.")
        yield name, rows, steps is None or first is None or steps[rows[0]] == first
