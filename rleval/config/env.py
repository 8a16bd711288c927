"""Which env to play, and how an evaluation changes it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rleval import references
from rleval.config.base import Settings, written
from rleval.config.fields import AS_TEXT, Code, Count, Flag, FreeSettings, check
from rleval.errors import InputError, brief, nearest


def find_env(name: Any) -> Any:
    """The registered spec, or the function or class, that an `env.id` stands for."""
    if isinstance(name, gymnasium.Env):
        raise InputError(
            "an env object cannot play several episodes side by side. Pass its id, or a function that "
            "makes a new one each time."
        )
    if callable(name) or isinstance(name, EnvSpec):
        return name
    if not isinstance(name, str):
        raise InputError(f"{brief(name)} is not allowed. Expected a Gymnasium id, such as 'CartPole-v1'.")
    module, _, env_id = name.rpartition(":")
    if module and callable(maker := getattr(references.import_module(module), env_id, None)):
        return maker
    if spec := gymnasium.registry.get(env_id) or _latest_version(env_id):
        return spec
    raise InputError(
        f"{brief(env_id)} is not a registered env.{nearest(env_id, gymnasium.registry)} "
        "An env of your own is 'module:Env-v0', where the module registers it, or 'module:Class'."
    )


def _latest_version(env_id: str) -> EnvSpec | None:
    try:
        namespace, name, version = parse_env_id(env_id)
    except gymnasium.error.Error:
        return None
    if version is not None:
        return None
    return gymnasium.registry.get(get_env_id(namespace, name, find_highest_version(namespace, name)))


def _env_id(name: Any) -> Any:
    find_env(name)
    return name


EnvId = Annotated[Any, check(_env_id), *AS_TEXT]


class WrapperConfig(Settings):
    """A Gymnasium wrapper. A bare `module:Class` will do where it takes no arguments."""

    shorthand: ClassVar[str | None] = "id"

    id: Code
    """The wrapper as `module:name`. It is called with the env."""
    kwargs: FreeSettings = {}
    """Its further arguments."""


class EnvOverrides(Settings):
    """Changes to an env. `kwargs` are merged key by key, and any other setting is replaced."""

    id: EnvId | None = None
    """Another env."""
    kwargs: FreeSettings = {}
    """Arguments to add or change."""
    max_episode_steps: Count | None = None
    """Another time limit."""
    wrappers: list[WrapperConfig] | None = None
    """Other wrappers, in place of all the present ones."""
    action_masks: Flag | None = None
    """Whether to obey the env's action masks."""


class EnvConfig(Settings):
    """A Gymnasium env. A bare id will do."""

    shorthand: ClassVar[str | None] = "id"

    id: EnvId
    """A registered id, `module:Env-v0` where the module registers it, or `module:name` of what makes it."""
    kwargs: FreeSettings = {}
    """Arguments for the env. The keys are yours, and are not checked."""
    max_episode_steps: Count | None = None
    """The time limit. By default the env's own or, where it has none, 10,000 steps."""
    wrappers: list[WrapperConfig] = []
    """Wrappers, innermost first."""
    action_masks: Flag = True
    """Obey a mask from `action_masks()`, or under `action_mask` in the info or the observation."""

    def merged(self, overrides: EnvOverrides) -> "EnvConfig":
        changes = {name: value for name, value in written(overrides).items() if value is not None}
        return self.model_copy(update=changes | {"kwargs": _merge(self.kwargs, overrides.kwargs)})

    def differences(self, recorded: Mapping[str, Any] | None) -> list[str]:
        """Which settings make this env behave unlike a recorded one. An unnamed function tells nothing."""
        mine = self.model_dump(mode="json")
        if recorded is None or "<" in f"{mine['id']}{recorded['id']}":
            return []
        return [f"`{name}`" for name in ("id", "kwargs", "wrappers") if mine[name] != recorded[name]]


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{key: _merge(base.get(key), value) for key, value in changes.items()}}
