"""From a YAML file and `--set` overrides to a checked config."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rleval.config import yaml_text
from rleval.config.alerts import Audience
from rleval.config.fields import relative_to
from rleval.config.pipeline import Config
from rleval.errors import ConfigError, brief

# The sections where a bare value stands for one field, so that `--set env.kwargs.g=9` keeps the id.
_SHORTHANDS = {"env": "id", "policy": "source", "policies": "source", "dataset": "path", "wrappers": "id"}
_SHORTHANDS |= {"notify": "url", "trigger": "when"}


def load_config(
    source: Config | Mapping[str, Any] | str | os.PathLike[str],
    overrides: Iterable[str] | Mapping[str, Any] = (),
) -> Config:
    """Read a config, apply overrides to it, and check it.

    Args:
        source: The path of a YAML file, a mapping with the same keys, or a `Config`. Relative paths are read
            from the folder of the file, or else from the working directory.
        overrides: Changes to it: texts of the form `a.b=value`, as `--set` takes them, or a mapping that is
            merged in and may have dotted keys.

    Returns:
        The checked config, with its defaults filled in.

    Raises:
        ConfigError: Something is wrong. Its `problems` has a line for each mistake.

    Example:
        >>> from pathlib import Path
        >>> import rleval
        >>> _ = Path("nightly.yaml").write_text("{env: CartPole-v1, train: {algorithm: ppo}, evaluate: {}}")
        >>> config = rleval.load_config("nightly.yaml", ["evaluate.duration=20"])
        >>> config.name, config.evaluate.duration, config.evaluate.mode
        ('nightly', 20, 'greedy')
    """
    changes = _changes(overrides)
    if isinstance(source, Config) and not changes:
        return source
    data, where, folder = _as_written(source)
    problems: list[str] = []
    for change in changes:
        try:
            data = with_override(data, change)
        except ConfigError as error:
            problems += error.problems
    try:
        with relative_to(folder.resolve()):
            config = Config.parse(data, where)
    except ConfigError as error:
        problems += error.problems
    if problems:
        raise ConfigError(*problems)
    return config


def load_audience(source: Any, overrides: Iterable[str] | Mapping[str, Any] = ()) -> Audience:
    """Only `name` and `notify`, whatever is wrong with the rest."""
    data = dict(source) if isinstance(source, Config) else _as_written(source)[0]
    for change in _changes(overrides):
        with suppress(ConfigError):
            data = with_override(data, change)
    return Audience.parse({key: data[key] for key in Audience.model_fields if data.get(key)})


def _as_written(source: object) -> tuple[dict[str, Any], str, Path]:
    """The settings, what to call them in an error, and the folder that their paths start at."""
    if isinstance(source, Config):
        source = source.model_dump()
    if isinstance(source, Mapping):
        return dict(source), "", Path.cwd()
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return {"name": path.stem} | read_settings(path), str(source), path.absolute().parent
    raise ConfigError(f"{brief(source)} is not a config. Pass a path, a mapping or an rleval.Config.")


def read_settings(path: Path) -> dict[str, Any]:
    data = yaml_text.read(path)
    if not isinstance(data, dict):
        found = "nothing" if data is None else brief(data)
        raise ConfigError(f"{path}: expected settings such as `env: CartPole-v1`, but found {found}.")
    return data


_Change = tuple[list[str], Any]
"""The keys that lead to a setting, and its new value."""

_KEPT_OR_EMPTY = object()


def _changes(overrides: Iterable[str] | Mapping[str, Any]) -> list[str | _Change]:
    return [*_leaves(overrides)] if isinstance(overrides, Mapping) else [*overrides]


def _from_text(override: str) -> _Change:
    path, equals, text = override.partition("=")
    keys, where = path.strip().split("."), f"--set {path}"
    if not equals or not all(keys):
        raise ConfigError(f"{where}: expected the form a.b=value.")
    return keys, yaml_text.parse(text, where)


def _leaves(overrides: Mapping[str, Any]) -> Iterator[_Change]:
    for path, value in overrides.items():
        keys = str(path).split(".")
        if isinstance(value, Mapping) and value:
            yield from (([*keys, *below], leaf) for below, leaf in _leaves(value))
        else:
            yield keys, _KEPT_OR_EMPTY if isinstance(value, Mapping) else value


def with_override(data: dict[str, Any], change: str | _Change) -> dict[str, Any]:
    keys, value = _from_text(change) if isinstance(change, str) else change
    where = ".".join(keys)

    def changed(node: Any, depth: int, section: str) -> Any:
        if depth == len(keys):
            return (node or {}) if value is _KEPT_OR_EMPTY else value
        key, above = keys[depth], ".".join(keys[:depth])
        if isinstance(node, list) and section == "dataset" and not key.isdecimal():
            node = {"path": node}
        if isinstance(node, list):
            if not key.isdecimal() or int(key) >= len(node):
                raise ConfigError(f"{where}: {above} is a list of {len(node)}, counted from 0.")
            node = copy.copy(node)
            node[int(key)] = changed(node[int(key)], depth + 1, section)
            return node
        section = "env" if depth == 2 and keys[0] == "suite" else section
        if isinstance(node, str) and section in _SHORTHANDS:
            node = {_SHORTHANDS[section]: node}
        elif node is None or isinstance(node, bool):
            node = {}
        if not isinstance(node, Mapping):
            raise ConfigError(f"{where}: {above} is {brief(node)}, which has no setting {key!r}.")
        return {**node, key: changed(node.get(key), depth + 1, key)}

    return dict(changed(data, 0, ""))
