"""The settings of a suite: its tasks, and which other settings it can honour."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from rleval.config.base import Problem, listed, written
from rleval.config.env import EnvConfig
from rleval.config.fields import Name, Number, base_folder
from rleval.config.policy import Unchecked
from rleval.config.policy_urls import as_local
from rleval.config.suite_paths import PathPattern, ZooFolder, is_pattern, zoo_folders
from rleval.errors import InputError, not_allowed

STATISTICS = ("iqm", "mean", "median")

_HONOURED = {
    "": (
        *("name", "seed", "gamma", "confidence", "metrics", "suite", "policies", "evaluate", "gate"),
        *("missing_runs", "schedule", "trigger", "notify", "execution", "storage", "code_paths"),
    ),
    "evaluate": ("duration", "unit", "mode", "epsilon", "seeds", "hooks", "keep", "env"),
    "gate": ("candidate", "baseline", "metric", "statistic", "direction", "margin", "confidence"),
}
"""By section. Any other setting is refused, and so is a new one until it is listed here."""
_STAGES = ("collect", "train", "ope")
_NOT_SEQUENTIAL = "a suite's gate counts training runs. Set `evaluate.duration` for the episodes of each."
_WHY_NOT = {
    "env": "`suite` stands in place of `env`. To change every task, use `evaluate.env`.",
    "agents": "a suite has no seats or opponents. Each run plays all the agents of a task.",
    "evaluate.variants": "in a suite, make each variant a task of its own.",
    "gate.promote": "a suite's gate compares methods, and has no champion to promote.",
    "gate.seed": "a suite's gate plays no episodes of its own. Set the top-level `seed`.",
    **dict.fromkeys(("gate.min_episodes", "gate.max_episodes", "gate.unseen_rate"), _NOT_SEQUENTIAL),
}
_ONE_PATH = (
    "a pattern of training runs cannot stand for one member of a team. Make it the `source`, for a run's "
    "folder, with a `loader` that returns `rleval.load_policy({agent: ...})`."
)
_ONE_ENV = "this is for a config with one `env`, and a suite cannot honour it."


class TaskConfig(EnvConfig):
    """One task of a suite: an env, and the scale of its scores. In a config, a bare id will do.

    Example:
        >>> from rleval.config import TaskConfig
        >>> TaskConfig(id="Pendulum-v1", normalize=[-1200, -200]).env.id
        'Pendulum-v1'
    """

    normalize: tuple[Number, Number] | None = None
    """`[low, high]`: the scores that count as 0 and as 1, such as a random policy's and an expert's."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        yield from super().conflicts(data)
        match data.get("normalize"):
            case [int() | float() as low, int() | float() as high] if low >= high:
                yield ("normalize",), f"in [low, high], {low:g} must be below {high:g}."

    @property
    def env(self) -> EnvConfig:
        """The task without its scale."""
        return EnvConfig.model_construct(**{name: getattr(self, name) for name in EnvConfig.model_fields})


def _by_name(tasks: Any) -> Any:
    if isinstance(tasks, list | tuple) and all(isinstance(each, str) for each in tasks):
        return {each: each for each in tasks}
    if isinstance(tasks, Mapping):  # A task with nothing after it is named by its id.
        return {name: name if task is None else task for name, task in tasks.items()}
    return tasks


Suite = Annotated[dict[Name, TaskConfig], BeforeValidator(_by_name)]
"""Empty where the RL Zoo's folders say which tasks there are."""


def prepared(data: dict[str, Any]) -> dict[str, Any]:
    """The settings of a whole config, whose stages are mappings by now, with what a suite implies."""
    data = dict(data)
    if data.get("suite") is False or (data.get("suite") is None and data.get("env") is not None):
        data.pop("suite", None)
    elif data.get("suite", _is_zoo_suite(data)) in (None, True):
        data["suite"] = {}
    if isinstance(data.get("policies"), list | tuple):
        data["policies"] = list(map(_with_pattern, data["policies"]))
    if "suite" in data and (gate := written(data.get("gate"))):
        data["gate"] = {"statistic": STATISTICS[0]} | gate
    return data


def _source_of(entry: Any) -> Any:
    return written(entry).get("source", entry)


def _sources(data: dict[str, Any]) -> list[Any]:
    return list(map(_source_of, data["policies"])) if isinstance(data.get("policies"), list | tuple) else []


def _is_zoo_suite(data: dict[str, Any]) -> bool:
    """Whether the policies are in a log folder of the RL Zoo, and nothing asks for one env."""
    if any(data.get(key) is not None for key in ("env", "collect", "train", "ope")):
        return False
    named = [each for each in _sources(data) if isinstance(each, str | os.PathLike) and not is_pattern(each)]
    with suppress(OSError, ValueError, InputError):
        paths = [Path(as_local(each)).expanduser() for each in named]
        return any(
            zoo_folders(base_folder() / each) and not ZooFolder.at(base_folder() / each) for each in paths
        )
    return False


def _with_pattern(entry: Any) -> Any:
    """A pattern is no path, and `suite_problems` checks it."""
    if not is_pattern(source := _source_of(entry)):
        return entry
    with suppress(InputError):
        source = PathPattern.checked(source).text
    return written(entry) | {"source": Unchecked(source)}


def suite_problems(data: dict[str, Any]) -> Iterator[Problem]:
    """Of a config with or without a suite, as it is written."""
    gate, has_suite = written(data.get("gate")), "suite" in data
    for place, source in enumerate(_sources(data)):
        if is_pattern(source) and not has_suite:
            yield ("policies", place), "a pattern of training runs needs `suite` in place of `env`."
        elif is_pattern(source):
            try:
                PathPattern.checked(source)
            except InputError as error:
                yield ("policies", place, "source"), str(error)
    for place, entry in enumerate(listed(data.get("policies"))):
        if any(is_pattern(_source_of(each)) for each in written(entry.get("agents")).values()):
            yield ("policies", place, "agents"), _ONE_PATH
    for role in ("candidate", "baseline"):
        if gate.get(role) is not None and not has_suite:
            yield ("gate", role), "this names a method of a suite. Put `suite` in place of `env`."
        elif gate.get(role) is None and has_suite and "gate" in data:
            yield ("gate", role), "a suite's gate compares two methods, so this setting is required."
    if not has_suite:
        if data.get("missing_runs") == "warn":
            yield ("missing_runs",), "this is about the training runs of a suite, and there is no `suite`."
        return
    for section, honoured in _HONOURED.items():
        for key, value in (written(data.get(section)) if section else data).items():
            is_off = value is None or value is False or (value in ([], {}) and key not in _STAGES)
            if key not in honoured and not is_off:
                path = (section, key) if section else (key,)
                yield path, _WHY_NOT.get(".".join(path), _ONE_ENV)
    scaled = {name: written(task).get("normalize") for name, task in written(data["suite"]).items()}
    for name in (name for name in scaled if scaled[name] is None and any(scaled.values())):
        yield ("suite", name, "normalize"), "give every task one, or none. [0, 1] leaves scores as they are."
    if written(written(data.get("evaluate")).get("env")).get("id") is not None:
        yield ("evaluate", "env", "id"), "every task would be this env. Name envs under `suite`."
    for place, entry in enumerate(listed(data.get("policies"))):
        if entry.get("select") == "new":
            yield (
                ("policies", place, "select"),
                "a suite judges all its runs, and by itself plays only new ones.",
            )
    if gate.get("statistic", STATISTICS[0]) not in STATISTICS:
        yield ("gate", "statistic"), f"over training runs, {not_allowed(gate['statistic'], STATISTICS)}"
    if gate.get("candidate") is not None and gate["candidate"] == gate.get("baseline"):
        yield ("gate", "baseline"), "it is the same method as the candidate."


def only_honoured(dump: dict[str, Any]) -> dict[str, Any]:
    """Without the defaults that a suite has no use for, so that the record shows none and loads again."""
    kept = {key: part for key, part in dump.items() if key in _HONOURED[""]}
    for section in ("evaluate", "gate"):
        if isinstance(settings := kept.get(section), dict):
            kept[section] = {key: part for key, part in settings.items() if key in _HONOURED[section]}
    return kept
