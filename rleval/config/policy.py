"""The settings that name a policy."""

import glob
import inspect
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, WithJsonSchema

from rleval.config import fields
from rleval.config.base import Problem, Settings, written
from rleval.config.fields import AS_TEXT, OUTPUTS, Code, Device, Name, Output, Positive, base_folder, check
from rleval.config.policy_formats import BY_SUFFIX, LOADER_ADVICE, format_of
from rleval.errors import InputError, brief, not_allowed
from rleval.runtime import remote, urls
from rleval.usercode import references

REGISTERED = re.compile(r"models:/([^/]+?)(?:@([\w-]+)|/(\d+))")
FOR_RLLIB = "it is for the folder of an RLlib checkpoint, with no `loader`."
_IN_PLACE_OF = {
    ".pkl": f"For an RLlib checkpoint, name its folder. {LOADER_ADVICE}",
    ".py": "Name the function or network in it as 'module:name', without '.py'.",
}


def is_registered(source: object) -> bool:
    """Whether it names a model in the registry, such as `models:/name@champion`."""
    return remote.scheme_of(source) == "models"


class Unchecked(str):
    """A source that need not exist: a glob that may match nothing yet, or a suite's pattern."""


def _watched(source: Any) -> Any:
    """Let a glob through if its folder exists: the trainer may not have written to it so far."""
    if urls.is_url(source := urls.as_given(source)):
        return source
    given = Path(source).expanduser()
    fixed = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), given.parts))
    if fixed == given or not (base_folder() / fixed).is_dir() or (base_folder() / given).exists():
        return source
    return Unchecked(fields.as_glob(given))


def _source(value: Any) -> Any:
    if isinstance(value, Unchecked):
        return str(value)
    if is_registered(value):
        if not REGISTERED.fullmatch(value):
            raise InputError(
                f"{brief(value)} is not of the form 'models:/name@champion' or 'models:/name/3'."
            )
        return value
    if references.is_reference(value) and not (base_folder() / value).exists():
        references.resolve(value)
        return value
    if isinstance(value, str | os.PathLike):
        return fields.path_or_url(value)
    is_data = value is None or isinstance(value, Real | list | tuple | Mapping)
    fields.require(not is_data, value, "a file or 'module:name'")
    return value


def _output_name(value: Any) -> Any:
    names = list(value) if isinstance(value, list | tuple) else [value]
    are_names = len(names) in (1, 2) and all(type(name) in (str, int) for name in names)
    fields.require(are_names, value, "a name, a position, or a pair of them")
    return names if names[1:] else names[0]


OutputName = Annotated[Any, check(_output_name), WithJsonSchema({"type": ["string", "integer", "array"]})]
PathOrFalse = Annotated[
    Any,
    check(lambda value: value if value is False else fields.path_or_url(value)),
    fields.NO_CREDENTIALS,
    WithJsonSchema({"anyOf": [{"type": "string"}, {"const": False}]}),
]
PolicySource = Annotated[Any, check(_source), *AS_TEXT]


_OF_MEMBERS = ("loader", "output", "output_name", "temperature", "normalization", "device")


def _unset(value: object) -> bool:
    return value is None


class PolicyConfig(Settings):
    """A policy, and how to load it. In a config, a bare source will do for a saved model.

    Example:
        >>> from rleval.config import PolicyConfig
        >>> champion = PolicyConfig(source="models:/cartpole@champion", temperature=0.5)
    """

    shorthand = "source"

    source: PolicySource = Field(default=None, exclude_if=_unset)
    """A saved model's path or URL, `models:/name@champion`, or `module:name` of a function, a class or a
    network."""
    loader: Code | None = None
    """`module:function` that takes the path of any file or folder, and returns a network or a function."""
    output: Output | None = None
    """What a function, a network or an exported file returns for a batch of observations."""
    output_name: OutputName | None = None
    """Which of an exported file's outputs to use, by name or position. For a Gaussian, a pair."""
    temperature: Positive | None = None
    """Divides Q-values, logits or log-probabilities before the softmax that `sample` draws from.
    By default 1, or what a champion or another saved policy was given."""
    normalization: PathOrFalse | None = None
    """A file of VecNormalize statistics. By default the one beside the model; false for none."""
    device: Device | None = None
    """Where its network computes. By default the CPU, or where a live network is; `auto` takes any GPU."""
    agents: Annotated[dict[Name, "PolicyConfig"], Field(min_length=1)] | None = Field(
        default=None, exclude_if=_unset
    )
    """In place of `source`, a team: a policy for each agent, by its name or a pattern such as `adversary_*`.
    The other settings here hold for each member that does not state its own."""
    modules: Annotated[dict[Name, Name], Field(min_length=1)] | None = Field(default=None, exclude_if=_unset)
    """For an RLlib checkpoint of several agents, the module that plays each, by its name or a pattern.
    It is needed unless there is one module, or the modules have the names of the agents."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        data = {key: value for key, value in data.items() if key != "source" or value is not None}
        if isinstance(data.get("source"), Mapping) and data["source"] and data.get("agents") is None:
            data["agents"] = data.pop("source")  # As in `load_policy`, whose source may be a team.
        data = data | {key: _by_text(data[key]) for key in ("agents", "modules") if key in data}
        if not isinstance(data.get("agents"), Mapping):
            return data
        shared = {key: data[key] for key in _OF_MEMBERS if data.get(key) is not None}
        members = {agent: shared | _stated(member) for agent, member in data["agents"].items()}
        kept = {key: value for key, value in data.items() if key not in shared or key == "device"}
        return kept | {"agents": members}

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """With other settings, which for a team are those of each member."""
        if self.agents is None:
            return self.model_copy(update=changes)
        members = {agent: each.changed(changes) for agent, each in self.agents.items()}
        return self.model_copy(update={"agents": members})

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        source, output, temperature = data.get("source"), data.get("output"), data.get("temperature")
        if source is None and data.get("agents") is None:
            advice = "" if data else " For a policy for each agent, put them under `agents`."
            yield ("source",), f"this setting is required.{advice}"
        elif source is not None and data.get("agents") is not None:
            yield ("agents",), "give this or `source`, not both. For an RLlib checkpoint, see `modules`."
        path = _path_of(source)
        if data.get("loader") is not None:
            if path is None and source is not None:
                yield ("loader",), "it is for a file, a folder or a glob, and the source is none of these."
        elif path and os.path.isfile(path) and not format_of(path):  # noqa: PTH113 (It never raises.)
            problem = f"the file type {not_allowed(path.suffix, BY_SUFFIX)}."
            yield ("source",), f"{path}: {problem} {_IN_PLACE_OF.get(path.suffix, LOADER_ADVICE)}"
        if data.get("modules") is not None and (data.get("loader") is not None or path is None):
            yield ("modules",), FOR_RLLIB
        if output is None and _is_bare(source):
            yield ("output",), f"say what the policy returns. ({OUTPUTS})"
        if output in ("actions", "gaussian", "squashed_gaussian") and temperature not in (None, 1):
            yield ("temperature",), f"it has no effect on a policy that returns {output}."


def settings_of(given: Any) -> Any:
    """In Python a mapping is a team, by agent, unless one of its keys is a setting of a policy."""
    is_team = isinstance(given, Mapping) and given and not given.keys() & PolicyConfig.model_fields.keys()
    return {"agents": given} if is_team else given


def _stated(member: Any) -> dict[str, Any]:
    return written(member) if isinstance(member, Mapping | Settings) else {"source": member}


def _by_text(by_agent: Any) -> Any:
    """An env may number its agents."""
    if not isinstance(by_agent, Mapping):
        return by_agent
    return {str(agent) if isinstance(agent, Integral) else agent: each for agent, each in by_agent.items()}


def _path_of(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike) or is_registered(str(source)):
        return None
    path = base_folder() / Path(urls.as_given(source)).expanduser()
    return None if references.is_reference(source) and not path.exists() else path


def is_plain_file(policy: PolicyConfig) -> bool:
    """Whether it is a file that rleval loads by itself, or a team of such."""
    if policy.agents:
        return all(map(is_plain_file, policy.agents.values()))
    return policy.loader is None and _path_of(policy.source) is not None


def _is_bare(source: Any) -> bool:
    """Whether `source` is a function or network that does not itself say what it returns."""
    if isinstance(source, str) and not references.is_reference(source):
        return False
    try:
        found = references.resolve(source)
    except InputError:
        return False
    return callable(found) and not inspect.isclass(found) and not states_output(found)


def states_output(code: object) -> bool:
    return hasattr(code, "output") or hasattr(code, "observation_space")


class PolicySelection(PolicyConfig):
    """Existing policies to evaluate. The source may be a glob or a folder.

    Example:
        >>> from rleval.config import PolicySelection
        >>> PolicySelection(source="*.zip", select="latest").select
        'latest'
    """

    name: Name | None = None
    """What to call it in the results. By default the name of the file."""
    select: Literal["all", "new", "latest"] = "all"
    """Every file that matches, those that no earlier run evaluated, or the one with the highest step."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        data = super().prepare(data)
        if data.get("select") not in ("new", "latest"):
            return data
        if isinstance(data.get("agents"), Mapping):
            return data | {"agents": {agent: _watching(each) for agent, each in data["agents"].items()}}
        return _watching(data)


def _watching(data: dict[str, Any]) -> dict[str, Any]:
    is_path = isinstance(data.get("source"), str | os.PathLike)
    return data | {"source": _watched(data["source"])} if is_path else data
