"""The kinds of value that settings take, each with its check."""

import glob
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, Strict, WithJsonSchema
from pydantic_core import to_jsonable_python

from rleval.catalog import ESTIMATORS
from rleval.errors import InputError, brief, nearest, not_allowed
from rleval.runtime import files, masking, urls
from rleval.usercode import references

Unit = Literal["episodes", "timesteps"]
Mode = Literal["greedy", "sample"]
Output = Literal["probs", "logits", "q_values", "actions", "gaussian", "squashed_gaussian"]
Device = Literal["cpu", "cuda", "mps", "auto"]
Reduction = Literal["sum", "mean", "min", "max", "last"]
if TYPE_CHECKING:
    Estimator = str
else:
    Estimator = Literal[*ESTIMATORS]

OUTPUTS = ", ".join(get_args(Output))
HOOK_METHODS = ("on_episode_start", "on_episode_step", "on_episode_end", "on_result")

_folder: ContextVar[Path | None] = ContextVar("rleval_config_folder", default=None)


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Read the relative paths of any config built inside this block from `folder`."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def base_folder() -> Path:
    return _folder.get() or Path.cwd()


def as_glob(pattern: Path) -> Path:
    """An absolute glob, in which any `[` or `*` in the name of the config's folder stands for itself."""
    return Path(glob.escape(str(base_folder()))) / pattern


def check(function: Callable[[Any], Any]) -> AfterValidator:
    """A validator whose `InputError` is listed with the other mistakes."""

    def validate(value: Any) -> Any:
        try:
            return function(value)
        except InputError as error:
            raise ValueError(str(error)) from error

    return AfterValidator(validate)


def require(is_met: object, value: object, expected: str) -> None:
    if not is_met:
        raise InputError(f"{brief(value)} is not allowed. Expected {expected}.")


def _agent_name(value: Any) -> str:
    """An env or a log may number its agents."""
    is_name = isinstance(value, str | Integral) and not isinstance(value, bool) and value != ""
    require(is_name, value, "the name or the number of an agent")
    return str(value)


OneAgent = Annotated[
    Annotated[Any, check(_agent_name), WithJsonSchema({"type": ["string", "integer"]})] | None,
    Field(exclude_if=lambda agent: agent is None),
]


def plain(value: Any) -> Any:
    """Any setting as JSON data for the record: secrets are masked, and code goes by its name."""
    if isinstance(value, str):
        return masking.without_passwords(value)
    if isinstance(value, Mapping):
        return {
            str(key): masking.MASK if masking.is_secret(key, part) else plain(part)
            for key, part in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if hasattr(value, "tolist") and not callable(value):
        return value.tolist()
    return to_jsonable_python(value, fallback=references.name_of, bytes_mode="base64")


def _whole(value: Any) -> Any:
    """Let numpy's integers and `1e5` through. True, 2.5 and "3" stay as they are, to be refused."""
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    return int(value) if is_whole else value


def _real(value: Any) -> Any:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else value


def existing(value: Any) -> str:
    """The absolute form of a path or glob that matches something."""
    require(isinstance(value, str | os.PathLike) and str(value), value, "a path")
    given = Path(value).expanduser()
    for path in (base_folder() / given, as_glob(given)):
        try:
            if files.matching(path):
                return str(path)
        except OSError as error:
            raise InputError(f"{brief(str(given))} cannot be read: {error.strerror}.") from error
    path = base_folder() / given
    beside = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    problem = "matches no file" if glob.has_magic(str(given)) else "does not exist"
    raise InputError(f"{path} {problem}.{nearest(path.name, beside, 0.7)}")


def path_or_url(value: Any) -> str:
    """No store is asked here, since one that is down is no mistake in the config."""
    value = urls.as_given(value)
    return urls.checked(value) if urls.is_url(value) else existing(value)


def without_credentials(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(without_credentials, value))
    return urls.shown(value) if isinstance(value, str) else value


def callable_code(value: Any) -> Any:
    require(callable(references.resolve(value)), value, "a function or class, as 'module:name'")
    return value


def _hook(value: Any) -> Any:
    hook = references.resolve(value)
    methods = [name for name in dir(hook) if name.startswith("on_") and callable(getattr(hook, name))]
    for name in methods:
        if name not in HOOK_METHODS:
            raise InputError(f"{references.name_of(value)}: the method {not_allowed(name, HOOK_METHODS)}")
    if not methods:
        raise InputError(f"{references.name_of(value)} has none of the methods {', '.join(HOOK_METHODS)}.")
    return value


def keywords_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


AS_TEXT = (PlainSerializer(references.name_of, when_used="json"), WithJsonSchema({"type": "string"}))
NO_CREDENTIALS = PlainSerializer(without_credentials, when_used="json")
NULL_IS_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
WHOLE = (Strict(), BeforeValidator(_whole))
REAL = (Strict(), BeforeValidator(_real))

Whole = Annotated[int, *WHOLE]
Count = Annotated[int, Field(ge=1), *WHOLE]
Duration = Annotated[int, Field(ge=1, le=10**10), *WHOLE]
Seed = Annotated[int, Field(ge=0, le=2**63 - 1), *WHOLE]
Number = Annotated[float, *REAL]
Positive = Annotated[float, Field(gt=0), *REAL]
NonNegative = Annotated[float, Field(ge=0), *REAL]
Share = Annotated[float, Field(ge=0, le=1), *REAL]
ProperShare = Annotated[float, Field(gt=0, lt=1), *REAL]
Flag = Annotated[bool, Strict()]
Name = Annotated[str, Strict(), Field(min_length=1, max_length=200)]
FreeSettings = Annotated[dict[str, Any], NULL_IS_EMPTY, PlainSerializer(plain, when_used="json")]
ExistingPath = Annotated[Any, check(existing), *AS_TEXT]
Code = Annotated[Any, check(callable_code), *AS_TEXT]
Hook = Annotated[Any, check(_hook), *AS_TEXT]
