"""Telling whether work would be done on the same inputs as before. In doubt, a fingerprint is a new one."""

import hashlib
import os
import platform
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path

import cloudpickle
from pydantic import BaseModel

from rleval.runtime import files


def of(value: object) -> str:
    """Of settings as they are: the record of a run masks secrets, and knows an object only by its name."""
    return hashlib.sha256(repr(_spelt_out(value)).encode()).hexdigest()[:32]


def software() -> str:
    """Of the versions of Python and of all installed packages, and of rleval's own code."""
    installed = {each.name for entry in sys.path for each in Path(entry).glob("*.dist-info")}
    ours = {files.checksum(path) for path in Path(__file__).parents[1].rglob("*.py") if path.is_file()}
    return of([platform.python_version(), sorted(installed), sorted(ours)])


def stated(settings: BaseModel) -> dict[str, object]:
    """All but what `exclude_if` keeps out of a dump, so that a new setting changes no stored fingerprint."""
    rules = {name: field.exclude_if for name, field in type(settings).model_fields.items()}
    return {name: value for name, value in settings if not ((rule := rules.get(name)) and rule(value))}


def _spelt_out(value: object) -> object:
    if value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, os.PathLike):
        return value
    if isinstance(value, BaseModel):
        return type(value).__name__, _spelt_out(stated(value))
    if isinstance(value, Mapping):
        return {repr(_spelt_out(key)): _spelt_out(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [_spelt_out(part) for part in value]
    try:
        return hashlib.sha256(cloudpickle.dumps(value)).digest()
    except Exception:
        return uuid.uuid4()
