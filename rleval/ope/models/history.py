"""The earlier steps of an episode, as a few numbers or as a part of a table's state."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import signal

from rleval.ope.action_encoding import ActionEncoding
from rleval.ope.logs.log import Log
from rleval.ope.logs.states import States
from rleval.ope.models.features import Standardizer, numbers, subsample
from rleval.spaces.trees import Array

RATES = (0.0, 0.7, 0.93)
"""How much of a fading mean is left after a step. The first gives the previous step itself."""
_SAMPLE = 2000
_OF_ACTIONS, _OF_OBSERVATIONS = 8, 16
_CROSSED = 4
_STATES_AT_ONCE = 50_000


class Window(NamedTuple):
    """How many of the latest actions and states a table remembers."""

    actions: int
    states: int

    def on(self, log: Log, states: Array, actions: Array) -> Log:
        """Each state becomes a number, the same where the windows are equal. `actions` are by step."""
        time, found = state_times(log), states.astype(int)
        for values, depth in ((log.by_state(actions), self.actions), (states, self.states)):
            for lag in range(1, depth + 1):
                earlier = np.where(time >= lag, np.roll(values, lag) + 1, 0)
                found = np.unique(found * (earlier.max() + 1) + earlier, return_inverse=True)[1]
        numbered = States.of(iter([found]), np.arange(len(found)))
        return replace(log, states=numbered, masks=None, observation_space=None)


class _Narrowing:
    """The columns that vary, on one scale, or their principal components if they are too many."""

    def __init__(self, sample: Array, most: int) -> None:
        self._standard, self._varies = Standardizer(sample), np.ptp(sample, axis=0) > 0
        self._axes = None
        if self._varies.sum() > most:
            _, sizes, axes = np.linalg.svd(self._standard(sample)[:, self._varies], full_matrices=False)
            self._axes = axes[:most].T * (len(sample) ** 0.5 / sizes[0])

    def __call__(self, rows: Array) -> Array:
        found = self._standard(rows)[:, self._varies]
        return np.asarray(found if self._axes is None else found @ self._axes)


class Summary:
    """Observations and actions as a few centred columns."""

    def __init__(self, log: Log, encoding: ActionEncoding) -> None:
        self._log, self._encoding = log, encoding
        self._steps = subsample(np.arange(log.steps), min(_SAMPLE, 2**23 // log.states.row_bytes + 16))
        self._of_actions = _Narrowing(encoding.position(log.actions[self._steps]), _OF_ACTIONS)

    @cached_property
    def _of_observations(self) -> _Narrowing:
        return _Narrowing(self.whole(self._log.at[self._steps]), _OF_OBSERVATIONS)

    def whole(self, states: Array) -> Array:
        return numbers(self._log.observation_space, self._log.states[states])

    def observations(self, states: Array) -> Array:
        return np.concatenate(
            [self._of_observations(self.whole(rows)) for rows in self._log.in_chunks(states)]
        )

    def actions(self, actions: Array) -> Array:
        return self._of_actions(self._encoding.position(actions))


def state_times(log: Log) -> Array:
    time = log.by_state(log.time)
    time[log.at[log.lasts[log.goes_on]] + 1] += 1
    return time


def fading(values: Array, time: Array, rates: tuple[float, ...] = RATES) -> Array:
    """For each rate: sum_k (1 - rate) rate^(k - 1) x_(t - k), over the earlier rows of the same episode."""
    if not values.size:
        return np.zeros((len(time), 0), np.float32)
    found, firsts = [], np.arange(len(time)) - time
    for rate in rates:
        sums = signal.lfilter([0, 1 - rate], [1, -rate], values, axis=0)
        found.append(sums - (rate ** np.arange(time.max() + 1))[time, None] * sums[firsts])
    return np.hstack(found, dtype=np.float32)


def products(left: Array, right: Array) -> Array:
    """Each column of one times each of the other."""
    return np.asarray(
        (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])
    )


def with_fading_means(log: Log, encoding: ActionEncoding) -> Log:
    """Each state gains the time, and fading means of the actions, the observations and their products."""
    summary, time, logged = Summary(log, encoding), state_times(log), log.by_state(log.actions)
    firsts = log.at[log.starts]
    edges = np.unique(
        firsts[np.searchsorted(firsts, range(0, log.state_count, _STATES_AT_ONCE), "right") - 1]
    )

    def pieces() -> Iterator[Array]:
        for start, stop in pairwise([*edges, log.state_count]):
            rows = np.arange(start, stop)
            seen, taken, now = summary.observations(rows), summary.actions(logged[rows]), time[rows]
            led_to = products(taken[:, :_CROSSED], np.roll(seen[:, :_CROSSED], -1, axis=0))
            parts = [
                summary.whole(rows),
                fading(np.c_[np.ones(len(rows)), taken], now),
                fading(seen, now, RATES[:2]),
                fading(led_to, now, RATES[2:]),
            ]
            yield np.hstack(parts)

    return replace(log, states=States.of(pieces(), np.arange(log.state_count)), observation_space=None)
