"""Keeping secrets out of what is printed and logged."""

import re

MASK = "***"

_SECRET_KEY = re.compile(
    r"passw(or)?d|secret|token$|credentials?$|(api|access|private)[-_]?key", re.IGNORECASE
)
_URI_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]+@")


def is_secret(key: object, value: object) -> bool:
    return isinstance(value, str) and _SECRET_KEY.search(str(key)) is not None


def without_passwords(text: str) -> str:
    return _URI_PASSWORD.sub(rf"\1{MASK}@", text)


def without_login(url: str) -> str:
    """For a link, which must still work."""
    return re.sub(r"(?<=://)[^/\s]*@", "", url)
