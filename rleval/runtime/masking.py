"""Keeping secrets out of what is printed and logged."""

import re

MASK = "***"

_SECRET_KEY = re.compile(
    r"passw(or)?d|secret(?!ar|ion)|credentials?$|(api|access|private)[-_]?key|authorization$|cookie$"
    r"|(^|auth|access|api|bearer|refresh|session|bot|hf)[-_]?token$",
    re.IGNORECASE,
)
_VOCABULARY = re.compile(
    r"(^|[-_])(bos|eos|pad|padding|unk|unknown|sep|cls|mask|start|stop|end|special)[-_]?token$", re.IGNORECASE
)
_LIKE_A_WORD = re.compile(r"[a-z_]{0,15}|.{0,5}|<[^<>]*>|\[\w*\]", re.IGNORECASE)
_URI_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]+@")
_FOREIGN_WORDS = re.compile(r"\w*(Error|Exception)\b.*", re.DOTALL)
_SHORTEST_SOUGHT, _LONGEST_WORD = 6, 15

_met: set[str] = set()
"""The secret settings of this process, which an env's error message may well repeat."""


def is_secret(key: object, value: object) -> bool:
    """A token may as well be a piece of text or of a game, so there the value counts too."""
    if not isinstance(value, str):
        return False
    name = str(key)
    is_token = name.lower().endswith("token") and not _VOCABULARY.search(name)
    if not (_SECRET_KEY.search(name) or (is_token and not _LIKE_A_WORD.fullmatch(value))):
        return False
    hide(value)
    return True


def hide(secret: str) -> None:
    """From now on, `masked` takes it out of any message."""
    if len(secret) >= _SHORTEST_SOUGHT:
        _met.add(secret)


def without_passwords(text: str) -> str:
    return _URI_PASSWORD.sub(rf"\1{MASK}@", text)


def masked(message: str) -> str:
    for secret in sorted(_met, key=len, reverse=True):
        is_word = secret.isalpha() and len(secret) <= _LONGEST_WORD
        message = _without_word(message, secret) if is_word else message.replace(secret, MASK)
    return without_passwords(message)


def _without_word(message: str, word: str) -> str:
    """A secret that is a plain word stands as one only in quotes, after `=`, or in another's error."""
    foreign = _FOREIGN_WORDS.search(message)
    start = foreign.start() if foreign else len(message)
    own = re.sub(rf"""(?<=['"=]){word}\b""", MASK, message[:start])
    return own + re.sub(rf"\b{word}\b", MASK, message[start:])


def without_login(url: str) -> str:
    """For a link, which must still work."""
    return re.sub(r"(?<=://)[^/\s]*@", "", url)
