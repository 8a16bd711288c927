"""An env's wrappers, and the time limit that they come to in the agent's steps."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rleval.envs.games import Game

Env = gymnasium.Env[Any, Any]

_STEPS_TIMED = 8


class StepForStep(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper of rleval's that leaves the rewards and the number of steps as they are."""


def layers_of(env: Env) -> Iterator[Any]:
    """The wrappers, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def added_wrappers(env: Env) -> list[str]:
    """The names of all but those that are known to pass each step and its reward on, one for one."""
    usual = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
    kinds = map(type, layers_of(env))
    return [kind.__name__ for kind in kinds if kind not in usual and not issubclass(kind, StepForStep)]


class _Clock(NamedTuple):
    limit: int
    elapsed: Callable[[], int]


def _clocks(env: Env) -> list[_Clock]:
    """Each `TimeLimit`, and the Atari emulator's own limit on frames."""
    clocks = [
        _Clock(layer._max_episode_steps, partial(getattr, layer, "_elapsed_steps"))
        for layer in layers_of(env)
        if isinstance(layer, TimeLimit)
    ]
    emulator: Any = getattr(env.unwrapped, "ale", None)
    if hasattr(emulator, "getInt") and (frames := emulator.getInt("max_num_frames_per_episode")) > 0:
        clocks.append(_Clock(frames, emulator.getEpisodeFrameNumber))
    return clocks


def stated_limit(env: Env) -> int | None:
    """No episode is longer. Under a frame skip, episodes are cut sooner."""
    if isinstance(env, Game):
        return env.limit
    return min((clock.limit for clock in _clocks(env)), default=None)


def measured_limit(env: Env) -> int | None:
    """The limit in the agent's steps, from how far a few of them move each clock. None if that varies."""
    clocks = _clocks(env)
    if not clocks or not (added_wrappers(env) or hasattr(env.unwrapped, "ale")):
        return stated_limit(env)
    readings, actions = [], copy.deepcopy(env.action_space)
    actions.seed(0)
    with suppress(Exception):  # The env may refuse a random action.
        env.reset(seed=0)
        readings.append([clock.elapsed() for clock in clocks])
        for _ in range(_STEPS_TIMED):
            has_ended = any(env.step(actions.sample())[2:4])
            if not has_ended or len(readings) == 1:  # A last step may skip fewer frames.
                readings.append([clock.elapsed() for clock in clocks])
            if has_ended:
                break
    if len(readings) < 2:
        return stated_limit(env)
    ticks = np.diff(readings, axis=0)
    if (ticks != ticks[0]).any() or ticks.min() < 1:
        return None
    left = np.array([clock.limit for clock in clocks]) - readings[0]
    return int(np.ceil(left / ticks[0]).min())
