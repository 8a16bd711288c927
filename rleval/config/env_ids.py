"""What an env's id stands for: the package that registers it and, if it is retired, its successor."""

import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rleval.config.fields import require
from rleval.errors import InputError, brief, nearest
from rleval.usercode import references

_ATARI = r"ALE/.+|.+(NoFrameskip|Deterministic|-ram)-v[04]"
_GAME = r"[A-Z]\w+-v[04]"
"""Some Atari ids, such as `Pong-v4`, look like any other."""
_PACKAGES = {
    _ATARI: ("ale_py", "ale-py opencv-python-headless"),
    r".+BulletEnv-v\d": ("pybullet_envs_gymnasium", "pybullet_envs_gymnasium"),
    r"Panda[A-Z].+-v\d": ("panda_gym", "panda-gym"),
    r"(Fetch|Hand|Adroit|PointMaze|AntMaze)[A-Z_].+-v\d": ("gymnasium_robotics", "gymnasium-robotics"),
    r"(MiniGrid|BabyAI)-.+": ("minigrid", "minigrid"),
    r"(highway|merge|roundabout|parking|intersection|racetrack)(-fast)?-v\d": ("highway_env", "highway-env"),
}
"""The module that registers the ids of each pattern, and what to install for it."""


def find_env(name: Any) -> Any:
    """The registered spec, or the function or class, that an `env.id` stands for."""
    if isinstance(name, gymnasium.Env) or (not callable(name) and hasattr(name, "possible_agents")):
        raise InputError(
            "an env object cannot play several episodes side by side. Pass its id, or a function that "
            "makes a new one each time."
        )
    if callable(name) or isinstance(name, EnvSpec):
        return name
    require(isinstance(name, str), name, "a Gymnasium id, such as 'CartPole-v1'")
    module, _, env_id = name.rpartition(":")
    if module and callable(maker := getattr(references.import_module(module), env_id, None)):
        return maker
    if spec := _registered(env_id) or _from_package(env_id):
        return spec
    may_be_game = re.fullmatch(_GAME, env_id) and not find_spec("ale_py")
    hint = f" For an Atari game: pip install {_PACKAGES[_ATARI][1]}." if may_be_game else ""
    raise InputError(
        f"{brief(env_id)} is not a registered env.{nearest(env_id, gymnasium.registry)}{hint} "
        "An env of your own is 'module:Env-v0', where the module registers it, or 'module:Class'. "
        "A PettingZoo env is 'module:function', such as 'pettingzoo.classic.rps_v2:env'."
    )


def _registered(env_id: str) -> EnvSpec | None:
    """An id with no version stands for the latest."""
    try:
        namespace, name, version = parse_env_id(env_id)
    except gymnasium.error.Error:
        return None
    if version is None and env_id not in gymnasium.registry:
        env_id = get_env_id(namespace, name, find_highest_version(namespace, name))
    return gymnasium.registry.get(env_id)


def _from_package(env_id: str) -> EnvSpec | None:
    for pattern, (module, requirement) in _PACKAGES.items():
        if re.fullmatch(pattern, env_id):
            if find_spec(module) is None:
                raise InputError(f"{env_id} needs a simulator that is absent: pip install {requirement}")
            references.import_module(module)
    if re.fullmatch(_GAME, env_id) and find_spec("ale_py"):
        references.import_module("ale_py")
    return _registered(env_id)


@dataclass(frozen=True)
class Successor:
    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    """The kwargs that bring the old behaviour back."""


# Under MuJoCo 2, on which v2 and v3 last ran, the contact forces in the observations were always 0.
_CLOSEST = {
    "Ant-v4": Successor("Ant-v4", {"use_contact_forces": True, "contact_force_range": [0.0, 0.0]}),
    "Humanoid-v4": Successor("rleval.envs.humanoids:HumanoidNoContact-v4"),
    "HumanoidStandup-v4": Successor("rleval.envs.humanoids:HumanoidStandupNoContact-v4"),
    "Pusher-v4": Successor("Pusher-v5"),  # v4 refuses MuJoCo 3.
    "Blackjack-v1": Successor("Blackjack-v1", {"sab": False}),
}


def successor_of(name: Any) -> Successor | None:
    """The oldest version that still works of an env that Gymnasium or the ALE has retired."""
    if not isinstance(name, str) or not (parts := re.fullmatch(r"([\w-]+)-v(\d{1,9})", name)):
        return None
    if name in gymnasium.registry and not _only_raises(gymnasium.registry[name]):
        return None
    if re.fullmatch(_ATARI, name):
        return _atari_successor(name)
    later = [
        (spec.version, spec.id)
        for spec in gymnasium.registry.values()
        if (spec.namespace, spec.name) == (None, parts[1])
        and (spec.version or 0) > int(parts[2])
        and str(spec.entry_point).startswith("gymnasium.envs.")
    ]
    return _CLOSEST.get(oldest := min(later)[1], Successor(oldest)) if later else None


def _only_raises(spec: EnvSpec) -> bool:
    """Gymnasium keeps the ids that needed mujoco-py registered, to say that they are gone."""
    entry = spec.entry_point
    return getattr(entry, "__module__", "") == "gymnasium.envs" and "mujoco_py" in references.name_of(entry)


def _atari_successor(name: str) -> Successor | None:
    kept = re.sub("Deterministic|-ram", "", name)
    if kept == name or find_spec("ale_py") is None or _from_package(name) or not _registered(kept):
        return None
    kwargs: dict[str, Any] = {"obs_type": "ram"} if "-ram" in name else {}
    if "Deterministic" in name:
        kwargs["frameskip"] = 3 if name.startswith("SpaceInvaders") else 4
    return Successor(kept, kwargs)


VELOCITIES = {
    "CartPole": [1, 3],
    "LunarLander": [2, 3, 5],
    "LunarLanderContinuous": [2, 3, 5],
    "MountainCar": [1],
    "MountainCarContinuous": [1],
    "Pendulum": [2],
}
"""Where each env's observation has the velocities that the RL Zoo's `NoVel` envs hide."""
