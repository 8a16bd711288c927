"""Which env to play, and how an evaluation changes it."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from gymnasium.envs.registration import EnvSpec

from rleval.config.base import Problem, Settings, written
from rleval.config.env_ids import find_env, successor_of
from rleval.config.fields import AS_TEXT, Code, Count, Flag, FreeSettings, check
from rleval.config.perturb import Perturb, PerturbConfig, recorded_levels
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.usercode import references

__all__ = ["EnvConfig", "EnvOverrides", "WrapperConfig", "find_env", "native_problems", "with_successor"]


def with_successor(settings: dict[str, Any]) -> dict[str, Any]:
    """An env's settings, with its successor in place of an id that has been retired."""
    kwargs = settings.get("kwargs") or {}
    if not (successor := successor_of(settings.get("id"))) or not isinstance(kwargs, Mapping):
        return settings
    restoring = f" with {successor.kwargs}" if successor.kwargs else ""
    notices.warn(
        f"{settings['id']} has been retired, so its successor {successor.id}{restoring} is played. Returns "
        "may differ from those of the old version."
    )
    return settings | {"id": successor.id, "kwargs": {**successor.kwargs, **kwargs}}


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
    if not (spec.vector_entry_point if isinstance(spec, EnvSpec) else _takes_num_envs(spec)):
        name = spec.id if isinstance(spec, EnvSpec) else references.name_of(spec)
        problems.append(
            "native needs an env that is a function of `num_envs` or is registered with a "
            f"`vector_entry_point`, and {name} is not."
        )
    elif not isinstance(spec, EnvSpec) and isinstance(kwargs := settings.get("kwargs"), Mapping):
        problems += [
            f"rleval gives the function its `{key}`. Take it out of `kwargs`, and set `{setting}`."
            for key, setting in (("num_envs", "envs_per_worker"), ("seed", "seed"))
            if key in kwargs
        ]
    if settings.get("wrappers"):
        problems.append("native has no single envs for `wrappers` to wrap. Leave one of the two out.")
    if any(written(settings.get("perturb")).values()):
        problems.append("native has no seed for each episode, which `perturb` draws from. Use lockstep.")
    return problems


def _takes_num_envs(function: Any) -> bool:
    try:
        inspect.signature(function).bind_partial(num_envs=1)
    except (TypeError, ValueError):
        return False
    return True


class WrapperConfig(Settings):
    """A Gymnasium wrapper. A bare `module:Class` will do where it takes no arguments."""

    shorthand = "id"

    id: Code
    """The wrapper as `module:name`. It is called with the env."""
    kwargs: FreeSettings = {}
    """Its keyword arguments."""


class EnvOverrides(Settings):
    """Changes to an env. `kwargs` and `perturb` are merged key by key, and any other setting is replaced.

    Example:
        >>> from rleval.config import EnvConfig, EnvOverrides
        >>> EnvConfig(id="Pendulum-v1", kwargs={"g": 9.81}).merged(EnvOverrides(kwargs={"g": 14})).kwargs
        {'g': 14}
    """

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
    """Another way to step several envs at once."""
    perturb: Perturb = PerturbConfig()
    """Perturbations to add or change. A level of 0 switches one off."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        return with_successor(data)


class EnvConfig(Settings):
    """A Gymnasium env. In a config, a bare id will do.

    Example:
        >>> from rleval.config import EnvConfig
        >>> env = EnvConfig(id="Pendulum-v1", kwargs={"g": 9.81}, wrappers=["gymnasium.wrappers:ClipAction"])
        >>> env.wrappers[0].id
        'gymnasium.wrappers:ClipAction'
    """

    shorthand = "id"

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
    """How several envs are stepped at once. `native` uses the env's `vector_entry_point`, or calls `id` with
    `num_envs`. That is much quicker, but its episodes cannot be replayed."""
    perturb: Perturb = PerturbConfig()
    """Noise, delays and dropouts between the env and its `wrappers`."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        return with_successor(data)

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        return ((("vectorized",), problem) for problem in native_problems(data))

    def merged(self, overrides: EnvOverrides) -> "EnvConfig":
        """A copy with the overrides applied."""
        changes = {name: value for name, value in written(overrides).items() if value is not None}
        changes["kwargs"] = _merge(self.kwargs, overrides.kwargs)
        changes["perturb"] = PerturbConfig(**self.perturb.model_dump() | overrides.perturb.model_dump())
        return self.model_copy(update=changes)

    def differences(self, recorded: Mapping[str, Any] | None) -> list[str]:
        """Which settings make this env behave unlike a recorded one. An unnamed function tells nothing."""
        mine = self.model_dump(mode="json")
        if recorded is None or "<" in f"{mine['id']}{recorded['id']}":
            return []
        changed = [f"`{name}`" for name in ("id", "kwargs", "wrappers") if mine[name] != recorded[name]]
        return changed + ["`perturb`"] * (self.perturb.levels != recorded_levels(recorded))


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{key: _merge(base.get(key), value) for key, value in changes.items()}}
