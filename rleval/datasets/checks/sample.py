"""A random part of a log as flat arrays, so that the checks take little time and memory at any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rleval.datasets import runs
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.steps import Steps
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

MAX_STEPS, MAX_EPISODES = 10_000, 4000
_MAX_BYTES = 2**25
_MAX_FEATURES, _WIDEST = 24, 512
_WAVES = 16


@dataclass(frozen=True, eq=False)
class Sample(Steps):
    """Arrays have a row per step. The last episode drawn may be cut short."""

    places: Array
    """Of the episodes in `with_unfinished`, rising. The first is always among them."""
    episodes: list[Episode]
    actions: Array
    """A matrix."""
    rewards: Array
    logp: Array | None
    point_mass: Array | None
    masks: Array | None
    features: Array
    """Some of the observation's numbers."""
    states: Array
    """Equal for equal observations."""

    @classmethod
    def of(cls, dataset: Dataset) -> "Sample":
        everything = dataset.with_unfinished
        has_observations = all(each.has("observations") for each in everything[:: len(everything) // 64 + 1])
        row_bytes = (
            sum(leaf[0].nbytes for leaf in trees.leaves(everything[0].observations))
            if has_observations
            else 0
        )
        places, lengths = _drawn(everything, min(MAX_STEPS, _MAX_BYTES // max(row_bytes, 1) + 1))
        episodes = list(runs.take(everything, places))
        counts = lengths.tolist()
        is_cut = sum(map(len, episodes)) > sum(counts)

        def joined(name: str) -> Array | None:
            parts = [getattr(each, name) for each in episodes]
            if any(part is None for part in parts):
                return None
            return np.concatenate(
                [part[:count] for part, count in zip(parts, counts, strict=True)] if is_cut else parts
            )

        actions, rewards, masks = joined("actions"), joined("rewards"), joined("action_masks")
        assert actions is not None
        assert rewards is not None
        seen: Tree = np.zeros((len(rewards), 0))
        if has_observations and all(each.has("observations") for each in episodes):
            seen = stacked(
                [
                    trees.take(each.observations, slice(count))
                    for each, count in zip(episodes, counts, strict=True)
                ]
            )
        return cls(
            lengths,
            places,
            episodes,
            trees.flatten(actions).astype(float),
            rewards,
            joined("action_logp"),
            joined("point_mass"),
            None if masks is None else trees.flatten(masks),
            *features_and_hashes(seen),
        )

    def __len__(self) -> int:
        return len(self.rewards)

    @cached_property
    def state_numbers(self) -> Array:
        """From 0. A mask is part of the state."""
        return numbered(self.states if self.masks is None else self.states + row_hashes(self.masks) * 3)

    @property
    def states_recur(self) -> bool:
        return bool(self.state_numbers.max() < len(self) / 4)

    @cached_property
    def is_second_half(self) -> Array:
        """Whole episodes at random, or if those are few, every other run of steps."""
        if len(self.lengths) < 8:
            return np.asarray(np.arange(len(self)) // 8 % 2 == 1)
        return np.repeat(np.random.default_rng(0).permutation(len(self.lengths)) % 2 == 1, self.lengths)

    @property
    def shows_all(self) -> bool:
        """Whether a fit sees the whole of each observation."""
        return self.states_recur or 0 < self.features.shape[1] < _MAX_FEATURES


class Predictor:
    """Predicts values at each step from what was known before its action, by a fit to the other half."""

    def __init__(self, sample: Sample, *, with_last_action: bool) -> None:
        known = [np.zeros((len(sample), 1)), sample.features]
        if with_last_action:
            known[0] = np.roll(sample.actions[:, :8], 1, axis=0) * (sample.time > 0)[:, None]
        inputs, generator = standardised(np.hstack(known)).clip(-5, 5), np.random.default_rng(0)
        width, count = inputs.shape[1], _WAVES if len(sample) > 1000 else 0
        directions = generator.normal(0, 1.5 / np.sqrt(width), (width, count)).astype(np.float32)
        waves = np.cos(inputs @ directions + 6 * generator.random(count, np.float32))
        design = np.hstack([np.ones((len(sample), 1), np.float32), inputs, waves])
        ridge = np.diag(np.r_[1e-3, np.full(width, 5e-5 * len(sample) + 0.1), np.full(count, 3)])
        self._rows = [np.flatnonzero(sample.is_second_half == half) for half in (False, True)]
        self._designs = [design[rows] for rows in self._rows]
        self._inverses = [np.linalg.inv(each.T @ each + ridge) for each in self._designs]

    def __call__(self, values: Array) -> Array:
        found = np.empty(values.shape)
        for own, other in ((0, 1), (1, 0)):
            sums = self._designs[other].T @ values[self._rows[other]].astype(np.float32)
            found[self._rows[own]] = self._designs[own] @ (self._inverses[other] @ sums).astype(np.float32)
        return found


def _drawn(episodes: Sequence[Episode], most_steps: int) -> tuple[Array, Array]:
    count = len(episodes)
    others = 1 + np.random.default_rng(0).choice(count - 1, min(count, MAX_EPISODES) - 1, replace=False)
    places = np.append(0, others).astype(int)
    reached = np.cumsum(runs.lengths(runs.take(episodes, places)))
    reached = np.minimum(reached[: np.searchsorted(reached, most_steps) + 1], most_steps)
    order = np.argsort(places[: len(reached)])
    return places[order], np.diff(reached, prepend=0)[order]


def stacked(batches: list[Tree]) -> Tree:
    return np.concatenate(batches) if type(batches[0]) is np.ndarray else trees.concatenate(batches)


def features_and_hashes(observations: Tree) -> tuple[Array, Array]:
    """The `features` and the `states` of a batch. Images and text have no features."""
    flat = trees.flatten(observations)
    if flat.shape[1] > _WIDEST or flat.dtype.kind not in "biuf":
        content = (row.tobytes() if flat.dtype != object else repr(row) for row in flat)
        return np.zeros((len(flat), 0)), np.fromiter(map(hash, content), np.int64).view(np.uint64)
    columns = np.unique(
        np.linspace(0, flat.shape[1] - 1, min(flat.shape[1], _MAX_FEATURES)).round().astype(int)
    )
    features = flat[:, columns].astype(float)
    return np.where(np.abs(features) < 1e30, features, 0.0), row_hashes(flat)


def row_hashes(matrix: Array) -> Array:
    """A hash of each row."""
    keys = np.zeros(len(matrix), np.uint64)
    for column in matrix.T:
        keys += (column.astype(float) + 0.0).view(np.uint64)
        keys ^= keys >> np.uint64(31)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    return keys


def numbered(keys: Array) -> Array:
    """Replace each distinct key by a number from 0."""
    return np.unique(keys, return_inverse=True)[1]


def standardised(matrix: Array) -> Array:
    columns = np.ascontiguousarray(matrix.T)  # numpy is slow along a short last axis.
    columns = columns - columns.mean(axis=1, keepdims=True)
    spread = np.sqrt((columns**2).mean(axis=1, keepdims=True))
    return np.asarray((columns / np.maximum(spread, 1e-12)).T, np.float32)
