"""Users' names as keys in MLflow and Prefect, and as file names. Distinct names stay distinct."""

import hashlib
import re
from collections.abc import Collection

_LONGEST = 250


def key(text: str) -> str:
    """One part of a key. A character that MLflow refuses becomes its code: `cost@1` is `cost_x40_1`."""
    return (
        re.sub(r"[^\w .-]|^[. ]|[. ]$|_(?=x[0-9a-f]+_)", lambda found: f"_x{ord(found[0]):x}_", text) or "_x_"
    )


def metric_key(name: str, others: Collection[str]) -> str:
    """A metric named `cost_high` must not be taken for the end of the interval of `cost`."""
    stem, _, end = name.rpartition("_")
    return f"{key(stem)}_x5f_{end}" if end in ("low", "high") and stem in others else key(name)


def shortened(text: str, longest: int = _LONGEST) -> str:
    if len(text) <= longest:
        return text
    return f"{text[: longest - 9]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def slug(text: str) -> str:
    """For Prefect's keys, which take only small letters, digits and dashes."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")


def file_name(text: str) -> str:
    return shortened(key(text), 60)
