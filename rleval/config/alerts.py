"""The settings for what starts a night besides its schedule, and for who hears of its end."""

import os
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from rleval.config.base import Settings
from rleval.config.fields import check, require
from rleval.errors import InputError
from rleval.results import GateOutcome
from rleval.runtime import masking

if TYPE_CHECKING:
    Ending = str
else:
    Ending = Literal[*get_args(GateOutcome), "finished", "failed"]

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_INTERVAL = re.compile(r"([1-9]\d{0,3})([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _interval(text: Any) -> Any:
    require(isinstance(text, str) and _INTERVAL.fullmatch(text), text, "a time such as 30s, 5m, 2h or 1d")
    return text


class TriggerConfig(Settings):
    """Start a night when a new checkpoint appears among `policies`.

    Example:
        >>> from rleval.config import TriggerConfig
        >>> TriggerConfig(when="new_checkpoint", every="2m").interval.seconds
        120
    """

    shorthand = "when"

    when: Literal["new_checkpoint"] = "new_checkpoint"
    """What starts a night."""
    every: Annotated[Any, check(_interval), WithJsonSchema({"type": "string"})] = "5m"
    """How often to look, such as `30s`, `5m` or `2h`."""

    @property
    def interval(self) -> timedelta:
        return timedelta(**{_UNITS[self.every[-1]]: int(self.every[:-1])})


def _url(text: Any) -> Any:
    """No message may repeat it."""
    if not (isinstance(text, str) and text.strip()):
        raise InputError('expected one of Apprise\'s URLs as text, or a variable such as "${SLACK_URL}".')
    for secret in (_expanded(text), *(os.environ.get(name, "") for name in _VARIABLE.findall(text))):
        if "://" in secret:
            masking.hide(secret)
    return text


def _expanded(text: str) -> str:
    return _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], text).strip()


def _shown(text: str) -> str:
    return text if _VARIABLE.fullmatch(text) else masking.MASK


_ONE_OR_MORE = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])


class NotifyConfig(Settings):
    """Where to send a night's headline and its link, and for which endings. A bare URL will do.

    Example:
        >>> from rleval.config import NotifyConfig
        >>> NotifyConfig(url="${SLACK_URL}").when
        ['regressed', 'blocked', 'failed']
    """

    shorthand = "url"

    url: Annotated[
        Any, check(_url), PlainSerializer(_shown, when_used="json"), WithJsonSchema({"type": "string"})
    ] = Field(repr=False)
    """One of Apprise's URLs. `${NAME}` stands for that environment variable. It is never recorded."""
    when: Annotated[list[Ending], Field(min_length=1), _ONE_OR_MORE] = ["regressed", "blocked", "failed"]
    """The gate's outcomes, `failed`, and `finished` for a run that has no gate."""

    def address(self) -> str:
        """The URL, with its variables filled in."""
        if missing := [name for name in _VARIABLE.findall(self.url) if not os.environ.get(name)]:
            raise InputError(f"the environment variable {missing[0]} is not set.")
        if self.url == masking.MASK:
            raise InputError("the URL was masked when this config was recorded. Put it in again.")
        return _expanded(self.url)


Recipients = Annotated[list[NotifyConfig], _ONE_OR_MORE, Field(exclude_if=lambda given: not given)]


class Audience(Settings):
    """All that a notice needs of a config. It can be read where the rest is broken, and runs no code."""

    name: Any = "rleval"
    notify: Recipients = []
