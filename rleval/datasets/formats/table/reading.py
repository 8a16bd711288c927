"""A log as a table, with a row per step."""

import hashlib

import numpy as np

from rleval.config.dataset import Reading
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.formats import probabilities
from rleval.datasets.formats.table import categories, episodes, next_observations
from rleval.datasets.formats.table.columns import Table, value_of
from rleval.datasets.origin import Origin
from rleval.datasets.recoding import comparable
from rleval.errors import InputError


def read(table: Table, reading: Reading) -> Dataset:
    source = table.source
    rewards = table.per_step("reward", required=True)
    assert rewards is not None
    stated = categories.stated(table, reading.categories or {})
    actions, action_space = categories.actions(table, stated)
    logp, conflicts = probabilities.log_probabilities(
        table.per_step("action_prob"), table.per_step("action_logp"), actions, table.place
    )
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
    masks, point_mass, infos = table.numbers("action_mask"), table.flags("point_mass"), table.infos()
    if masks is not None and (masks.ndim != 2 or not np.isin(masks, (0, 1)).all()):
        raise InputError(f"{source}: action_mask needs a 0 or 1 for each action, in each row.")
    if masks is not None and action_space is not None and "action" not in stated:
        raise InputError(
            f"{source}: the mask numbers actions that have names. List them in its order: "
            "`categories: {action: [...]}`."
        )
    complete: list[Episode] = []
    unfinished: list[Episode] = []
    has_ids, so_far = bool(table.find("episode")), hashlib.blake2b(digest_size=8)
    spans, failures = episodes.episodes(
        table, terminated | truncated if has_flags else None, observations, following, actions, rewards
    )
    for span in spans:
        rows = span.rows
        is_whole = not (has_flags or span.is_cut or span.timed_out or table.lacks_row[rows].any())
        episode = Episode(
            observations=np.concatenate(
                [observations[rows], (observations if following is None else following)[rows[-1:]]]
            ),
            actions=actions[rows],
            rewards=rewards[rows],
            terminated=terminated[rows[-1]] or is_whole,
            truncated=truncated[rows[-1]] or span.timed_out,
            action_logp=None if logp is None else logp[rows],
            action_masks=None if masks is None else masks[rows],
            point_mass=None if point_mass is None else point_mass[rows],
            infos=[infos[row] for row in rows],
            id=span.name,
        )
        if not has_ids:  # A row's number and a few categories would be the same in many an unrelated log.
            so_far.update(episode.fingerprint.encode())
            episode.fingerprint = so_far.hexdigest()
        (complete if span.has_start and episode.ended else unfinished).append(episode)
    origin = Origin(
        format="table",
        bare_done=done is not None and not table.find("terminated") and not table.find("truncated"),
        final_observations=following is not None,
        observation_columns=_observation_columns(table),
        stated_categories=tuple(stated),
        normalize_actions=reading.normalize_actions,
        failures=(*failures, *conflicts),
    )
    return Dataset(
        complete,
        unfinished=unfinished,
        observation_space=observation_space,
        action_space=action_space,
        origin=origin,
    )


def _observation_columns(table: Table) -> tuple[str, ...]:
    """A column of lists counts as one column for each of their entries."""
    names: list[str] = []
    for column in table.find("obs"):
        name, first = comparable(column.name), value_of(column.iloc[0])
        names += [f"{name}_{place}" for place in range(np.size(first))] if np.ndim(first) else [name]
    return () if len(names) > 1 and len(table.find("obs")) == 1 else tuple(names)
