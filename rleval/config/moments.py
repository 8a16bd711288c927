"""The ends of a window of time: a date, a time, or a time ago such as `7d`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from rleval.config.fields import check
from rleval.errors import InputError, brief

_AGO = re.compile(r"(\d{1,4})([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _checked(value: Any) -> str | None:
    text = value.isoformat() if isinstance(value, date) else value
    if text is None or (isinstance(text, str) and _AGO.fullmatch(text)):
        return text
    if isinstance(text, str) and re.match(r"\d{4}-\d\d-\d\d($|[T ])", text):
        with suppress(ValueError):
            datetime.fromisoformat(text)
            return text
    raise InputError(
        f"{brief(value)} is not allowed. Expected a date such as 2026-03-01, a time such as "
        "2026-03-01T08:00+01:00, or a time ago such as 90m, 12h, 7d or 2w."
    )


def fixed(text: str, now: datetime) -> str:
    if not (ago := _AGO.fullmatch(text)):
        return text
    return (now - timedelta(**{_UNITS[ago[2]]: int(ago[1])})).astimezone(UTC).isoformat(timespec="seconds")


def time_of(text: str) -> datetime:
    """Of a fixed end. With no zone it is in UTC."""
    found = datetime.fromisoformat(text)
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def are_reversed(since: Any, until: Any) -> bool:
    try:
        ends, now = [_checked(since), _checked(until)], datetime.now(UTC)
    except InputError:
        return False
    times = [time_of(fixed(each, now)) for each in ends if each]
    return len(times) == 2 and times[0] >= times[1]


Moment = Annotated[
    Any,
    check(_checked),
    WithJsonSchema({"type": ["string", "null"]}),
    Field(exclude_if=lambda text: text is None),
]
