"""Which episodes of a dataset an estimate uses, and up to which step."""

import copy
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from rleval.config.metrics import Measuring, MetricConfig
from rleval.config.ope import Estimation
from rleval.datasets import Dataset, Episode
from rleval.datasets.amounts import amount_of, draw
from rleval.datasets.episode import OPTIONAL_STEP_ARRAYS, mask_filler
from rleval.errors import InputError
from rleval.metrics.result import absent_key, measured
from rleval.metrics.values import per_step
from rleval.ope.logs.log import Log
from rleval.ope.logs.states import States
from rleval.runtime import notices
from rleval.spaces import trees
from rleval.spaces.trees import Array

_EPISODES_AT_ONCE = 2000


@dataclass(frozen=True)
class Selection:
    log: Log
    dataset: Dataset
    episodes: list[Episode]
    """Those that the log's steps come from, in the dataset's order, which is the quick one to read."""
    rows: Array
    """For each step of the log, its place among their steps."""
    cut: int | None
    """Their steps count up to this one. None for a bandit."""
    doubts: list[str]
    """What makes this part of the data a poor basis for any estimate."""
    ends_early: list[str]
    """Why episodes fall short of the horizon. A model can go on from there, and weights cannot."""

    def per_step(self, of: str) -> Array:
        """A step whose info lacks the key adds nothing, as in a metric's sum."""
        values = np.concatenate([per_step(each, of)[: self.cut] for each in self.episodes])
        if np.isinf(values).any():
            raise InputError(f"The log's {of} holds infinity.")
        if np.isnan(values).all() and (key := of.removeprefix("info.")) not in self.dataset.info_keys:
            raise InputError(f"of: {absent_key(key, self.dataset.info_keys)}")
        return np.asarray(np.nan_to_num(values[self.rows]))

    def per_episode(self, metric: MetricConfig) -> Array:
        """The metric of each episode as far as the horizon, or NaN."""
        if self.cut:
            parts = (part_of(each, 0, self.cut) for each in self.episodes)
            places = np.argsort(np.argsort(self.rows[self.log.starts]))
        else:
            parts = (part_of(each, step, step + 1) for each in self.episodes for step in range(len(each)))
            places = self.rows
        result = measured(self.dataset.changed(episodes=parts, unfinished=()), Measuring(metrics=[metric]))
        return np.asarray(result.episodes[metric.name], float)[places]


def part_of(episode: Episode, start: int, stop: int) -> Episode:
    if start == 0 and stop >= len(episode) and episode.ended:
        return episode
    names = ("actions", "rewards", "infos", *OPTIONAL_STEP_ARRAYS)
    steps = {name: part[start:stop] for name in names if (part := getattr(episode, name)) is not None}
    terminated = episode.terminated and stop >= len(episode)
    observations = trees.take(episode.observations, slice(start, stop + 1))
    return replace(
        episode, observations=observations, terminated=terminated, truncated=not terminated, **steps
    )


def select(dataset: Dataset, settings: Estimation, env_limit: int | None) -> Selection:
    if env_limit and not settings.bandit:
        dataset = _with_timeouts_marked(dataset, env_limit)
    # As a bandit, a step of an unfinished episode is as good as any other.
    episodes = dataset.with_unfinished if settings.bandit else list(dataset)
    if not episodes:
        causes = "".join(f" {cause}" for cause in dataset.origin.affecting("episodes"))
        raise InputError(
            f"The dataset has no complete episode, only {dataset.fragments} unfinished ones.{causes}"
        )
    doubts = [dataset.fragment_doubt] if dataset.fragment_doubt and not settings.bandit else []
    ends_early: list[str] = []
    horizon = 1 if settings.bandit else _horizon(dataset, settings.horizon, env_limit, ends_early)
    cut, order = None if settings.bandit else horizon, np.arange(len(episodes))
    if cut:
        order = _shuffled(list(map(_key, episodes)))
        amounts = [amount_of(episodes[at], settings.unit) for at in order]
        order = order[draw(amounts, settings.duration, settings.unit, settings.seed)]
        episodes, order = [episodes[at] for at in np.sort(order)], np.argsort(np.argsort(order))
    log, rows = _flat(
        dataset, episodes, order, cut, obeys_masks=settings.env is None or settings.env.action_masks
    )
    if not np.isfinite(log.rewards).all():
        raise InputError("The log's reward holds NaN or infinity.")
    if settings.bandit:
        rows = _shuffled(_step_keys(log))
        rows = rows[draw(np.ones(len(rows), int), settings.duration, settings.unit, settings.seed)]
        log = _as_bandit(log, rows)
    return Selection(log, dataset, episodes, rows, cut, doubts, ends_early)


def _key(episode: Episode) -> tuple[int, int, bool]:
    checksum = 0
    for leaf in trees.leaves(episode.observations):
        checksum = zlib.crc32(leaf[:8].tobytes(), checksum)
    for part in (episode.actions, episode.rewards, episode.action_logp):
        checksum = checksum if part is None else zlib.crc32(part.tobytes(), checksum)
    return checksum, len(episode), episode.terminated


def _step_keys(log: Log) -> list[int]:
    logged = (log.actions, log.rewards, log.rewards if log.logp is None else log.logp)
    return [
        zlib.crc32(row.tobytes())
        for rows in log.in_chunks(np.arange(log.steps))
        for row in trees.flatten((log.states[rows], trees.take(logged, rows)))
    ]


def _shuffled(keys: list[int] | list[tuple[int, int, bool]]) -> Array:
    """A random order that follows from the content, so that the order in the file never matters."""
    return np.random.default_rng(0).permutation(sorted(range(len(keys)), key=keys.__getitem__))


def _reordered(sizes: Array, order: Array) -> Array:
    """The row indices that put consecutive pieces of these sizes into this order."""
    shifts = (np.cumsum(sizes) - sizes)[order] - (np.cumsum(sizes[order]) - sizes[order])
    return np.asarray(
        np.arange(sizes.sum(), dtype=np.int32) + np.repeat(shifts.astype(np.int32), sizes[order])
    )


def _flat(
    dataset: Dataset, episodes: list[Episode], order: Array, cut: int | None, *, obeys_masks: bool
) -> tuple[Log, Array]:
    full = np.array([len(each) for each in episodes])
    lengths = np.minimum(full, cut or full)
    has_ended = np.array([each.terminated for each in episodes])
    if dataset.origin.behaviour:  # Where the env itself truncates, online evaluation stops too.
        has_ended |= full < (dataset.origin.max_episode_steps or max(map(len, dataset.with_unfinished)))
    goes_on = ((lengths < full) | ~has_ended) & ((cut or 1) > 1)
    rows, sizes, is_cut = _reordered(lengths, order), lengths + goes_on, (lengths < full).any()

    def joined(part_in: Callable[[Episode], Array | None]) -> Any:
        """A few episodes at a time, so that the pages that they lie on can be closed."""
        pieces = []
        for first in range(0, len(episodes), _EPISODES_AT_ONCE):
            parts = list(map(part_in, episodes[first : first + _EPISODES_AT_ONCE]))
            known = [part[:cut] if is_cut else part for part in parts if part is not None]
            if len(known) < len(parts):
                return None
            pieces.append(np.concatenate(known))
        return np.concatenate(pieces)[rows]

    assert dataset.action_space is not None
    observed = (
        trees.take(each.observations, slice(size))
        for each, size in zip(episodes, sizes.tolist(), strict=True)
    )
    log = Log(
        lengths=lengths[order],
        goes_on=goes_on[order],
        states=States.of(observed, _reordered(sizes, order)),
        masks=None,
        actions=joined(attrgetter("actions")),
        rewards=joined(attrgetter("rewards")),
        logp=joined(attrgetter("action_logp")),
        point_mass=joined(attrgetter("point_mass")),
        horizon=cut or 1,
        observation_space=dataset.observation_space,
        action_space=dataset.action_space,
        has_last_states=dataset.origin.final_observations,
    )
    masks = joined(_mask_reader(episodes, dataset.origin.behaviour is None)) if obeys_masks else None
    if masks is not None:  # None is logged after the last step, so there every action is allowed.
        log = replace(log, masks=np.insert(masks, log.lasts[log.goes_on] + 1, True, axis=0))
    return log, rows


def _as_bandit(log: Log, rows: Array) -> Log:
    names = ("masks", "actions", "rewards", "logp", "point_mass")
    return replace(
        log,
        lengths=np.ones(len(rows), int),
        goes_on=np.zeros(len(rows), bool),
        states=replace(log.states, places=log.states.places[rows]),
        **{name: part[rows] for name in names if (part := getattr(log, name)) is not None},
    )


def _with_timeouts_marked(dataset: Dataset, limit: int) -> Dataset:
    """An episode as long as the time limit was truncated, if its log has no flag for that."""

    def timed_out(episode: Episode) -> Episode:
        marked = copy.copy(episode)
        marked.terminated, marked.truncated = False, True
        return marked

    complete = [
        timed_out(each) if dataset.origin.bare_done and len(each) == limit else each for each in dataset
    ]
    complete += [timed_out(each) for each in dataset.unfinished if len(each) == limit]
    shorter = [each for each in dataset.unfinished if len(each) != limit]
    return dataset.changed(episodes=complete, unfinished=shorter)


def _mask_reader(episodes: list[Episode], is_foreign: bool) -> Callable[[Episode], Array | None]:
    """Gives a row for each step."""
    observed = episodes[0].observations
    if (
        is_foreign
        and episodes[0].action_masks is None
        and isinstance(observed, dict)
        and "action_mask" in observed
    ):
        return lambda each: each.observations["action_mask"][:-1] != 0
    return mask_filler(episodes)


def _horizon(dataset: Dataset, asked: int | None, env_limit: int | None, doubts: list[str]) -> int:
    longest = max(map(len, dataset))
    cut_at = [len(episode) for episode in dataset if not episode.terminated]
    # A foreign log names no limit, but one shows where its longest episode was truncated.
    log_limit = dataset.origin.max_episode_steps or (longest if longest in cut_at else None)
    if asked is not None:
        horizon = asked
    elif env_limit and log_limit and log_limit < env_limit:
        horizon = log_limit
        notices.warn(
            f"The log's episodes were cut at {log_limit} steps, but the env's limit is {env_limit}. The "
            f"estimates count only the first {log_limit} steps, and not what a longer episode earns."
        )
    else:
        horizon = env_limit or log_limit or longest
    is_like_a_limit = dataset.origin.bare_done and sum(len(each) == longest for each in dataset) > 1
    if is_like_a_limit and not env_limit and horizon > longest:
        doubts.append(
            f"The horizon, {horizon}, is past the log's longest episodes, which a limit may have ended."
        )
    elif log_limit and horizon > log_limit:
        doubts.append(f"The horizon, {horizon}, is past the log's limit of {log_limit} steps.")
    elif dataset.origin.behaviour is None and (
        early := sum(length < min(horizon, longest) for length in cut_at)
    ):
        doubts.append(
            f"{early} episodes were truncated before the horizon, so their later rewards are unknown."
        )
    return horizon
