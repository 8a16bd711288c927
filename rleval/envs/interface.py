"""What is wrong with an env that does not keep to Gymnasium's interface."""

import inspect
import traceback
from collections.abc import Mapping
from math import prod
from typing import Any

import gymnasium
import numpy as np

from rleval.envs.layers import Env, layers_of
from rleval.errors import InputError, brief
from rleval.spaces import trees
from rleval.usercode.own_code import raised_at

FLAGS = frozenset({bool, np.bool_})

ORDER = "(observation, reward, terminated, truncated, info)"
_FROM_GYM = "That is Gym's old interface, which shimmy's GymV21CompatibilityV0 converts."


def require_env(env: Any, maker: str) -> Env:
    if isinstance(env, gymnasium.Env):
        return env
    if hasattr(env, "num_envs"):
        raise _batched(f"{maker} returned a vector env of {env.num_envs}")
    advice = " For an env of Gym, use shimmy's wrappers." if hasattr(env, "action_space") else ""
    raise InputError(f"{maker} returned {brief(env)}, not a gymnasium.Env.{advice}")


def reset(env: Env, seed: int | None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
    try:
        returned: Any = env.reset(seed=seed) if options is None else env.reset(seed=seed, options=options)
    except TypeError as error:
        if not all(_takes_seed(layer) for layer in (*layers_of(env), env.unwrapped)):
            raise InputError(f"{error}. It must be reset(self, *, seed=None, options=None).") from error
        raise
    if not isinstance(returned, tuple) or len(returned) != 2 or not isinstance(returned[1], Mapping | None):
        raise InputError(
            f"reset returned {brief(returned)}, not Gymnasium's (observation, info). {_FROM_GYM}"
        )
    if type(returned[0]) is not np.ndarray or returned[0].ndim > 1:
        _require_one_observation(env, returned[0])
    return returned


def _takes_seed(env: Env) -> bool:
    try:
        inspect.signature(env.reset).bind(seed=None, options=None)
    except TypeError:
        return False
    return True


def _require_one_observation(env: Env, observation: Any) -> None:
    leaf = next(trees.leaves(observation), None)
    shape, count = tuple(getattr(leaf, "shape", ())), vars(env.unwrapped).get("num_envs")
    is_stacked = shape[1:] and shape[1:] == env.observation_space.shape
    if is_stacked or (isinstance(count, int) and count > 1 and shape[:1] == (count,)):
        raise _batched(f"reset returned {shape[0]} observations at once, in {_kind(leaf)} of shape {shape}")


def require_five_values(returned: Any, where: str = "") -> None:
    if returned is None:
        raise InputError(f"step returned None, not Gymnasium's {ORDER}.{where}")
    if isinstance(returned, tuple | list) and (count := len(returned)) != 5:
        advice = f" {_FROM_GYM}" if count == 4 else ""
        how_many = count if count < 5 else "over 5"
        raise InputError(f"step returned {how_many} values, not Gymnasium's {ORDER}.{advice}{where}")


def check_step_beneath_wrapper(error: Exception, action: Any) -> None:
    """If a wrapper may have failed to unpack a step, take another one beneath it and look at that."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    wrapper = frame.f_locals.get("self")
    is_in_wrapper = frame.f_code.co_name == "step" and isinstance(wrapper, gymnasium.Wrapper)
    if not is_in_wrapper or type(error) not in (TypeError, ValueError):
        return
    try:
        returned = frame.f_locals["self"].env.step(frame.f_locals.get("action", action))
    except Exception:
        return
    require_five_values(returned, raised_at(error))


def require_flags(reward: Any, terminated: Any, truncated: Any) -> None:
    """They may be numbers or None, but not what belongs in another place."""
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        is_info = isinstance(flag, Mapping)
        if prod(shape := tuple(getattr(flag, "shape", ()))) > 1 and shape == tuple(np.shape(reward)):
            raise _batched(f"step returned `{name}` for {shape[0]} envs at once, in {_kind(flag)}")
        is_reward = isinstance(flag, float | np.floating) and (type(reward) in FLAGS or flag not in (0, 1))
        if is_info or is_reward or prod(shape) > 1:
            raise InputError(f"step returned {brief(flag)} in the place of `{name}`. The order is {ORDER}.")


def _kind(array: Any) -> str:
    return "a torch tensor" if type(array).__module__.startswith("torch") else "an array"


def _batched(evidence: str) -> InputError:
    return InputError(
        f"{evidence}, so it is already batched. Make a single env, or wrap one with `num_envs=1` so that it "
        "drops the batch axis. To play the whole batch, name a function of `num_envs` that makes it, and set "
        "`env.vectorized: native`."
    )
