"""Which env to play, and how an evaluation changes it."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rleval import references
from rleval.config.base import Problem, Settings, written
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
Vectorized = Literal["lockstep", "native"]


def native_problems(settings: Mapping[str, Any]) -> list[str]:
    """Why an env with these settings cannot be played as `vectorized: native`, if it asks to be."""
    if settings.get("vectorized") != "native":
        return []
    try:
        spec = find_env(settings.get("id"))
    except InputError:
        return []  # That is reported under `id`.
    problems = []
    if not isinstance(spec, EnvSpec) or spec.vector_entry_point is None:
        name = spec.id if isinstance(spec, EnvSpec) else references.name_of(spec)
        problems.append(
            f"native needs an env that is registered with a `vector_entry_point`, and {name} is not."
        )
    if settings.get("wrappers"):
        problems.append("native has no single envs for `wrappers` to wrap. Leave one of the two out.")
    return problems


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
    vectorized: Vectorized | None = None
    """Another way to play side by side."""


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
    vectorized: Vectorized = "lockstep"
    """`native` plays on the env's `vector_entry_point`: much quicker, but an episode cannot be replayed."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        return ((("vectorized",), problem) for problem in native_problems(data))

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
