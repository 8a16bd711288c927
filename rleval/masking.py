"""Keeping secrets out of what is printed and logged."""

import re

MASK = "***"

_SECRET_KEY = re.compile(
    r"passw(or)?d|secret|token$|credentials?$|(api|access|private)[-_]?key|authorization$|cookie$",
    re.IGNORECASE,
)
_URI_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]+@")
_SHORTEST_SOUGHT = 6

_met: set[str] = set()
"""The secret settings of this process, which an env's error message may well repeat."""


def is_secret(key: object, value: object) -> bool:
    if not isinstance(value, str) or _SECRET_KEY.search(str(key)) is None:
        return False
    if len(value) >= _SHORTEST_SOUGHT:
        _met.add(value)
    return True


def without_passwords(text: str) -> str:
    return _URI_PASSWORD.sub(rf"\1{MASK}@", text)


def masked(message: str) -> str:
    for secret in sorted(_met, key=len, reverse=True):
        message = message.replace(secret, MASK)
    return without_passwords(message)


def without_login(url: str) -> str:
    """For a link, which must still work."""
    return re.sub(r"(?<=://)[^/\s]*@", "", url)
