"""A run of the RL Zoo: what its config.yml and args.yml say about playing, as its `enjoy` reads them."""

import ast
import glob
import os
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from rleval.config.base import written
from rleval.config.env import EnvConfig, with_successor
from rleval.config.env_ids import VELOCITIES, find_env
from rleval.config.fields import as_glob, base_folder, require
from rleval.config.policy_urls import as_local
from rleval.config.zoo import settings_files, wrappers
from rleval.config.zoo.finding import settings_folder
from rleval.config.zoo.settings_files import ARGS, CONFIG
from rleval.errors import InputError
from rleval.runtime import files, notices, urls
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
        task = with_successor({"id": self._env_id, "kwargs": self.kwargs()})
        return task | {"id": _with_package(task["id"], self._read(ARGS, "gym_packages", _names))}

    def env(self) -> EnvConfig:
        """The env with its wrappers. Unchecked, as a policy can be estimated or served with no simulator."""
        listed = [wrappers.ours("MaskVelocityWrapper", {})] if self._hides_velocities else []
        listed += self._read(CONFIG, "env_wrapper", wrappers.env_wrappers)
        listed += self._read(CONFIG, "vec_env_wrapper", wrappers.vec_env_wrappers)
        if self.frame_stack > 1 and not self.normalizes:  # Frames that are normalised are stacked after that.
            listed.append(wrappers.ours("FrameStack", {"n_stack": self.frame_stack}))
        if (evaluated := self._read(ARGS, "eval_env_kwargs", _keywords)) and evaluated != self.kwargs():
            notices.warn(
                f"During its training, {self._env_id} was evaluated with eval_env_kwargs {evaluated}. As "
                "in the Zoo's `enjoy`, the policy's env has the kwargs that it was trained with. For the "
                "others, set `env.kwargs`."
            )
        return EnvConfig.model_construct(**self.task(), wrappers=listed)

    def changes_to_play(self) -> list[Any]:
        """The settings, other than statistics, that make the model act unlike its bare zip."""
        keys = ("env_wrapper", "vec_env_wrapper", "frame_stack")
        changes = [self._hides_velocities, self.kwargs(), *map(self.stated[CONFIG].get, keys)]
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

    def kwargs(self) -> dict[str, Any]:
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
    by_name = {"env": re.sub("^ALE-", "ALE/", folder.name)}
    args = settings_files.read(folder / ARGS) if (folder / ARGS).is_file() else by_name
    return ZooRun(folder, {CONFIG: settings_files.read(folder / CONFIG, args.get("env")), ARGS: args})


def shared_task(policies: Iterable[Any]) -> dict[str, Any] | None:
    """For a config with no env: the id and kwargs on which all the runs among its policies must agree."""
    runs = {run.folder: run for path in _paths(policies) if (run := run_of(path))}
    tasks = [(folder, run.task()) for folder, run in runs.items()]
    for folder, task in tasks[1:]:
        if task != tasks[0][1]:
            raise InputError(
                f"{tasks[0][0]} is for {_in_words(tasks[0][1])}, but {folder} is for {_in_words(task)}, and "
                "their returns cannot be compared. Name the env for all, or give each a config of its own."
            )
    return tasks[0][1] if tasks else None


def _paths(policies: Iterable[Any]) -> Iterator[Path]:
    for policy in policies:
        source = written(policy).get("source", policy)
        if not isinstance(source, str | os.PathLike) or written(policy).get("loader"):
            continue
        given = Path(as_local(source)).expanduser()
        if urls.is_url(source) and glob.has_magic(str(given)) and not files.matching(given):
            given = Path(as_local(str(source).rpartition("/")[0]))  # It may have no model yet.
        if os.path.exists(base_folder() / given):  # noqa: PTH110 (A name that is too long is no error here.)
            yield base_folder() / given
        elif glob.has_magic(str(given)):
            pattern = as_glob(given)
            yield from files.matching(pattern) or files.matching(pattern.parent)  # It may have no model yet.


def _in_words(task: dict[str, Any]) -> str:
    return f"{task['id']} with {task['kwargs']}" if task["kwargs"] else str(task["id"])


def _id_text(value: Any) -> str:
    require(isinstance(value, str) and value, value, "the id of the env")
    return str(value)


def _keywords(value: Any) -> dict[str, Any]:
    is_mapping = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
    require(value is None or is_mapping, value, "a mapping of names to values")
    return {key: part for key, part in (value or {}).items() if (key, part) != ("render_mode", "human")}


def _names(value: Any) -> list[str]:
    is_list = isinstance(value, list) and all(isinstance(each, str) for each in value)
    require(value is None or is_list, value, "a list of modules")
    return value or []


def _frames(value: Any) -> int:
    is_count = type(value) is int and 0 <= value <= _MOST_FRAMES
    require(value is None or is_count, value, f"a whole number up to {_MOST_FRAMES}")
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
    expected = "true, false, or plain values as in dict(norm_obs=True, norm_reward=False). It is never run"
    require(isinstance(settings, int | None), value, expected)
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
