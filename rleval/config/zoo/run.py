"""A run of the RL Zoo: what its config.yml and args.yml say about playing, as its `enjoy` reads them."""

import ast
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from rleval.config.env import EnvConfig, with_successor
from rleval.config.env_ids import VELOCITIES, find_env
from rleval.config.zoo import settings_files, wrappers
from rleval.config.zoo.finding import settings_folder
from rleval.config.zoo.settings_files import ARGS, CONFIG
from rleval.errors import InputError, brief
from rleval.runtime import notices
from rleval.usercode import references

T = TypeVar("T")

_MOST_FRAMES = 1000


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
        task = with_successor({"id": self._env_id, "kwargs": self._kwargs()})
        return task | {"id": _with_package(task["id"], self._read(ARGS, "gym_packages", _names))}

    def env(self) -> EnvConfig:
        """The env with its wrappers. Unchecked, as a policy can be estimated or served with no simulator."""
        listed = [wrappers.ours("MaskVelocityWrapper")] if self._hides_velocities else []
        listed += self._read(CONFIG, "env_wrapper", wrappers.env_wrappers)
        listed += self._read(CONFIG, "vec_env_wrapper", wrappers.vec_env_wrappers)
        if self.frame_stack > 1 and not self.normalizes:  # Frames that are normalised are stacked after that.
            listed.append(wrappers.ours("FrameStack", n_stack=self.frame_stack))
        if (evaluated := self._read(ARGS, "eval_env_kwargs", _keywords)) and evaluated != self._kwargs():
            notices.warn(
                f"During its training, {self._env_id} was evaluated with eval_env_kwargs {evaluated}. As "
                "in the Zoo's `enjoy`, the policy's env has the kwargs that it was trained with. For the "
                "others, set `env.kwargs`."
            )
        return EnvConfig.model_construct(**self.task(), wrappers=listed)

    def changes_to_play(self) -> list[Any]:
        """The settings, other than statistics, that make the model act unlike its bare zip."""
        keys = ("env_wrapper", "vec_env_wrapper", "frame_stack")
        changes = [self._hides_velocities, self._kwargs(), *map(self.stated[CONFIG].get, keys)]
        return list(filter(None, changes))

    def write(self, folder: Path) -> None:
        """Write both files into the folder of the model, as the Zoo does for a model hub."""
        for name, settings in self.stated.items():
            (folder / name).write_text(yaml.dump(OrderedDict(settings), sort_keys=False), encoding="utf-8")

    @property
    def _hides_velocities(self) -> bool:
        """Whether the env is one that the Zoo registers itself, such as `CartPoleNoVel-v1`."""
        return self._env_id != self._read(ARGS, "env", _id_text)

    @property
    def _env_id(self) -> str:
        return re.sub(rf"^({'|'.join(VELOCITIES)})NoVel(-v\d+)$", r"\1\2", self._read(ARGS, "env", _id_text))

    def _kwargs(self) -> dict[str, Any]:
        """The env's kwargs. Those of the command line replace all of the config's."""
        return self._read(ARGS if "env_kwargs" in self.stated[ARGS] else CONFIG, "env_kwargs", _keywords)

    def _read(self, file: str, key: str, reader: Callable[[Any], T]) -> T:
        try:
            return reader(self.stated[file].get(key))
        except InputError as error:
            raise InputError(f"{self.folder / file}: {key}: {error}") from None


def run_of(path: Path) -> ZooRun | None:
    """The run that this folder holds, or that this zip belongs to."""
    if (folder := settings_folder(path)) is None:
        return None
    if not (folder / CONFIG).is_file():
        raise InputError(
            f"{folder} lacks the RL Zoo's {CONFIG}, which names the wrappers that the model needs."
        )
    args = (
        settings_files.read(folder / ARGS)
        if (folder / ARGS).is_file()
        else {"env": re.sub("^ALE-", "ALE/", folder.name)}
    )
    return ZooRun(folder, {CONFIG: settings_files.read(folder / CONFIG, args.get("env")), ARGS: args})


def _id_text(value: Any) -> str:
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
