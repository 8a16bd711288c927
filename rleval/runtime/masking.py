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
_SIGNATURE = r"[\w-]*(?:signature|credential|token|secret|passw(?:or)?d|key|keyid)|sig"
_SIGNED_QUERY = re.compile(rf"((?:\?|&(?:amp;)?)(?:{_SIGNATURE})=)[^&\s'\"]+", re.IGNORECASE)
_FOREIGN_WORDS = re.compile(r"\w*(Error|Exception)\b.*", re.DOTALL)
_SHORTEST_SOUGHT, _LONGEST_WORD = 6, 15

_met: set[str] = set()
"""The secret settings of this process, which an env's error message may well repeat."""
_shown_as: dict[str, str] = {}


def hide(*secrets: str) -> None:
    _met.update(each for each in secrets if len(each) >= _SHORTEST_SOUGHT)


def show_as(text: str, name: str) -> None:
    """From now on, messages have `name` in place of `text`, such as a URL in place of its local copy."""
    if text != name:
        _shown_as[text] = name


def renamed(message: str) -> str:
    for text in sorted(_shown_as, key=len, reverse=True):
        message = message.replace(text, _shown_as[text])
    return message


def is_signature(name: str) -> bool:
    """Whether this part of a URL's query gives access."""
    return re.fullmatch(_SIGNATURE, name, re.IGNORECASE) is not None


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


def without_passwords(text: str) -> str:
    return _URI_PASSWORD.sub(rf"\1{MASK}@", text)


def masked(message: str) -> str:
    message = _SIGNED_QUERY.sub(rf"\1{MASK}", renamed(message))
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
