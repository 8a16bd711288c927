"""The base of every config model: it finds all mistakes at once and puts each into plain words."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from rleval.errors import ConfigError, brief, nearest, not_allowed

Problem = tuple[tuple[str | int, ...], str]
"""The path of a field, and what is wrong with it."""

P = ParamSpec("P")
R = TypeVar("R")

_UNKNOWN = "unknown setting."
_OTHER_TOOLS_NAMES = {
    "deterministic": "mode",
    "episodes": "duration",
    "explore": "mode",
    "n_eval_episodes": "duration",
    "total_timesteps": "timesteps",
}
"""What users of other tools write, and the setting that they mean."""

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping of names to values",
    "finite_number": "a finite number",
    "float_type": "a number",
    "greater_than": "a number above {gt:g}",
    "greater_than_equal": "at least {ge}",
    "int_type": "a whole number",
    "less_than": "a number below {lt:g}",
    "less_than_equal": "at most {le}",
    "list_type": "a list",
    "string_type": "text",
    "too_short": "at least one entry",
}


class Settings(BaseModel):
    """A group of settings. Building one with mistakes raises `ConfigError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
    shorthand: ClassVar[str | None] = None
    """The field that a bare value stands for, as in `env: CartPole-v1`."""

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise _config_error(error) from None

    # Without this mark pydantic builds nested models through `__init__`, and their paths are lost.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def parse(cls, data: object, where: str = "") -> Self:
        """Check `data`. Each line of an error starts with `where`, such as the name of the file."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _config_error(error, where) from None

    @classmethod
    def of_options(cls, **options: Any) -> Self:
        """From the arguments of a public function, whose types are wider than the fields'."""
        return cls.parse(options)

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Fill in what follows from other settings, before the fields are checked."""
        return data

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterable[Problem]:
        """Mistakes that involve several fields. `data` is as written, so its values may be wrong too."""
        return ()

    @model_validator(mode="wrap")
    @classmethod
    def _find_all_mistakes(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, cls):
            return data
        if isinstance(data, Settings):
            data = written(data)
        elif cls.shorthand and data is not None and not isinstance(data, Mapping):
            data = {cls.shorthand: data}
        if not isinstance(data, Mapping):
            names = ", ".join(cls.model_fields)
            raise ValueError(f"{brief(data)} is not allowed. Expected a mapping of settings. ({names})")
        problems = list(unknown_keys(data, cls.model_fields))
        known = cls.prepare({key: value for key, value in data.items() if key in cls.model_fields})
        try:
            model = handler(known)
        except ValidationError as error:
            problems += problems_of(error)
        problems += cls.conflicts(known)
        if problems:
            raise _validation_error([(path, cls._reworded(path, words)) for path, words in problems])
        return model

    @classmethod
    def homes_of(cls, key: str) -> list[str]:
        """The full paths of the settings that have this name, where one may be put in the wrong section."""
        return []

    @classmethod
    def _reworded(cls, path: tuple[str | int, ...], words: str) -> str:
        """A real setting in the wrong section is no misspelling, and the nearest name would mislead."""
        if words.startswith(_UNKNOWN) and len(path) <= 2 and (homes := cls.homes_of(str(path[-1]))):
            return f"{_UNKNOWN} Did you mean {' or '.join(homes)}? {words[words.rindex('(') :]}"
        return words


def written(section: object) -> dict[str, Any]:
    """The settings that a section states, whether it is a model or still a mapping."""
    if isinstance(section, Settings):
        return {name: value for name, value in section if name in section.model_fields_set}
    return dict(section) if isinstance(section, Mapping) else {}


def listed(sections: object) -> list[dict[str, Any]]:
    """What each of a list of sections states. Anything else is a mistake that its field reports."""
    return list(map(written, sections)) if isinstance(sections, list | tuple) else []


def unknown_keys(keys: Iterable[Any], allowed: Iterable[str]) -> Iterator[Problem]:
    names = list(allowed)
    for key in keys:
        if key not in names:
            meant = _OTHER_TOOLS_NAMES[key] if _OTHER_TOOLS_NAMES.get(key) in names else key
            yield (str(key),), f"{_UNKNOWN}{nearest(meant, names)} ({', '.join(names)})"


def problems_of(error: ValidationError) -> list[Problem]:
    return [
        (tuple(part for part in each["loc"] if part != "[key]"), _in_words(each)) for each in error.errors()
    ]


def _in_words(detail: ErrorDetails) -> str:
    kind, given, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "literal_error":
        return not_allowed(given, re.findall(r"'([^']*)'", context["expected"]))
    if kind == "missing":
        return "this setting is required."
    if kind == "value_error":
        return str(context["error"])
    if kind == "mistake":
        return str(context["words"])
    expected = f"Expected {_EXPECTED[kind].format(**context)}" if kind in _EXPECTED else detail["msg"]
    return f"{brief(given)} is not allowed. {expected}."


def _validation_error(problems: list[Problem]) -> ValidationError:
    mistake = functools.partial(PydanticCustomError, "mistake", "{words}")
    details = [InitErrorDetails(type=mistake({"words": words}), loc=at, input=None) for at, words in problems]
    return ValidationError.from_exception_data("settings", details)


def _config_error(error: ValidationError, where: str = "") -> ConfigError:
    parts = ((where, ".".join(map(str, path)), words) for path, words in problems_of(error))
    return ConfigError(*(": ".join(filter(None, line)) for line in parts))


class UnknownOptionError(ConfigError, TypeError):
    """A function was given a keyword that it does not have."""


def checked_options(function: Callable[P, R]) -> Callable[P, R]:
    """Answer a misspelt keyword argument like a misspelt key in a config."""
    allowed = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if problems := [f"{path[0]}: {words}" for path, words in unknown_keys(kwargs, allowed)]:
            raise UnknownOptionError(*problems)
        return function(*args, **kwargs)

    return checked
