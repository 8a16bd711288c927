"""Reading the RL Zoo's config.yml and args.yml. They may name Python objects, which are never built."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rleval.config import yaml_text
from rleval.errors import InputError, brief
from rleval.runtime import notices

CONFIG, ARGS = "config.yml", "args.yml"
_KEYS = {
    CONFIG: ("env_kwargs", "env_wrapper", "vec_env_wrapper", "frame_stack", "normalize"),
    ARGS: ("env", "env_kwargs", "eval_env_kwargs", "gym_packages"),
}
"""The other keys serve training only, or are in the model's zip."""
ENV_ID = re.compile(r"-v\d+$")


@dataclass(frozen=True)
class _PythonObject:
    """An object that only running Python could make."""

    tag: str

    def __repr__(self) -> str:
        return f"!!python/{self.tag}"


class _Loader(yaml_text.Loader):
    """Reads what `yaml.dump` writes, and builds only plain data."""


def _from_python(loader: _Loader, tag: str, node: Any) -> Any:
    if tag == "tuple":
        return tuple(loader.construct_sequence(node, deep=True))
    if tag != "object/apply:collections.OrderedDict":
        return _PythonObject(tag)
    with suppress(TypeError, ValueError):
        pairs: Any = next(iter(loader.construct_sequence(node, deep=True)), [])
        if len(mapping := dict(pairs)) == len(pairs):
            return mapping
    problem = "expected pairs of a key and a value, each key once"
    raise yaml.MarkedYAMLError(None, None, problem, node.start_mark)


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _from_python)


def read(path: Path, env: Any = None) -> dict[str, Any]:
    """The settings in either file that change how a model is played. A config may have them under `env`."""
    settings = yaml_text.read(path, _Loader)
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected the RL Zoo's settings, but found {brief(settings)}.")
    if isinstance(env, str) and isinstance(settings.get(env), dict):  # As in the Zoo's hyperparams files.
        settings = settings[env]
    elif env and not settings.keys() & set(_KEYS[CONFIG]):
        tables = {key: each for key, each in settings.items() if key == "atari" or ENV_ID.search(str(key))}
        if any(isinstance(each, dict) and each.keys() & set(_KEYS[CONFIG]) for each in tables.values()):
            notices.warn(
                f"{path} is not used: it has settings for {brief(list(tables))}, but none for {env}."
            )
    stated = {key: settings[key] for key in _KEYS[path.name] if settings.get(key) is not None}
    for key in {"env_wrapper", "vec_env_wrapper"} & stated.keys():
        listed = stated[key] if isinstance(stated[key], list | tuple) else [stated[key]]
        stated[key] = list(map(_with_class_names, listed))
    for key, value in stated.items():
        if unbuilt := next(_python_objects_in(value), None):
            raise InputError(
                f"{path}: {key}: {unbuilt} would have to be run, and only plain values are read."
            )
    return stated


def _with_class_names(wrapper: Any) -> Any:
    """A config that was written in Python may hold the class itself."""
    if isinstance(wrapper, dict):
        return {_with_class_names(key): value for key, value in wrapper.items()}
    is_class = isinstance(wrapper, _PythonObject) and wrapper.tag.startswith("name:")
    return wrapper.tag.removeprefix("name:") if is_class else wrapper


def _python_objects_in(value: Any) -> Iterator[_PythonObject]:
    if isinstance(value, _PythonObject):
        yield value
    elif isinstance(value, dict | list | tuple | set):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _python_objects_in(part)


def keys_set_in(config: Path) -> list[str]:
    """Its keys that change how a model is played, at the top of the file or below the name of an env."""
    settings = None
    with suppress(InputError, OSError):  # It may be another tool's.
        settings = yaml_text.read(config, _Loader)
    if not isinstance(settings, dict):
        return []
    tables = [settings, *(each for each in settings.values() if isinstance(each, dict))]
    keys = [key for key in _KEYS[CONFIG] if key != "env_kwargs"]
    return [key for key in keys if any(each.get(key) for each in tables)]
