"""Keeping what happens in an env as it happens, and showing it to the user's hooks."""

import copy
from collections.abc import Mapping
from math import inf, isfinite, isnan
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from rleval import spaces
from rleval.datasets import infos
from rleval.datasets.episode import Episode, Info, LeftOut
from rleval.datasets.paging.spool import Spooled
from rleval.envs import interface
from rleval.envs.interface import FLAGS
from rleval.envs.layers import Env
from rleval.envs.making import RewardTap, as_reward, beneath_bookkeeping
from rleval.errors import RlevalError, brief
from rleval.rollout.hooks import Hooks, RunningEpisode
from rleval.spaces import trees
from rleval.spaces.trees import Tree

PIECE_BYTES = 2**20
"""A running episode's observations go to disk in pieces of this size."""
_NOT_RETURNED = object()
_IMMUTABLE = frozenset(
    {int, float, bool, str, bytes, type(None), *(np.dtype(code).type for code in "?bhilqBHILQefd")}
)


class Recorder:
    """Steps one env, episode after episode, and copies all that it returns.

    NaN is cheaper to find in a batch, so whoever joins `seen` into one looks for it there.
    """

    running: RunningEpisode
    seen: bytes
    """The latest observation, as the codec encodes it."""

    def __init__(
        self,
        env: Env,
        hooks: Hooks,
        *,
        cap: int | None = None,
        training: bool = False,
        codec: spaces.Codec | None = None,
    ) -> None:
        self.env, self._hooks, self._training = env, hooks, training
        is_shown = training or hooks.watch_episodes  # Whoever sees the env may read or change its wrappers.
        self._stepped, self._limit = (env, None) if is_shown else beneath_bookkeeping(env)
        self._cap = min(filter(None, (cap, self._limit)), default=inf)
        self._codec = codec or spaces.Codec(env.observation_space)
        self._tap = RewardTap.if_needed(env)
        self._encode, self._is_watched = self._codec.encode, training or bool(hooks.step)
        self._copies_actions = not isinstance(env.action_space, Discrete)

    def reset(
        self,
        index: int,
        seed: int | None,
        options: dict[str, Any] | None = None,
        *,
        keep_observations: bool = True,
    ) -> None:
        self._options = copy_info(options) or None
        returned = interface.reset(self.env, seed, copy_info(options) or None)  # The env may change its copy.
        if self._tap:
            self._tap.take(0.0)
        self.seen, self.info = self._encode(returned[0]), copy_info(returned[1])
        self._observations, self._reset_info = bytearray(self.seen), self.info
        self._earlier: list[Spooled] | None = [] if keep_observations else None
        self._actions: list[Any] = []
        self._rewards: list[float] = []
        self._wrapped: list[float] = []
        self._infos: list[Info] = []
        self.running, self.ended = RunningEpisode(self.env, index, seed, None, {}, self._training), False
        if self._training or self._hooks.start:
            self._call(self._hooks.start)

    def step(self, action: Any) -> float:
        """Take the action, and return the reward as the wrappers left it."""
        returned: Any = _NOT_RETURNED
        try:
            returned = self._stepped.step(action.copy() if self._copies_actions else action)
            observation, wrapped, terminated, truncated, info = returned
        except Exception as error:
            interface.require_five_values(returned)
            interface.check_step_beneath_wrapper(error, action)
            if self._tap and len(self._tap.latest) == 5:  # A wrapper may have tripped over their order.
                interface.require_flags(*self._tap.latest[1:4])
            raise
        if type(terminated) not in FLAGS or type(truncated) not in FLAGS:
            interface.require_flags(wrapped, terminated, truncated)
        if type(wrapped) is not float:
            wrapped = as_reward(wrapped)
        reward = wrapped
        if self._tap is not None:
            reward = self._tap.take(wrapped)
            self._wrapped.append(wrapped)
            if not isfinite(reward):
                raise RlevalError(not_finite(reward + wrapped))
        if not isfinite(wrapped):
            raise RlevalError(not_finite(wrapped))
        self.seen = seen = self._encode(observation)
        self._observations += seen
        self.info = info = copy_info(info) if info else {}
        self._infos.append(info)
        self._actions.append(action)
        self._rewards.append(reward)
        running = self.running
        running.reward = reward
        running.length += 1
        if terminated or truncated or running.length >= self._cap:
            self.ended, running.terminated = True, bool(terminated)
            running.truncated = bool(truncated) or not terminated or running.length >= (self._limit or inf)
        elif len(self._observations) > PIECE_BYTES:
            if self._earlier is not None:
                self._earlier.append(Spooled(self._observations))
            self._observations = bytearray()
        if self._is_watched:
            self._call(self._hooks.step)
            self.ended = self.ended or running.terminated or running.truncated
        return wrapped

    @property
    def observation(self) -> Tree:
        """A copy of the latest observation."""
        return trees.apply(lambda rows: rows[0, ...], self._decoded(bytearray(self.seen)))

    def _decoded(self, joined: bytearray) -> Tree:
        batch = self._codec.decode(joined)
        if spaces.first_with_nan(batch) is not None:
            raise RlevalError(spaces.HOLDS_NAN)
        return batch

    def _call(self, hooks: list[Any]) -> None:
        """Hooks get copies, so that nothing they do changes what is stored."""
        running = self.running
        running.observation, running.info = self.observation, copy_info(self.info)
        running.action = copy.copy(self._actions[-1]) if self._actions else None
        for hook in hooks:
            hook(running)

    def finish(self, **behaviour: Any) -> Episode:
        """The episode that has just ended, with what the policy knows of its own choices."""
        running = self.running
        if self._hooks.end:
            self._call(self._hooks.end)
        return Episode(
            observations=self._all_observations(),
            actions=np.array(self._actions),
            rewards=np.array(self._rewards, float),
            terminated=running.terminated,
            truncated=running.truncated,
            infos=self._infos,
            reset_info=self._reset_info,
            seed=running.seed,
            options=self._options,
            wrapped_rewards=None if self._wrapped in ([], self._rewards) else np.array(self._wrapped),
            metrics=running.reported(),
            **behaviour,
        )

    def _all_observations(self) -> Tree:
        if self._earlier is None:
            self._decoded(bytearray(self.seen))
            return LeftOut("observations")
        joined = bytearray()
        while self._earlier:
            joined += self._earlier.pop(0).load()
        joined += self._observations
        return self._decoded(joined)


def not_finite(reward: float) -> str:
    return f"the reward is {'NaN' if isnan(reward) else 'infinite'}"


def copy_info(info: Any, depth: int = 0) -> Info:
    """As `infos.snapshot` does, with short cuts for what most infos hold."""
    if not info:
        return {}
    if type(info) is not dict and not isinstance(info, Mapping):
        raise RlevalError(f"the info is {brief(info)}, not a dict")
    kept = dict(info)
    for key, value in kept.items():
        kind = type(value)
        if kind in _IMMUTABLE:
            continue
        if kind is np.ndarray and not value.dtype.hasobject:
            kept[key] = value.copy()
        elif kind is dict and depth < infos.MAX_DEPTH:
            kept[key] = copy_info(value, depth + 1)
        else:
            kept[key] = infos.snapshot(value, depth)
    return kept
