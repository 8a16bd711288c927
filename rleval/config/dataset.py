"""The settings for reading and storing datasets."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import WithJsonSchema

from rleval.catalog import FORMATS
from rleval.config import moments
from rleval.config.base import Problem, Settings
from rleval.config.fields import (
    AS_TEXT,
    NO_CREDENTIALS,
    Code,
    Flag,
    Name,
    OneAgent,
    callable_code,
    check,
    path_or_url,
    require,
)
from rleval.errors import InputError, brief, not_allowed
from rleval.usercode import references

_FORMATS = ("auto", *FORMATS)


def _format(value: Any) -> Any:
    if callable(value) or references.is_reference(value):
        return callable_code(value)
    if value not in _FORMATS:
        raise InputError(f"{not_allowed(value, _FORMATS)} A reader of your own is 'module:name'.")
    return value


_FORMAT_SCHEMA = WithJsonSchema({"anyOf": [{"enum": list(_FORMATS)}, {"type": "string", "pattern": ".:."}]})
DatasetFormat = Annotated[Any, check(_format), AS_TEXT[0], _FORMAT_SCHEMA]

Role = Literal[
    "episode",
    "agent",
    "step",
    "time",
    "obs",
    "action",
    "reward",
    "terminated",
    "truncated",
    "done",
    "action_prob",
    "action_logp",
    "action_mask",
    "next_obs",
]


def _column_names(value: Any) -> Any:
    if value is None:
        return None
    names = value if isinstance(value, list | tuple) else [value]
    are_names = names and all(isinstance(name, str | int) for name in names)
    require(are_names, value, "a column's name, or a list of them")
    return value


def _only_agent_absent(columns: dict[str, Any]) -> dict[str, Any]:
    """`agent: null` says that a column of that name means something else."""
    for role in columns.keys() - {"agent"}:
        require(columns[role] is not None, {role: None}, "a column's name, or a list of them")
    return columns


def _category_names(value: Any) -> Any:
    names = value.tolist() if hasattr(value, "tolist") else value
    require(isinstance(names, list | tuple | range) and names, value, "a list of names")
    for name in names:
        is_name = isinstance(name, str | int) and not isinstance(name, bool)
        require(is_name, name, "a whole number, or text in quotes")
    if len(set(map(str, names))) < len(names):
        raise InputError(f"{brief(value)} lists a name twice.")
    return list(names)


def is_of_run(path: object) -> bool:
    return isinstance(path, str) and path.startswith("runs:/")


def _paths(value: Any) -> str | list[str]:
    if not isinstance(value, list | tuple):
        return value if is_of_run(value) else path_or_url(value)
    require(value, [], "at least one path")
    return [each if is_of_run(each) else path_or_url(each) for each in value]


_PATH_LIST = {"type": "array", "items": {"type": "string"}, "minItems": 1}
DatasetPaths = Annotated[
    Any, check(_paths), NO_CREDENTIALS, WithJsonSchema({"anyOf": [{"type": "string"}, _PATH_LIST]})
]


class Reading(Settings):
    """How to read logged episodes."""

    format: DatasetFormat = "auto"
    """The format, or `module:function` that takes the path and returns episodes."""
    columns: Annotated[dict[Role, Annotated[Any, check(_column_names)]], check(_only_agent_absent)] | None = (
        None
    )
    """For a table: which column, or list of columns, holds the observation, the action and so on."""
    categories: dict[str, Annotated[Any, check(_category_names)]] | None = None
    """For a table: all the values of `action` or of an `obs` or `info.` column, in their order."""
    policy_id: Name | None = None
    """For a multi-agent log: whose episodes to read."""
    agent: OneAgent = None
    """For a log of several agents: the one whose own log to read."""
    normalize_actions: Flag | None = None
    """Whether continuous actions are in units of [-1, 1]. By default, only in RLlib's formats."""
    normalized_observations: Flag | None = None
    """Whether the logged observations are already normalised. By default this is detected from the log."""
    since: moments.Moment = None
    """For a table: keep the episodes that start then or later, as in `2026-03-01`, or `7d` for a week ago."""
    until: moments.Moment = None
    """For a table: keep the episodes that start before then."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if moments.are_reversed(data.get("since"), data.get("until")):
            yield ("until",), "it must be later than `since`. The window ends just before `until`."

    def at(self, now: datetime) -> Self:
        """With a fixed time in place of one such as `7d`."""
        ends = {"since": self.since, "until": self.until}
        return self.model_copy(update={name: moments.fixed(each, now) for name, each in ends.items() if each})


class DatasetConfig(Reading):
    """Logged episodes, and how to read them. In a config, a bare path will do.

    Example:
        >>> from rleval.config import DatasetConfig
        >>> DatasetConfig(path="runs:/0123abcd/datasets/collected").format
        'auto'
    """

    shorthand = "path"

    path: DatasetPaths
    """A file, a folder or a glob, by path or URL, `runs:/<id>/datasets/<name>`, or a list of these."""


class StorageConfig(Settings):
    """Your own way of storing the datasets of a run, for infos that Parquet cannot hold.

    Example:
        >>> from rleval.config import StorageConfig
        >>> import pickle
        >>> storage = StorageConfig(
        ...     writer=lambda dataset, path: path.write_bytes(pickle.dumps(list(dataset))),
        ...     reader=lambda path: pickle.loads(path.read_bytes()),
        ... )
    """

    writer: Code | None = None
    """`module:function(dataset, path)`, which writes the dataset to that path."""
    reader: Code | None = None
    """`module:function(path)`, which returns the dataset or its episodes."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if data.get("writer") is not None and data.get("reader") is None:
            yield ("reader",), "a writer needs the reader that reads what it wrote."
        if data.get("reader") is not None and data.get("writer") is None:
            advice = "For a log from elsewhere, set the dataset's `format`."
            yield ("writer",), f"a reader needs its writer. {advice}"
