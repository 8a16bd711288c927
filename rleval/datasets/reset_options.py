"""An episode's reset options as one text, for a cell of a table or a file."""

import json
from typing import Any

from rleval.datasets import infos
from rleval.errors import InputError, brief


def as_text(options: dict[str, Any] | None) -> str:
    """Plain JSON. Where that would lose a type, such as an array's, a list of it and the notes on types."""
    values, notes = infos.encode(options or {})
    return values if notes is None else f"[{values}, {notes}]"


def from_text(text: str) -> Any:
    try:
        parsed = json.loads(text)
        return infos.decode(*map(json.dumps, parsed)) if isinstance(parsed, list) else parsed
    except (ValueError, TypeError):
        raise InputError(f"The reset options {brief(text)} are not a JSON object.") from None
