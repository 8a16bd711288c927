"""Checking the order of steps by the observations alone, where they change little from one step to the next.

A linear model predicts each observation from the last. A jump is a step at which it is far off in most of the
features that it otherwise predicts well. Where there are no such features, nothing can be told.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rleval.datasets.checks.sample import Sample, standardised
from rleval.datasets.failures import Failure
from rleval.spaces.trees import Array

_MIN_STEPS, _MAX_STEPS = 60, 3000
_JUMP = 8
"""Times the error that three steps in four stay under."""
_SMOOTH = 0.25
"""At most this error, as a share of the feature's spread."""
_MAX_ENVS = 64


class Continuity:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._before = np.flatnonzero(sample.time[1:] > 0)[:_MAX_STEPS]
        features = sample.features
        moves = (features[self._before] != features[self._before + 1]).sum(axis=0) > len(self._before) / 2
        head = features[:_MAX_STEPS]
        self._columns = [column for column in np.flatnonzero(moves) if len(np.unique(head[:, column])) > 30]
        self.can_tell = len(self._before) >= _MIN_STEPS and bool(self._columns)
        self._centre, self._spread = head[:, self._columns].mean(axis=0), head[:, self._columns].std(axis=0)

    def _position(self, features: Array) -> Array:
        return np.asarray((features[:, self._columns] - self._centre) / self._spread)

    @cached_property
    def _seen(self) -> Array:
        return self._position(self._sample.features)

    @cached_property
    def _acted(self) -> Array:
        return standardised(self._sample.actions[:, :8])

    def _inputs(self, rows: Array) -> Array:
        return np.column_stack([np.ones(len(rows)), self._seen[rows], self._acted[rows]])

    @cached_property
    def _model(self) -> tuple[Array, Array, Array]:
        """The weights, each feature's usual error, and the features that are predicted well."""
        inputs, outputs = self._inputs(self._before), self._seen[self._before + 1]
        weights, errors = np.zeros(0), outputs - self._seen[self._before]
        for share in (0.6, 0.75):  # Without the largest errors, which may be the very jumps.
            sizes = (errors**2) @ np.ones(errors.shape[1])
            kept = sizes <= np.quantile(sizes, share)
            weights = _regression(inputs[kept], outputs[kept])
            errors = outputs - inputs @ weights
        usual = np.quantile(np.abs(errors.T), 0.75, axis=1)
        return weights, usual + 0.002, usual < min(_SMOOTH, max(_SMOOTH / 3, 2 * usual.min()))

    @property
    def is_smooth(self) -> bool:
        return self.can_tell and bool(self._model[2].any())

    def jumps(self, rows: Array, following: Array) -> Array:
        """Whether the steps cannot have led to observations with these features."""
        weights, usual, smooth = self._model
        errors = np.abs(self._position(following) - self._inputs(rows) @ weights) / usual
        return np.asarray((errors[:, smooth] > _JUMP).sum(axis=1) >= (smooth.sum() + 1) // 2)

    @cached_property
    def inner_jumps(self) -> tuple[Array, Array]:
        """The steps that have another after them in their episode, and whether they jump."""
        return self._before, self.jumps(self._before, self._sample.features[self._before + 1])

    def failures(self) -> Iterator[Failure]:
        if not self.can_tell:
            return
        if (failure := interleaved(self._sample.features)) and not self.is_smooth:
            yield failure
        elif self._effect_comes_first():
            yield Failure(
                "time_runs_forward",
                "all",
                "Each change of the observation follows from the action of the row after it. Either "
                "the rows run from the newest to the oldest, or a row holds the observation from after its "
                "action.",
            )
        elif self.is_smooth and (limit := self._period()):
            yield Failure(
                "ends_match_flags",
                "episodes",
                f"Observations jump after every {limit} steps, as at a time limit, but no flag ends "
                "the episode there. Log it as `truncated`.",
            )

    def _effect_comes_first(self) -> bool:
        before = self._before[:1000]
        seen, following, later = self._inputs(before), self._seen[before + 1], self._acted[before + 1]
        plain = np.median(np.abs(following - seen @ _regression(seen, following)), axis=0)
        both = np.hstack([seen, later])
        told = np.median(np.abs(following - both @ _regression(both, following)), axis=0)
        if not ((told < 0.2 * plain) & (plain > 1e-3)).any():
            return False
        # A policy that reacts to the observation gives it away too.
        own = np.column_stack([np.ones(len(before)), following])
        return bool((later - own @ _regression(own, later)).var(axis=0).min() > 0.3)

    def _period(self) -> int | None:
        before, jumps = self.inner_jumps
        time = self._sample.time[before] + 1
        if jumps.sum() < 3:
            return None
        at = time[jumps]
        gaps = np.where(
            np.diff(before[jumps], prepend=-1) == np.diff(at, prepend=0), np.diff(at, prepend=0), at
        )
        if (limit := int(np.bincount(gaps).argmax())) < 3:
            return None
        due = time % limit == 0
        is_regular = jumps[due].sum() >= 4 and jumps[due].mean() > 0.7 and jumps[~due].mean() < 0.03
        is_unlikely = jumps[due].sum() * np.log(max(jumps[~due].mean(), 1 / len(jumps))) < -20
        return (
            limit
            if is_regular and is_unlikely and due.sum() > 1.5 * len(set(before[due] - time[due]))
            else None
        )


def interleaved(features: Array) -> Failure | None:
    """Flags cut the turns of several envs anywhere, so the rows are taken across the ends of episodes."""
    seen = features[:1000, [len(np.unique(column)) > 30 for column in features[:1000].T]]
    if len(seen) < 4 * _MIN_STEPS or not seen.size:
        return None
    seen = np.ascontiguousarray(standardised(seen))

    def distances(lag: int) -> Array:
        return np.asarray(np.median(np.abs(seen[lag:] - seen[:-lag]).T, axis=1))

    if (first := distances(1)).min() < 0.15:
        return None
    flat, width, lags = seen.ravel(), seen.shape[1], range(2, min(_MAX_ENVS, len(seen) // 20) + 1)
    envs = max(lags, key=lambda lag: flat[lag * width :] @ flat[: -lag * width] / (len(seen) - lag))
    near, further, furthest = (distances(envs * rounds) for rounds in (1, 2, 4))
    if not (follow := near < 0.4 * first).any() or ((near > 0.7 * first) & (furthest > 2 * near)).any():
        return None
    # A cycle, such as the hours of a day, would be no further away after several rounds than after one.
    if min((further / (near + 1e-9))[follow].mean(), (furthest / (further + 1e-9))[follow].mean()) < 1.3:
        return None
    return Failure(
        "rows_follow",
        "episodes",
        f"The rows do not follow each other: each observation is near that of {envs} rows before, "
        f"and not the last. If {envs} envs take turns in them, log `episode` or `next_obs`.",
    )


def depends_on_actions(features: Array, actions: Array) -> bool:
    """Whether a row's action explains most of what its observation leaves open of the next one's feature."""
    features, actions = features[:1000], actions[:1000, :8]
    varied = [len(np.unique(column)) > 30 for column in features.T]
    if len(features) < 2 * _MIN_STEPS or not any(varied):
        return False
    seen = standardised(features).astype(float)
    plain = np.column_stack([np.ones(len(seen)), seen])[:-1]
    both = np.hstack([plain, standardised(actions)[:-1]])

    def usual_error(inputs: Array, column: int) -> float:
        errors = np.abs(np.diff(seen[:, column]))
        for _ in range(3):  # Without the largest errors, which may be resets.
            kept = errors <= np.quantile(errors, 0.85)
            errors = np.abs(seen[1:, column] - inputs @ _regression(inputs[kept], seen[1:, column][kept]))
        return float(np.quantile(errors, 0.75))

    return any(
        usual_error(both, column) + 1e-4 < 0.25 * usual_error(plain, column)
        for column in np.flatnonzero(varied).tolist()
    )


def _regression(inputs: Array, outputs: Array) -> Array:
    gram = inputs.T @ inputs
    return np.asarray(np.linalg.solve(gram + 1e-8 * len(inputs) * np.eye(len(gram)), inputs.T @ outputs))
