"""A VecEnv wrapper of Stable-Baselines3 around one env. Records of runs name this class, so it must stay."""

from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from rleval.envs.layers import Env
from rleval.envs.wrappers import Start, Step, Wrapper
from rleval.errors import InputError
from rleval.spaces import trees
from rleval.usercode import references


class _WithoutAutoreset(Wrapper):
    """Answers the reset that a VecEnv makes at an episode's end with the last observation."""

    asked: dict[str, Any] | None = None

    def reset(self, **_: Any) -> Start:
        if self.asked is not None:
            self.last, self.reset_info = self.env.reset(**self.asked)
            self.asked = None
        return self.last, self.reset_info

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self.last, _, self.terminated, *_ = result
        return result


class VecWrapped(Wrapper):
    def __init__(self, env: Env, wrapper: str, kwargs: dict[str, Any] | None = None) -> None:
        super().__init__(env)
        self._inner = _WithoutAutoreset(env)
        self._vector: VecEnv = references.resolve(wrapper)(DummyVecEnv([lambda: self._inner]), **kwargs or {})
        if isinstance(self._vector, VecNormalize):
            raise InputError(
                f"{wrapper} would start without the statistics that it learnt in training. The RL Zoo saves "
                "those only for `normalize`."
            )
        self.observation_space, self.action_space = self._vector.observation_space, self._vector.action_space

    def reset(self, **options: Any) -> Start:
        self._inner.asked = options
        return _only(self._vector.reset()), self._inner.reset_info

    def step(self, action: Any) -> Step:
        batch, rewards, ends, (info,) = self._vector.step(trees.stack([action]))
        info = {key: value for key, value in info.items() if key != "TimeLimit.truncated"}
        seen = _only(batch)
        final = info.pop("terminal_observation", None)
        if final is not None and _shapes(final) == _shapes(seen):  # Not every wrapper keeps it up to date.
            seen = final
        terminated = bool(ends[0] and self._inner.terminated)
        return seen, float(rewards[0]), terminated, bool(ends[0]) and not terminated, info


def _only(batch: Any) -> Any:
    return trees.apply(lambda part: part[0].copy(), batch)


def _shapes(seen: Any) -> Any:
    return trees.apply(lambda part: getattr(part, "shape", ()), seen)
