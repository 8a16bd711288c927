"""The part of a dataset that one estimate uses, as flat arrays."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rleval.datasets.steps import Steps
from rleval.ope.logs.states import States
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array


@dataclass(frozen=True, eq=False)
class Log(Steps):
    """Steps, cut at the horizon. The episodes are in a random order.

    An episode has a state for each step and, if it could go on, one more after its last step.
    """

    goes_on: Array
    """By episode: whether it did not terminate."""
    states: States
    masks: Array | None
    """By state."""
    actions: Array
    rewards: Array
    logp: Array | None
    point_mass: Array | None
    horizon: int
    observation_space: Space | None
    action_space: Space
    has_last_states: bool = True
    """False where the state after an episode's last step was not logged, and repeats the one before."""

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def state_count(self) -> int:
        return self.steps + int(self.goes_on.sum())

    @cached_property
    def at(self) -> Array:
        """The state that each step was taken in. Unless the step terminated, it led to the state after."""
        return np.asarray(
            np.arange(self.steps) + (np.cumsum(self.goes_on) - self.goes_on)[self.episode], np.int32
        )

    @cached_property
    def terminates(self) -> Array:
        flags = np.zeros(self.steps, bool)
        flags[self.lasts] = ~self.goes_on
        return flags

    def following(self, steps: Array) -> Array:
        """The state after each step. For one that terminated, its own stands in."""
        return np.asarray(self.at[steps] + ~self.terminates[steps])

    @cached_property
    def has_next_state(self) -> Array:
        """By step. False if unlogged, and at the horizon, where a time limit may pass for termination."""
        shows = np.asarray(self.time != self.horizon - 1)
        shows[self.lasts] &= ~self.goes_on | self.has_last_states
        return shows

    def steps_of(self, episodes: range) -> Array:
        return np.arange(self.starts[episodes.start], self.lasts[episodes.stop - 1] + 1, dtype=np.int32)

    def by_state(self, of_steps: Array) -> Array:
        """A state after an episode's last step gets the value of that step."""
        return np.insert(of_steps, ends := self.lasts[self.goes_on] + 1, of_steps[ends - 1], axis=0)

    def returns(self, gamma: float) -> Array:
        return self.totals(self.discounted(self.rewards, gamma))

    def head(self, steps: int, least_episodes: int) -> "Log":
        """A random sample: the first episodes, up to about this many steps."""
        kept = max(least_episodes, int(np.searchsorted(self.starts, steps)))
        if kept >= self.episodes:
            return self
        end = self.starts[kept]
        return replace(
            self,
            lengths=self.lengths[:kept],
            goes_on=self.goes_on[:kept],
            actions=self.actions[:end],
            rewards=self.rewards[:end],
            logp=None if self.logp is None else self.logp[:end],
            point_mass=None if self.point_mass is None else self.point_mass[:end],
        )

    def in_chunks(self, rows: Array) -> Iterator[Array]:
        """Pieces of `rows` whose states, and what is computed from them, fit in memory."""
        size = int(np.clip(2**23 // self.states.row_bytes, 16, 4096))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    @cached_property
    def digest(self) -> bytes:
        """Identifies everything that a model of the log is fitted to."""
        facts = (self.horizon, self.has_last_states, self.observation_space, self.action_space)
        digest = hashlib.blake2b(repr(facts).encode())
        arrays = (
            self.lengths,
            self.goes_on,
            self.actions,
            self.rewards,
            self.masks,
            self.logp,
            self.point_mass,
        )
        for array in arrays:
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        for rows in self.in_chunks(np.arange(self.state_count, dtype=np.int32)):
            digest.update(trees.flatten(self.states[rows]).tobytes())
        return digest.digest()
