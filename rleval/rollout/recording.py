"""Keeping what happens in an env as it happens, and showing it to the user's hooks."""

import copy
import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rleval import references, spaces, trees
from rleval.datasets import infos
from rleval.datasets.episode import Episode, Info
from rleval.errors import RlevalError, brief
from rleval.metrics.values import as_number
from rleval.rollout.envs import Env, RewardTap, as_reward
from rleval.trees import Array, Tree


@dataclass(slots=True, eq=False)
class RunningEpisode:
    """What a hook's methods get. Episodes run side by side, so per-episode state belongs in `user_data`."""

    env: Env
    index: int
    seed: int | None
    observation: Tree
    """The latest one: from the reset, or from the step just taken."""
    info: Info
    training: bool = False
    """Whether this episode is part of online training."""
    action: Any = None
    reward: float = 0.0
    """The env's own reward for the step just taken."""
    length: int = 0
    terminated: bool = False
    truncated: bool = False
    user_data: dict[Any, Any] = field(default_factory=dict)
    """Yours, and new for each episode."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """Numbers to report for this episode."""


class Hooks:
    """The user's hooks. A class is instantiated anew for each evaluation; an object is used as it is."""

    def __init__(self, hooks: Iterable[Any]) -> None:
        made = [hook() if inspect.isclass(hook) else hook for hook in map(references.resolve, hooks)]

        def methods(name: str) -> list[Any]:
            return [getattr(hook, name) for hook in made if hasattr(hook, name)]

        self.start, self.step = methods("on_episode_start"), methods("on_episode_step")
        self.end, self.result = methods("on_episode_end"), methods("on_result")


class Recorder:
    """Steps one env, episode after episode, and copies all that it returns."""

    running: RunningEpisode

    def __init__(self, env: Env, hooks: Hooks, *, cap: int | None = None, training: bool = False) -> None:
        self.env, self._hooks, self._cap, self._training = env, hooks, cap, training
        self._copy = spaces.copier(env.observation_space)
        self._tap = RewardTap.if_needed(env)

    def reset(self, index: int, seed: int | None) -> None:
        returned = self.env.reset(seed=seed)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise RlevalError(f"reset returned {brief(returned)}, not Gymnasium's (observation, info)")
        if self._tap:
            self._tap.take(0.0)
        self.observation, self.info = self._copy(returned[0]), _copy_info(returned[1])
        self._observations, self._reset_info = [self.observation], self.info
        self._steps: list[tuple[Any, float, float, Info]] = []
        self.running = RunningEpisode(self.env, index, seed, None, {}, self._training)
        self._call(self._hooks.start)

    def step(self, action: Any) -> float:
        """Take the action, and return the reward as the wrappers left it."""
        is_array = isinstance(action, np.ndarray)
        observation, wrapped, terminated, truncated, info = self.env.step(
            action.copy() if is_array else action
        )
        wrapped = as_reward(wrapped)
        reward = self._tap.take(wrapped) if self._tap else wrapped
        if not (math.isfinite(reward) and math.isfinite(wrapped)):
            raise RlevalError(f"the reward is {'NaN' if math.isnan(reward + wrapped) else 'infinite'}")
        running = self.running
        self.observation, self.info = self._copy(observation), _copy_info(info)
        running.reward, running.terminated = reward, bool(terminated)
        running.truncated = bool(truncated) or (running.length + 1 == self._cap and not terminated)
        running.length += 1
        self._observations.append(self.observation)
        self._steps.append((action, reward, wrapped, self.info))
        self._call(self._hooks.step)
        return float(wrapped)

    def _call(self, hooks: list[Any]) -> None:
        """Hooks get copies, so that nothing they do changes what is stored."""
        if hooks:
            running = self.running
            running.observation, running.info = self._copy(self.observation), _copy_info(self.info)
            running.action = copy.copy(self._steps[-1][0]) if self._steps else None
            for hook in hooks:
                hook(running)

    @property
    def ended(self) -> bool:
        return self.running.terminated or self.running.truncated

    def finish(self, **behaviour: Array | None) -> Episode:
        """The episode that has just ended, with what the policy knows of its own choices."""
        running = self.running
        self._call(self._hooks.end)
        actions, rewards, wrapped, step_infos = zip(*self._steps, strict=True)
        return Episode(
            observations=trees.stack(self._observations),
            actions=np.array(actions),
            rewards=np.array(rewards),
            terminated=running.terminated,
            truncated=running.truncated,
            infos=list(step_infos),
            reset_info=self._reset_info,
            seed=running.seed,
            wrapped_rewards=None if wrapped == rewards else np.array(wrapped),
            metrics={
                str(name): as_number(value, f"the hook's metric {name!r}")
                for name, value in running.metrics.items()
            },
            **behaviour,  # type: ignore[arg-type]
        )


def _copy_info(info: Any) -> Info:
    if not info:
        return {}
    if not isinstance(info, Mapping):
        raise RlevalError(f"the info is {brief(info)}, not a dict")
    return {key: infos.snapshot(value) for key, value in info.items()}
