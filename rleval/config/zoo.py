"""A run of the RL Zoo: what its config.yml and args.yml say about playing, as its `enjoy` reads them."""

import ast
import glob
import os
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from rleval.config import yaml_text, zoo_wrappers
from rleval.config.env import EnvConfig, with_successor
from rleval.config.env_ids import VELOCITIES, find_env
from rleval.errors import InputError, brief
from rleval.runtime import notices
from rleval.usercode import references

T = TypeVar("T")

CONFIG, ARGS = "config.yml", "args.yml"
HUB_METRICS = "train_eval_metrics.zip"
"""It lies beside each model on a hub, and is none."""
_READ = {
    CONFIG: ("env_kwargs", "env_wrapper", "vec_env_wrapper", "frame_stack", "normalize"),
    ARGS: ("env", "env_kwargs", "eval_env_kwargs", "gym_packages"),
}
"""The other keys serve training only, or are in the model's zip."""
_MOST_FRAMES = 1000
_ENV_ID = re.compile(r"-v\d+$")


@dataclass(frozen=True)
class ZooRun:
    folder: Path
    """Where its two files lie."""
    stated: dict[str, dict[str, Any]]
    """What each of them says about playing."""

    @property
    def frame_stack(self) -> int:
        return self._read(CONFIG, "frame_stack", _frames)

    @property
    def normalizes(self) -> bool:
        return self._read(CONFIG, "normalize", _normalizes)

    @property
    def scales_only_rewards(self) -> bool:
        return bool(self.stated[CONFIG].get("normalize")) and not self.normalizes

    def task(self) -> dict[str, Any]:
        """The env's id and kwargs."""
        name, kwargs = self._named()[0], self._kwargs()
        task = with_successor({"id": name, "kwargs": kwargs})
        return task | {"id": _with_package(task["id"], self._read(ARGS, "gym_packages", _names))}

    def env(self) -> EnvConfig:
        """Unchecked, since a policy can be estimated or served where its simulator is absent."""
        wrappers = [zoo_wrappers.ours("MaskVelocityWrapper")] if self._named()[1] else []
        wrappers += self._read(CONFIG, "env_wrapper", zoo_wrappers.env_wrappers)
        wrappers += self._read(CONFIG, "vec_env_wrapper", zoo_wrappers.vec_env_wrappers)
        if self.frame_stack > 1 and not self.normalizes:  # Frames that are normalised are stacked after that.
            wrappers.append(zoo_wrappers.ours("FrameStack", n_stack=self.frame_stack))
        if (evaluated := self._read(ARGS, "eval_env_kwargs", _keywords)) and evaluated != self._kwargs():
            notices.warn(
                f"During its training, {self._named()[0]} was evaluated with eval_env_kwargs {evaluated}. As "
                "in the Zoo's `enjoy`, the policy's env has the kwargs that it was trained with. For the "
                "others, set `env.kwargs`."
            )
        return EnvConfig.model_construct(**self.task(), wrappers=wrappers)

    def changes_to_play(self) -> list[Any]:
        """All that makes the model act unlike its bare zip, statistics aside."""
        keys = ("env_wrapper", "vec_env_wrapper", "frame_stack")
        return list(filter(None, [self._named()[1], self._kwargs(), *map(self.stated[CONFIG].get, keys)]))

    def write(self, folder: Path) -> None:
        """As the Zoo's copies on a model hub have them, beside the model."""
        for name, settings in self.stated.items():
            (folder / name).write_text(yaml.dump(OrderedDict(settings), sort_keys=False), encoding="utf-8")

    def _named(self) -> tuple[str, bool]:
        """The env's id, and whether it is one of those that the Zoo registers with the velocities hidden."""
        name = self._read(ARGS, "env", _env_id)
        hidden = re.fullmatch(rf"({'|'.join(VELOCITIES)})NoVel(-v\d+)", name)
        return (hidden[1] + hidden[2], True) if hidden else (name, False)

    def _kwargs(self) -> dict[str, Any]:
        """Those of the command line replace all of the config's."""
        return self._read(ARGS if "env_kwargs" in self.stated[ARGS] else CONFIG, "env_kwargs", _keywords)

    def _read(self, file: str, key: str, reader: Callable[[Any], T]) -> T:
        try:
            return reader(self.stated[file].get(key))
        except InputError as error:
            raise InputError(f"{self.folder / file}: {key}: {error}") from None


def run_of(path: Path) -> ZooRun | None:
    """The run that this folder holds, or that this zip belongs to."""
    if (folder := _settings_of(path)) is None:
        return None
    if not (folder / CONFIG).is_file():
        raise InputError(
            f"{folder} lacks the RL Zoo's {CONFIG}, which names the wrappers that the model needs."
        )
    args = (
        _stated(folder / ARGS) if (folder / ARGS).is_file() else {"env": re.sub("^ALE-", "ALE/", folder.name)}
    )
    return ZooRun(folder, {CONFIG: _stated(folder / CONFIG, args.get("env")), ARGS: args})


def final_model(folder: Path) -> Path | None:
    """The model that `enjoy` plays."""
    settings = _settings_of(folder)
    return model if settings and (model := folder / f"{settings.name}.zip").is_file() else None


def configs_near(model: Path) -> list[Path]:
    """Each config.yml that could be meant for this model, in its folder or the one above."""
    folder = model.absolute().parent
    below = [each.parent for each in folder.glob(f"*/{CONFIG}") if _ENV_ID.search(each.parent.name)]
    above = [each.parent for each in folder.parent.glob(f"*/{CONFIG}") if _is_named_for_run(each.parent)]
    own = [each for each in below + above if _holds_settings(each) or not _env_in(each / ARGS)]
    found = dict.fromkeys(each / CONFIG for each in [folder, *own, folder.parent])
    return [each for each in found if os.path.isfile(each)]  # noqa: PTH113 (It never raises.)


def keys_set_in(config: Path) -> list[str]:
    """Those that change how a model is played, at the top of the file or below the name of an env."""
    settings = None
    with suppress(InputError, OSError):  # It may be another tool's.
        settings = yaml_text.read(config, _Loader)
    if not isinstance(settings, dict):
        return []
    tables = [settings, *(each for each in settings.values() if isinstance(each, dict))]
    keys = [key for key in _READ[CONFIG] if key != "env_kwargs"]
    return [key for key in keys if any(each.get(key) for each in tables)]


def _settings_of(path: Path) -> Path | None:
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return None
    folder = path if path.is_dir() else path.parent
    found = _settings_in(folder)
    if not found and path.is_symlink() and path.exists() and (linked := _settings_of(path.resolve())):
        return linked
    if not found:  # A frozen policy has all its settings with it, wherever it lies.
        is_apart = any((folder / name).exists() for name in (CONFIG, "policy.json"))
        above = [] if is_apart else _settings_in(folder.resolve().parent)
        return above[0] if len(above) == 1 else None
    if (own := folder / path.stem) in found and not path.is_dir():
        return own
    if found[1:] and not path.is_dir():
        names = " and ".join(each.name for each in found[:2])
        raise InputError(
            f"{path} lies beside the RL Zoo's settings for {names}. Keep each run in its own folder."
        )
    return found[0] if len(found) == 1 else None


def _settings_in(folder: Path) -> list[Path]:
    if _env_in(folder / ARGS):
        return [folder]
    found = sorted({file.parent for name in _READ for file in folder.glob(f"*/{name}")})
    return [each for each in found if _holds_settings(each)]


def _holds_settings(folder: Path) -> bool:
    """For the models in the folder above. One that has a zip may be a run of its own instead."""
    env, is_named = _env_in(folder / ARGS), _is_named_for_run(folder)
    if not any(folder.glob("*.zip")):
        return bool(env) or is_named
    is_from_hub = not is_named and any(folder.glob(f"*-{glob.escape(folder.name)}.zip"))
    return env is not None and env.replace("/", "-") == folder.name and not is_from_hub


def _is_named_for_run(folder: Path) -> bool:
    """The Zoo names this folder, the run's folder and the final model for the env."""
    run, name = folder.absolute().parent, folder.name
    return bool(_ENV_ID.search(name)) and (run.name.startswith(f"{name}_") or (run / f"{name}.zip").exists())


def _env_in(args: Path) -> str | None:
    """Other tools write an args.yml too, but the Zoo's is an OrderedDict that names the env."""
    with suppress(OSError), args.open("rb") as file:
        start = file.read(2**16).decode(errors="replace")
        if "apply:collections.OrderedDict" in start and (
            found := re.search(r"- - env\s+(?:- )?(\S+)", start)
        ):
            return found[1]
    return None


@dataclass(frozen=True)
class _Unbuilt:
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
        return _Unbuilt(tag)
    try:
        pairs: Any = next(iter(loader.construct_sequence(node, deep=True)), [])
        if len(mapping := dict(pairs)) == len(pairs):
            return mapping
    except (TypeError, ValueError):
        pass
    raise yaml.MarkedYAMLError(
        None, None, "expected pairs of a key and a value, each key once", node.start_mark
    )


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _from_python)


def _stated(path: Path, env: Any = None) -> dict[str, Any]:
    settings = yaml_text.read(path, _Loader)
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected the RL Zoo's settings, but found {brief(settings)}.")
    if isinstance(env, str) and isinstance(settings.get(env), dict):  # As in the Zoo's hyperparams files.
        settings = settings[env]
    elif env and not settings.keys() & set(_READ[CONFIG]):
        tables = {key: each for key, each in settings.items() if key == "atari" or _ENV_ID.search(str(key))}
        if any(isinstance(each, dict) and each.keys() & set(_READ[CONFIG]) for each in tables.values()):
            notices.warn(
                f"{path} is not used: it has settings for {brief(list(tables))}, but none for {env}."
            )
    stated = {key: settings[key] for key in _READ[path.name] if settings.get(key) is not None}
    for key in {"env_wrapper", "vec_env_wrapper"} & stated.keys():
        stated[key] = list(
            map(_by_name, stated[key] if isinstance(stated[key], list | tuple) else [stated[key]])
        )
    for key, value in stated.items():
        if unbuilt := next(_unbuilt_in(value), None):
            raise InputError(
                f"{path}: {key}: {unbuilt} would have to be run, and only plain values are read."
            )
    return stated


def _by_name(wrapper: Any) -> Any:
    """A config that was written in Python may hold the class itself."""
    if isinstance(wrapper, dict):
        return {_by_name(key): value for key, value in wrapper.items()}
    is_class = isinstance(wrapper, _Unbuilt) and wrapper.tag.startswith("name:")
    return wrapper.tag.removeprefix("name:") if is_class else wrapper


def _unbuilt_in(value: Any) -> Iterator[_Unbuilt]:
    if isinstance(value, _Unbuilt):
        yield value
    elif isinstance(value, dict | list | tuple | set):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _unbuilt_in(part)


def _env_id(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise InputError(f"{brief(value)} is not allowed. Expected the id of the env.")
    return value


def _keywords(value: Any) -> dict[str, Any]:
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise InputError(f"{brief(value)} is not allowed. Expected a mapping of names to values.")
    return {key: part for key, part in (value or {}).items() if (key, part) != ("render_mode", "human")}


def _names(value: Any) -> list[str]:
    if value is not None and not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise InputError(f"{brief(value)} is not allowed. Expected a list of modules.")
    return value or []


def _frames(value: Any) -> int:
    if value is not None and (type(value) is not int or not 0 <= value <= _MOST_FRAMES):
        raise InputError(f"{brief(value)} is not allowed. Expected a whole number up to {_MOST_FRAMES}.")
    return value or 1


def _normalizes(value: Any) -> bool:
    """Whether observations were. The value may be Python's text for VecNormalize's arguments."""
    settings = value
    if isinstance(value, str):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            match ast.parse(value.strip(), mode="eval").body:
                case ast.Call(ast.Name("dict"), [], keywords):
                    settings = {each.arg: ast.literal_eval(each.value) for each in keywords}
                case literal:
                    settings = ast.literal_eval(literal)
    if isinstance(settings, dict) and None not in settings:
        settings = settings.get("norm_obs", True)
    if not isinstance(settings, int | None):
        raise InputError(
            f"{brief(value)} is not allowed. Expected true, false, or plain values as in "
            "dict(norm_obs=True, norm_reward=False). It is never run."
        )
    return bool(settings)


def _with_package(name: str, packages: list[str]) -> str:
    """As `module:Env-v0`, so that a replay in another process finds it."""
    if not packages or ":" in name:
        return name
    for package in packages:
        try:
            references.import_module(package)
        except InputError:
            return f"{package}:{name}"  # Making the env will say why.
    entry = ""
    with suppress(InputError):
        entry = references.name_of(find_env(name).entry_point)
    owner = next((each for each in packages if entry.startswith(each.partition(".")[0])), packages[0])
    return f"{owner}:{name}"
