"""The wrappers that RL Zoo runs name, so that neither the Zoo nor sb3-contrib need be installed.

Records of runs name these classes, so they must stay. They take the arguments that the Zoo's do.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import ResizeObservation

from rleval.config.env_ids import VELOCITIES
from rleval.envs.layers import Env
from rleval.errors import InputError
from rleval.spaces.frames import Frames
from rleval.spaces.trees import Array

Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]
Start = tuple[Any, dict[str, Any]]
Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class FrameSkip(Wrapper):
    """Repeats each action, and adds up the rewards."""

    def __init__(self, env: Env, skip: int = 4) -> None:
        super().__init__(env)
        self._skip = _count(skip, "FrameSkip's skip")

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self._skip):
            seen, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return seen, total, terminated, truncated, info


class FrameStack(Wrapper):
    """Stable-Baselines3's VecFrameStack for one env: zeros stand for the frames before the first."""

    def __init__(self, env: Env, n_stack: int) -> None:
        super().__init__(env)
        self._frames = Frames(env.observation_space, _count(n_stack, "FrameStack's n_stack"))
        self.observation_space = self._frames.space

    def reset(self, **options: Any) -> Start:
        seen, info = self.env.reset(**options)
        self._stack = self._frames.pushed(self._frames.empty(), seen)
        return self._stack, info

    def step(self, action: Any) -> Step:
        seen, *outcome = self.env.step(action)
        self._stack = self._frames.pushed(self._stack, seen)
        return self._stack, *outcome  # type: ignore[return-value]


class ActionNoiseWrapper(Wrapper):
    """Adds Gaussian noise to the actions. It is drawn from the episode's seed."""

    def __init__(self, env: Env, noise_std: float = 0.1) -> None:
        super().__init__(env)
        self._std, self._bounds = noise_std, _box(env.action_space, self, "actions")
        self._noise = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Start:
        if seed is not None:
            self._noise = np.random.default_rng(seed).spawn(1)[0]  # Not the numbers that the env draws.
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        return self.env.step(self._noise.normal(action, self._std).clip(self._bounds.low, self._bounds.high))


class ActionSmoothingWrapper(Wrapper):
    """The env gets an exponential moving average of the actions, which starts at 0."""

    def __init__(self, env: Env, smoothing_coef: float = 0.0) -> None:
        super().__init__(env)
        self._kept = smoothing_coef

    def reset(self, **options: Any) -> Start:
        self._average: Any = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        self._average = self._kept * self._average + (1 - self._kept) * action
        return self.env.step(self._average)


class DelayedRewardWrapper(Wrapper):
    """Pays the rewards out every `delay` steps, and at the end."""

    def __init__(self, env: Env, delay: int = 10) -> None:
        super().__init__(env)
        self._delay = _count(delay, "DelayedRewardWrapper's delay")

    def reset(self, **options: Any) -> Start:
        self._owed: list[float] = []
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        seen, reward, terminated, truncated, info = self.env.step(action)
        self._owed.append(float(reward))
        paid = 0.0
        if len(self._owed) == self._delay or terminated or truncated:
            paid, self._owed = sum(self._owed), []
        return seen, paid, terminated, truncated, info


class TruncatedOnSuccessWrapper(Wrapper):
    """Cuts the episode after `n_successes` steps in a row with `is_success`."""

    def __init__(self, env: Env, reward_offset: float = 0.0, n_successes: int = 1) -> None:
        super().__init__(env)
        self._offset, self._needed = reward_offset, n_successes

    def reset(self, **options: Any) -> Start:
        self._streak = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        seen, reward, terminated, truncated, info = self.env.step(action)
        self._streak = self._streak + 1 if info.get("is_success") else 0
        return seen, float(reward) + self._offset, terminated, truncated or self._streak >= self._needed, info


class _OfVector(Wrapper):
    """Rewrites a vector: the whole observation, or the key `observation` of a Dict."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self._is_dict = isinstance(space, Dict)
        self._vector = _box(
            space.get("observation") if isinstance(space, Dict) else space, self, "observations"
        )

    def _set_bounds(self, low: Sequence[Any], high: Sequence[Any]) -> None:
        dtype: Any = self._vector.dtype
        box = Box(np.concatenate(low).astype(dtype), np.concatenate(high).astype(dtype), dtype=dtype)
        space: Any = self.env.observation_space
        self.observation_space = Dict(list({**space, "observation": box}.items())) if self._is_dict else box

    def _rewritten(self, vector: Array, action: Any) -> Array:
        """`action` is None at a reset."""
        raise NotImplementedError

    def _shown(self, seen: Any, action: Any) -> Any:
        if self._is_dict:
            return {**seen, "observation": self._rewritten(seen["observation"], action)}
        return self._rewritten(seen, action)

    def reset(self, **options: Any) -> Start:
        seen, info = self.env.reset(**options)
        return self._shown(seen, None), info

    def step(self, action: Any) -> Step:
        seen, reward, terminated, truncated, info = self.env.step(action)
        return self._shown(seen, action), reward, terminated, truncated, info


class TimeFeatureWrapper(_OfVector):
    """Appends the share of the time limit that is left. `max_steps` serves where the env has no limit."""

    def __init__(self, env: Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        self._limit = (env.spec and env.spec.max_episode_steps) or max_steps
        self._tick, self._steps = int(not test_mode), 0
        self._set_bounds([self._vector.low, [0]], [self._vector.high, [1]])

    def _rewritten(self, vector: Array, action: Any) -> Array:
        self._steps = 0 if action is None else self._steps + self._tick
        return np.append(vector, np.array(1 - self._steps / self._limit, self._vector.dtype))


class HistoryWrapper(_OfVector):
    """Shows the last `horizon` observations and then as many actions, the oldest first."""

    def __init__(self, env: Env, horizon: int = 2) -> None:
        super().__init__(env)
        parts = self._vector, _box(env.action_space, self, "actions")
        self._seen, self._done = (Frames(part, _count(horizon, "HistoryWrapper's horizon")) for part in parts)
        self._set_bounds(
            *([np.tile(getattr(part, end), horizon) for part in parts] for end in ("low", "high"))
        )

    def _rewritten(self, vector: Array, action: Any) -> Array:
        if action is None:
            self._observations, self._actions = self._seen.empty(), self._done.empty()
        else:
            self._actions = self._done.pushed(self._actions, action)
        self._observations = self._seen.pushed(self._observations, vector)
        return np.concatenate([self._observations, self._actions])


class MaskVelocityWrapper(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Shows 0 for the velocities of a classic-control env or of LunarLander."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        spec = env.unwrapped.spec
        if spec is None or spec.name not in VELOCITIES:
            raise InputError(f"MaskVelocityWrapper knows the velocities only of {', '.join(VELOCITIES)}.")
        self._places = VELOCITIES[spec.name]

    def observation(self, observation: Array) -> Array:
        shown = observation.copy()
        shown[self._places] = 0
        return shown


def resized(env: Env, shape: int | Sequence[int]) -> Env:
    """Gymnasium's ResizeObservation, for a shape as YAML or gym gives it."""
    return ResizeObservation(env, (shape, shape) if isinstance(shape, int) else (shape[0], shape[1]))


def _box(space: Any, wrapper: Env, what: str) -> Box:
    if not isinstance(space, Box):
        raise InputError(f"{type(wrapper).__name__} needs {what} in a Box, not in {space}.")
    return space


def _count(value: Any, what: str) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{what} is {value!r}. Expected a whole number above 0.")
    return int(value)
