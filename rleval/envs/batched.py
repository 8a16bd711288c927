"""A batched simulator as a Gymnasium vector env that gives numpy arrays and obeys `reset(seed=...)`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from rleval.config.fields import keywords_of
from rleval.envs.layers import layers_of
from rleval.errors import InputError, brief
from rleval.runtime import notices
from rleval.spaces import trees

WHOLE_SCORES = {"reward_clipping": False, "episodic_life": False}
"""ale-py's arguments for the game's own score. By default it clips each reward."""

_NEEDED = ("num_envs", "single_observation_space", "single_action_space", "reset", "step")
_NO_LIMIT = 2**31 - 1
_REWARD_WRAPPERS = (
    *(gymnasium.RewardWrapper, wrappers.NormalizeReward),
    *(gymnasium.vector.VectorRewardWrapper, wrappers.vector.NormalizeReward),
)


class Batched:
    """What a user's function makes. One that takes its seed when it is made is made anew for each seed."""

    def __init__(self, name: str, make: Callable[..., Any], seed: int) -> None:
        self._name, self._make, self._device = name, make, None
        self._is_made_with_seed = "seed" in keywords_of(make)
        self._env = make(seed=seed) if self._is_made_with_seed else make()
        self._unused_seed = seed if self._is_made_with_seed else None
        if lacking := [each for each in _NEEDED if not hasattr(self._env, each)]:
            raise InputError(
                f"{name} returned {brief(self._env)}, which lacks {', '.join(lacking)}. `vectorized: native` "
                "needs Gymnasium's vector interface, as `envpool.make_gymnasium` gives."
            )
        self.num_envs: int = self._env.num_envs
        self.single_observation_space = self._env.single_observation_space
        self.single_action_space = self._env.single_action_space
        self.metadata = getattr(self._env, "metadata", {})
        self._is_envpool = hasattr(self.unwrapped, "all_env_ids")

    @property
    def unwrapped(self) -> Any:
        return getattr(self._env, "unwrapped", self._env)

    def time_limit(self, stated: int | None) -> int | None:
        """Only EnvPool tells its own."""
        own = self.unwrapped.config.get("max_episode_steps", _NO_LIMIT) if self._is_envpool else _NO_LIMIT
        if stated and own < stated:
            raise InputError(
                f"max_episode_steps: {self._name} itself ends an episode after {own} steps. Give it the "
                "argument `max_episode_steps`."
            )
        return stated or (None if own == _NO_LIMIT else own)

    def check(self, given: Mapping[str, Any]) -> None:
        """Refuse what is known to give a return that is not the env's own, given these arguments."""
        inner = self.unwrapped
        config = inner.config if self._is_envpool else {}
        changers = [type(each).__name__ for each in _layers(self._env) if isinstance(each, _REWARD_WRAPPERS)]
        if changers := changers + [key for key in ("reward_clip", "episodic_life") if config.get(key)]:
            raise not_own_returns(self._name, changers[0])
        if (config.get("batch_size") or getattr(inner, "batch_size", 0)) in range(1, self.num_envs):
            raise InputError(f"{self._name} must step all its envs at once. Leave its `batch_size` out.")
        if type(inner).__name__ == "AtariVectorEnv" and "reward_clipping" not in given:
            notices.warn(
                f"ale-py's vector env clips rewards by default, and rleval cannot see whether {self._name} "
                "turns that off. Give it a parameter `reward_clipping` and pass that on."
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options:
            return as_numpy(self._env.reset(options=trees.apply(self._as_given, options)))
        if (self._is_made_with_seed or self._is_envpool) and seed != self._unused_seed:
            self._make_anew(seed)
        self._unused_seed = None
        if self._is_envpool and self.unwrapped.config["seed"] != seed:
            raise InputError(self._needs_seed)
        is_seeded = self._is_envpool or (
            self._is_made_with_seed and "seed" not in keywords_of(self._env.reset)
        )
        returned = self._env.reset() if is_seeded else self._env.reset(seed=seed)
        first = next(trees.leaves(returned), None)
        self._device = getattr(first, "device", None) if hasattr(first, "detach") else None
        return as_numpy(returned)

    @property
    def _needs_seed(self) -> str:
        return (
            f"EnvPool takes its seed when it is made. Give {self._name} a parameter `seed`, and pass it on."
        )

    def _make_anew(self, seed: int | None) -> None:
        self.close()
        try:
            self._env = self._make(seed=seed)
        except TypeError as error:
            raise InputError(f"{error}. {self._needs_seed}") from error

    def step(self, actions: Any) -> Any:
        returned = self._env.step(self._as_given(actions))
        return returned if self._device is None else as_numpy(returned)

    def _as_given(self, array: Any) -> Any:
        """An env that gives tensors gets tensors, on the same device."""
        if self._device is None:
            return array
        import torch

        return torch.as_tensor(array, device=self._device)

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()


def not_own_returns(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} has {cause}, so its returns would not be the env's own. Leave that out for an evaluation."
    )


def _layers(env: Any) -> Iterator[Any]:
    """The wrappers of a vector env and, where they are in reach, those of its first sub-env."""
    while isinstance(env, gymnasium.vector.VectorWrapper):
        yield env
        env = env.env
    if isinstance(env, gymnasium.vector.SyncVectorEnv):
        yield from layers_of(env.envs[0])


def as_numpy(value: Any) -> Any:
    if hasattr(value, "detach"):
        return np.asarray(value.detach().cpu())
    if isinstance(value, Mapping):
        return {key: as_numpy(part) for key, part in value.items()}
    return type(value)(map(as_numpy, value)) if type(value) in (tuple, list) else value
