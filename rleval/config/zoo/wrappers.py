"""From the wrappers that an RL Zoo config names to those that are played."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rleval.config.env import WrapperConfig
from rleval.config.fields import require
from rleval.errors import InputError
from rleval.usercode import references

_ZOO = ("rl_zoo3.wrappers", "utils.wrappers", "sb3_contrib.common.wrappers")
_OURS = {
    "ActionNoiseWrapper": "ActionNoiseWrapper",
    "ActionSmoothingWrapper": "ActionSmoothingWrapper",
    "DelayedRewardWrapper": "DelayedRewardWrapper",
    "DoneOnSuccessWrapper": "TruncatedOnSuccessWrapper",
    "FrameSkip": "FrameSkip",
    "HistoryWrapper": "HistoryWrapper",
    "HistoryWrapperObsDict": "HistoryWrapper",
    "MaskVelocityWrapper": "MaskVelocityWrapper",
    "TimeFeatureWrapper": "TimeFeatureWrapper",
    "TruncatedOnSuccessWrapper": "TruncatedOnSuccessWrapper",
    "YAMLCompatResizeObservation": "resized",
}
_RENAMED = {"FrameStack": "FrameStackObservation", "GrayScaleObservation": "GrayscaleObservation"}
_WITHOUT_EFFECT = ("VecMonitor", "VecCheckNan", "VecVideoRecorder")


def ours(name: str, kwargs: dict[str, Any]) -> WrapperConfig:
    return _unchecked(f"rleval.envs.wrappers:{name}", kwargs)


def env_wrappers(listed: Any) -> list[WrapperConfig]:
    return [_env_wrapper(*entry) for entry in _entries(listed)]


def vec_env_wrappers(listed: Any) -> list[WrapperConfig]:
    return [
        _unchecked("rleval.envs.vec_wrapped:VecWrapped", {"wrapper": f"{module}:{name}", "kwargs": kwargs})
        for module, name, kwargs in _entries(listed)
        if not (module.startswith("stable_baselines3.") and name in _WITHOUT_EFFECT)
    ]


def _entries(listed: Any) -> list[tuple[str, str, dict[str, Any]]]:
    """The module, the name and the arguments of each."""
    entries = []
    for entry in listed or []:
        is_named = isinstance(entry, Mapping) and len(entry) == 1
        dotted, kwargs = next(iter(entry.items())) if is_named else (entry, None)
        module, _, name = dotted.rpartition(".") if isinstance(dotted, str) else ("", "", "")
        is_sound = references.is_reference(f"{module}:{name}") and isinstance(kwargs, Mapping | None)
        require(is_sound, entry, "`module.Class`, with any arguments below it")
        entries.append((module, name, dict(kwargs or {})))
    return entries


def _env_wrapper(module: str, name: str, kwargs: dict[str, Any]) -> WrapperConfig:
    if module.startswith(_ZOO) and name in _OURS and not _is_users(module, name):
        return ours(_OURS[name], kwargs)
    if module.split(".")[:2] not in (["gym", "wrappers"], ["gymnasium", "wrappers"]):
        return _unchecked(f"{module}:{name}", kwargs)
    if name == "ResizeObservation":
        return ours("resized", kwargs)
    if name == "FrameStack":
        kwargs.pop("lz4_compress", None)
        kwargs = {"stack_size" if key == "num_stack" else key: value for key, value in kwargs.items()}
    return _unchecked(f"gymnasium.wrappers:{_RENAMED.get(name, name)}", kwargs)


def _is_users(module: str, name: str) -> bool:
    """A clone of the Zoo on the import path may have been edited, as an installed copy has not."""
    with suppress(InputError, ValueError):
        package = find_spec(module.partition(".")[0])
        if package and not {"site-packages", "dist-packages"} & set(Path(package.origin or "").parts):
            return callable(references.resolve(f"{module}:{name}"))
    return False


def _unchecked(reference: str, kwargs: dict[str, Any]) -> WrapperConfig:
    """Estimates and serving need no wrapper, so it is imported only when the policy meets an env."""
    return WrapperConfig.model_construct(id=reference, kwargs=kwargs)
