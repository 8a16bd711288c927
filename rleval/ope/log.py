"""The part of a dataset that one estimate uses, as flat arrays."""

import copy
from dataclasses import dataclass

import numpy as np

from rleval import notices, trees
from rleval.config.ope import Estimation
from rleval.datasets import Dataset, Episode
from rleval.datasets.amounts import amount_of, draw
from rleval.errors import InputError
from rleval.metrics.result import absent_key
from rleval.metrics.values import per_step
from rleval.trees import Array, Tree


@dataclass(frozen=True)
class Log:
    """Steps, one episode after another, cut at the horizon."""

    lengths: Array
    observations: Tree
    actions: Array
    rewards: Array
    logp: Array | None
    point_mass: Array | None
    masks: Array | None
    horizon: int
    sources: list[Episode]
    """The dataset's episodes that the steps come from."""
    doubts: list[str]
    """What makes this part of the data a poor basis for the value asked for."""


def select(dataset: Dataset, settings: Estimation, env_limit: int | None) -> Log:
    if env_limit and not settings.bandit:
        dataset = _with_timeouts_marked(dataset, env_limit)
    # As a bandit, a step of an unfinished episode is as good as any other.
    episodes = dataset.with_unfinished if settings.bandit else list(dataset)
    if not episodes:
        raise InputError(f"The dataset has no complete episode, only {dataset.fragments} unfinished ones.")
    doubts = list(dataset.origin.doubts)
    rows: Array | slice
    if settings.bandit:
        horizon, cut = 1, None
        rows = draw(np.ones(sum(map(len, episodes)), int), settings.duration, settings.unit, settings.seed)
        lengths = np.ones(len(rows), int)
    else:
        if dataset.fragment_doubt:
            doubts.append(dataset.fragment_doubt)
        cut = horizon = _horizon(dataset, settings.horizon, env_limit, doubts)
        amounts = [amount_of(episode, settings.unit) for episode in episodes]
        episodes = [episodes[at] for at in draw(amounts, settings.duration, settings.unit, settings.seed)]
        rows, lengths = slice(None), np.minimum([len(episode) for episode in episodes], horizon)

    def joined(parts: list[Tree]) -> Tree:
        if any(part is None for part in parts):
            return None
        pieces = [
            trees.take(part, slice(min(len(each), cut or len(each))))
            for part, each in zip(parts, episodes, strict=True)
        ]
        return trees.take(trees.concatenate(pieces), rows)

    obeys_masks = settings.env is None or settings.env.action_masks
    return Log(
        lengths=lengths,
        observations=joined([episode.observations for episode in episodes]),
        actions=joined([episode.actions for episode in episodes]),
        rewards=_summable(
            joined([per_step(episode, settings.of) for episode in episodes]), settings.of, dataset, doubts
        ),
        logp=joined([episode.action_logp for episode in episodes]),
        point_mass=joined([episode.point_mass for episode in episodes]),
        masks=joined(_masks(episodes, dataset.origin.behaviour is None)) if obeys_masks else None,
        horizon=horizon,
        sources=episodes,
        doubts=doubts,
    )


def _with_timeouts_marked(dataset: Dataset, limit: int) -> Dataset:
    """A fragment as long as the time limit is a whole episode whose log has no flag for truncation."""
    timed_out = [copy.copy(each) for each in dataset.unfinished if len(each) == limit]
    for each in timed_out:
        each.truncated = True
    shorter = [each for each in dataset.unfinished if len(each) != limit]
    return dataset.changed(episodes=[*dataset, *timed_out], unfinished=shorter)


def _masks(episodes: list[Episode], is_foreign: bool) -> list[Array | None]:
    """Where only some episodes have masks, the others allow everything."""
    observed = episodes[0].observations
    if (
        is_foreign
        and episodes[0].action_masks is None
        and isinstance(observed, dict)
        and "action_mask" in observed
    ):
        return [each.observations["action_mask"] != 0 for each in episodes]
    known = next((each.action_masks for each in episodes if each.action_masks is not None), None)
    if known is None:
        return [None]
    return [
        np.ones((len(each), *known.shape[1:]), bool) if each.action_masks is None else each.action_masks
        for each in episodes
    ]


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
    if log_limit and horizon > log_limit:
        doubts.append(f"The horizon, {horizon}, is past the log's limit of {log_limit} steps.")
    elif dataset.origin.behaviour is None and (
        early := sum(length < min(horizon, longest) for length in cut_at)
    ):
        doubts.append(
            f"{early} episodes were truncated before the horizon, so their later rewards are unknown."
        )
    return horizon


def _summable(values: Array, of: str, dataset: Dataset, doubts: list[str]) -> Array:
    """A step whose info lacks the key adds nothing, as in a metric's sum."""
    if np.isinf(values).any() or (of == "reward" and np.isnan(values).any()):
        raise InputError(f"The log's {of} holds NaN or infinity.")
    if of != "reward":
        if np.isnan(values).all() and (key := of.removeprefix("info.")) not in dataset.info_keys:
            raise InputError(f"of: {absent_key(key, dataset.info_keys)}")
        if not dataset.origin.final_infos:
            doubts.append("This log lacks the info of each episode's last step.")
    return np.nan_to_num(values)
