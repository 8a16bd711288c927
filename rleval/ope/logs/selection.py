"""Which episodes of a dataset an estimate uses, and up to which step."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from rleval.config.metrics import Measuring, MetricConfig
from rleval.config.ope import Estimation
from rleval.datasets import Dataset, Episode, runs
from rleval.datasets.amounts import draw
from rleval.datasets.episode import OPTIONAL_STEP_ARRAYS
from rleval.datasets.paging.packed import STEP_FIELDS, Block
from rleval.datasets.steps import Steps, ranges_of
from rleval.errors import InputError
from rleval.metrics.result import absent_key, measured
from rleval.metrics.values import per_step
from rleval.ope.logs.log import Log
from rleval.ope.logs.states import States
from rleval.runtime import notices
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree


@dataclass(frozen=True)
class Selection:
    log: Log
    dataset: Dataset
    episodes: Sequence[Episode]
    """Those that the log's steps come from, in the dataset's order, which is the quick one to read."""
    rows: Array
    """For each step of the log, its place among their steps."""
    cut: int | None
    """Their steps count up to this one. None for a bandit."""
    doubts: list[str]
    """What makes this part of the data a poor basis for any estimate."""
    ends_early: list[str]
    """Why episodes fall short of the horizon. A model can go on from there, and weights cannot."""
    drawn: Array | None = None
    """Their places among the dataset's complete episodes, unless they are all of them or for a bandit."""
    _read: dict[str, Array] = field(default_factory=dict, repr=False)
    """The quantity that was read last, which the parts of a selection share."""

    @property
    def owners(self) -> Array:
        """For each episode of the log, its place in `episodes` or, for a bandit, among their steps."""
        if not self.cut:
            return self.rows
        starts = Steps(np.minimum(runs.lengths(self.episodes), self.cut)).starts
        return np.searchsorted(starts, self.rows[self.log.starts])

    def part(self, is_kept: Array) -> "Selection":
        """Some episodes of the log, with the horizon of the whole."""
        log = self.log
        steps, states = is_kept[log.episode], np.repeat(is_kept, log.lengths + log.goes_on)
        names = ("actions", "rewards", "logp", "point_mass")
        kept = replace(
            log,
            lengths=log.lengths[is_kept],
            goes_on=log.goes_on[is_kept],
            states=replace(log.states, places=log.states.places[states]),
            masks=None if log.masks is None else log.masks[states],
            **{name: part[steps] for name in names if (part := getattr(log, name)) is not None},
        )
        return replace(self, log=kept, rows=self.rows[steps])

    def _once(self, name: str, read: Callable[[], Array]) -> Array:
        if name not in self._read:
            self._read.clear()
            self._read[name] = read()
        return self._read[name]

    def per_step(self, of: str) -> Array:
        """A step whose info lacks the key adds nothing, as in a metric's sum."""
        parts = (per_step(each, of)[: self.cut] for each in self.episodes)
        values = self._once(of, lambda: np.fromiter(chain.from_iterable(parts), float))
        if np.isinf(values).any():
            raise InputError(f"The log's {of} holds infinity.")
        if np.isnan(values).all() and (key := of.removeprefix("info.")) not in self.dataset.info_keys:
            raise InputError(f"of: {absent_key(key, self.dataset.info_keys)}")
        return np.asarray(np.nan_to_num(values[self.rows]))

    def per_episode(self, metric: MetricConfig) -> Array:
        """The metric of each episode as far as the horizon, or NaN."""
        if self.cut:
            parts = (part_of(each, 0, self.cut) for each in self.episodes)
        else:
            parts = (part_of(each, step, step + 1) for each in self.episodes for step in range(len(each)))

        def read() -> Array:
            result = measured(
                self.dataset.changed(episodes=parts, unfinished=()), Measuring(metrics=[metric])
            )
            return np.asarray(result.episodes[metric.name], float)

        return np.asarray(self._once(repr(metric), read)[self.owners])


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
    episodes = dataset.with_unfinished if settings.bandit else dataset.complete
    if not episodes:
        causes = "".join(f" {cause}" for cause in dataset.origin.affecting("episodes"))
        raise InputError(
            f"The dataset has no complete episode, only {dataset.fragments} unfinished ones.{causes}"
        )
    doubts = [dataset.fragment_doubt] if dataset.fragment_doubt and not settings.bandit else []
    ends_early: list[str] = []
    horizon = 1 if settings.bandit else _horizon(dataset, settings.horizon, env_limit, ends_early)
    cut, drawn = None if settings.bandit else horizon, None
    order: Array = np.arange(len(episodes), dtype=np.int32)
    if cut:
        lengths = runs.lengths(episodes)
        order = _shuffled(np.fromiter(_checksums(episodes), np.uint32), lengths, runs.terminated(episodes))
        if settings.duration is not None:
            amounts = lengths[order] if settings.unit == "timesteps" else np.ones(len(order), int)
            order = order[draw(amounts, settings.duration, settings.unit, settings.seed)]
            episodes, order = runs.take(episodes, drawn := np.sort(order)), np.argsort(np.argsort(order))
    log, rows = _flat(
        dataset, episodes, order, cut, obeys_masks=settings.env is None or settings.env.action_masks
    )
    if not np.isfinite(log.rewards).all():
        raise InputError("The log's reward holds NaN or infinity.")
    if settings.bandit:
        rows = _shuffled(np.fromiter(_step_checksums(log), np.uint32))
        rows = rows[draw(np.ones(len(rows), int), settings.duration, settings.unit, settings.seed)]
        log = _as_bandit(log, rows)
    return Selection(log, dataset, episodes, rows, cut, doubts, ends_early, drawn)


def _checksums(episodes: Sequence[Episode]) -> Iterator[int]:
    for block in runs.blocks(episodes):
        leaves, lengths = list(trees.leaves(block.observations)), block.lengths
        logged = [each for each in (block.actions, block.rewards, block.action_logp) if each is not None]
        starts = Steps(lengths).starts
        pieces = [
            _bytes_of(each, starts + np.arange(len(starts)), np.minimum(lengths + 1, 8)) for each in leaves
        ]
        pieces += [_bytes_of(each, starts, lengths) for each in logged]
        yield from map(zlib.crc32, map(b"".join, zip(*pieces, strict=True)))


def _bytes_of(rows: Array, starts: Array, sizes: Array) -> Iterator[bytes]:
    content, size = rows.tobytes(), rows[:1].nbytes
    ends = (size * each.astype(int) for each in (starts, starts + sizes))
    return map(content.__getitem__, map(slice, *(each.tolist() for each in ends)))


def _step_checksums(log: Log) -> Iterator[int]:
    logged = (log.actions, log.rewards, log.rewards if log.logp is None else log.logp)
    for rows in log.in_chunks(np.arange(log.steps, dtype=np.int32)):
        yield from map(
            zlib.crc32, np.ascontiguousarray(trees.flatten((log.states[rows], trees.take(logged, rows))))
        )


def _shuffled(*keys: Array) -> Array:
    """A random order that follows from the content, so that the order in the file never matters."""
    return np.random.default_rng(0).permutation(np.lexsort(keys[::-1]).astype(np.int32))


def _reordered(sizes: Array, order: Array) -> Array:
    """The row indices that put consecutive pieces of these sizes into this order."""
    return ranges_of(Steps(sizes).starts[order], sizes[order])


def _flat(
    dataset: Dataset, episodes: Sequence[Episode], order: Array, cut: int | None, *, obeys_masks: bool
) -> tuple[Log, Array]:
    full, has_ended = runs.lengths(episodes), runs.terminated(episodes)
    lengths = np.minimum(full, cut or full)
    if dataset.origin.behaviour:  # Where the env itself truncates, online evaluation stops too.
        has_ended |= full < (dataset.origin.max_episode_steps or runs.lengths(dataset.with_unfinished).max())
    goes_on = ((lengths < full) | ~has_ended) & ((cut or 1) > 1)
    rows, sizes = _reordered(lengths, order), lengths + goes_on
    pieces: dict[str, list[Array | None]] = {name: [] for name in STEP_FIELDS}

    def observed() -> Iterator[Tree]:
        """One pass over the episodes, in which their other fields go into `pieces`."""
        done = 0
        for block in runs.blocks(episodes):
            here, done = slice(done, done + len(block.lengths)), done + len(block.lengths)
            starts = Steps(block.lengths).starts
            steps = ranges_of(starts, lengths[here])
            found = {name: getattr(block, name) for name in STEP_FIELDS}
            found["action_masks"] = _masks(block, dataset.origin.behaviour is None) if obeys_masks else None
            for name, values in found.items():
                pieces[name].append(None if values is None else values[steps])
            yield trees.take(block.observations, ranges_of(starts + np.arange(len(starts)), sizes[here]))

    def joined(name: str) -> Any:
        known = [each for each in pieces[name] if each is not None]
        return np.concatenate(known)[rows] if len(known) == len(pieces.pop(name)) else None

    assert dataset.action_space is not None
    log = Log(
        lengths=lengths[order].astype(int),
        goes_on=goes_on[order],
        states=States.of(observed(), _reordered(sizes, order)),
        masks=None,
        actions=joined("actions"),
        rewards=joined("rewards"),
        logp=joined("action_logp"),
        point_mass=joined("point_mass"),
        horizon=cut or 1,
        observation_space=dataset.observation_space,
        action_space=dataset.action_space,
        has_last_states=dataset.origin.final_observations,
    )
    if (masks := joined("action_masks")) is not None:
        # None is logged after the last step, so there every action is allowed.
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
    complete, is_full = dataset.complete, runs.lengths(dataset.unfinished) == limit
    if dataset.origin.bare_done:
        complete = runs.timed_out(complete, runs.lengths(complete) == limit)
    full = runs.take(dataset.unfinished, is_full)
    complete = runs.joined(complete, runs.timed_out(full, np.ones(len(full), bool)))
    return dataset.changed(episodes=complete, unfinished=runs.take(dataset.unfinished, ~is_full))


def _masks(block: Block, is_foreign: bool) -> Array | None:
    """A row for each step."""
    observed = block.observations
    if is_foreign and block.action_masks is None and isinstance(observed, dict) and "action_mask" in observed:
        return np.delete(np.asarray(observed["action_mask"] != 0), np.cumsum(block.lengths + 1) - 1, axis=0)
    return block.action_masks


def _horizon(dataset: Dataset, asked: int | None, env_limit: int | None, doubts: list[str]) -> int:
    lengths = runs.lengths(dataset.complete)
    longest, cut_at = int(lengths.max()), lengths[~runs.terminated(dataset.complete)]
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
    is_like_a_limit = dataset.origin.bare_done and (lengths == longest).sum() > 1
    if is_like_a_limit and not env_limit and horizon > longest:
        doubts.append(
            f"The horizon, {horizon}, is past the log's longest episodes, which a limit may have ended."
        )
    elif log_limit and horizon > log_limit:
        doubts.append(f"The horizon, {horizon}, is past the log's limit of {log_limit} steps.")
    elif dataset.origin.behaviour is None and (early := (cut_at < min(horizon, longest)).sum()):
        doubts.append(
            f"{early} episodes were truncated before the horizon, so their later rewards are unknown."
        )
    return horizon
