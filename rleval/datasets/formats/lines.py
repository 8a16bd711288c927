"""The lines of a text file, and a JSON object on each."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, AnyStr

from rleval.datasets import limits
from rleval.errors import InputError
from rleval.runtime import notices


def bounded(file: IO[AnyStr], path: Path) -> Iterator[AnyStr]:
    number = 0
    while line := file.readline(limits.LINE_BYTES + 1):
        number += 1
        if len(line) > limits.LINE_BYTES:
            raise InputError(f"{path}, line {number}: a line may have at most {limits.LINE_BYTES:,} bytes.")
        yield line


def warn_of_cut(place: str) -> None:
    notices.warn(f"{place} is cut off, as by a killed writer, and was left out.")


def json_objects(
    path: Path, what: str, on_cut: Callable[[], None] = lambda: None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with the number of its line."""
    with path.open("rb") as file:
        for number, text in enumerate(bounded(file, path), start=1):
            if not text.strip():
                continue
            expected = f"{path}, line {number}: expected a whole JSON {what} on each line"
            if text.lstrip().startswith(b"["):
                raise InputError(f"{expected}, not a list. With pandas, write it with `lines=True`.")
            try:
                record = json.loads(text)
            except RecursionError:
                raise InputError(f"{expected}, but it is nested too deeply.") from None
            except ValueError as error:
                if not _is_cut_off(text):
                    raise InputError(f"{expected} ({error}).") from error
                warn_of_cut(f"{path}, line {number}")
                on_cut()
                continue
            if not isinstance(record, dict):
                raise InputError(f"{expected}, in braces.")
            yield number, record


def _is_cut_off(line: bytes) -> bool:
    """It is the last line, and opens an object that it does not close."""
    with suppress(ValueError):
        json.JSONDecoder().raw_decode(line.lstrip().decode())
        return False
    return line.lstrip().startswith(b"{") and not line.endswith(b"\n")
