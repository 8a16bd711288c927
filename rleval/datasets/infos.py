"""Infos: copying them, looking into them, and storing them without losing a type.

A stored info is two JSON texts. One holds the values as plain JSON, for any tool to read. The other
notes which of them were numpy values, tuples, sets or bytes, and which keys were not text.
"""

import base64
import copy
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rleval.errors import InputError, RlevalError

MAX_DEPTH = 100
ABSENT = object()

_PLAIN = frozenset({int, float, bool, str, type(None)})
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_STORABLE_KINDS = "biufU"


@dataclass(frozen=True)
class Unstored:
    """Stands where an info held an object that could not be kept."""

    type_name: str


def snapshot(value: Any, depth: int = 0) -> Any:
    """A copy that an env's later changes cannot reach."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, np.generic):
        return value
    _check_depth(depth)
    if isinstance(value, dict):
        return {key: snapshot(part, depth + 1) for key, part in value.items()}
    if kind is list or kind is tuple:
        return kind(snapshot(part, depth + 1) for part in value)
    if hasattr(value, "detach") and hasattr(value, "numpy"):
        return value.detach().cpu().numpy().copy()
    try:
        return copy.deepcopy(value)
    except Exception:
        return Unstored(kind.__name__)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RlevalError(f"an info is nested more than {MAX_DEPTH} levels deep, or contains itself")


def check_nesting(value: Any, depth: int = 0) -> None:
    """Refuse an info from a log that is too deep to be saved."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise InputError(f"an info is nested more than {MAX_DEPTH} levels deep")
        for part in value.values() if isinstance(value, dict) else value:
            check_nesting(part, depth + 1)


def keys(info: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for key, value in info.items():
        if isinstance(value, Mapping) and value:
            yield from keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def lookup(info: Any, path: str) -> Any:
    """The value at a dotted path, or ABSENT. A key may itself hold dots, or be a number."""
    if not isinstance(info, Mapping):
        return ABSENT
    if path in info:
        return info[path]
    for key, value in info.items():
        if str(key) == path:
            return value
        if path.startswith(f"{key}.") and (found := lookup(value, path[len(f"{key}.") :])) is not ABSENT:
            return found
    return ABSENT


def encode(info: Any, lost: set[str] | None = None) -> tuple[str, str | None]:
    """The values and the notes on their types. The keys of objects that cannot be stored go into `lost`."""
    values, notes = _split(info, "", 0, set() if lost is None else lost)
    return json.dumps(values), None if notes is None else json.dumps(notes)


def decode(values: str, notes: str | None) -> Any:
    return _join(json.loads(values), None if notes is None else json.loads(notes))


def _split(value: Any, path: str, depth: int, lost: set[str]) -> tuple[Any, Any]:
    if type(value) in _PLAIN:
        return value, None
    _check_depth(depth)
    if isinstance(value, Mapping):
        return _split_mapping(value, path, depth, lost)
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in _STORABLE_KINDS:
        is_long = value.dtype.kind == "f" and value.dtype.itemsize > 8
        values = (value.astype(float) if is_long else value).tolist()
        if isinstance(value, np.generic):
            return values, ["scalar", value.dtype.str]
        return values, ["array", value.dtype.str, value.shape]
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        values, notes = _split(list(value.flat), path, depth + 1, lost)
        return values, ["objects", notes, value.shape]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode(), ["bytes"]
    if isinstance(value, complex | np.complexfloating):
        return [float(value.real), float(value.imag)], ["complex"]
    for name, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            members = value if isinstance(value, list | tuple) else sorted(value, key=repr)
            parts = [_split(member, path, depth + 1, lost) for member in members]
            notes = [note for _, note in parts]
            return [part for part, _ in parts], [name, notes] if any(notes) or kind is not list else None
    if isinstance(value, int | float | str):
        return json.loads(json.dumps(value)), None
    lost.add(path)
    return value.type_name if isinstance(value, Unstored) else type(value).__name__, ["unstored"]


def _split_mapping(mapping: Mapping[Any, Any], path: str, depth: int, lost: set[str]) -> tuple[Any, Any]:
    values, notes, odd_keys = {}, {}, {}
    for key, value in mapping.items():
        name = key
        if type(key) is not str:
            name = str(key)
            while name in values or (name in mapping and name != key):
                name += "'"
            odd_keys[name] = _split(key, f"{path}.{name}".removeprefix("."), depth + 1, lost)
        values[name], note = _split(value, f"{path}.{name}" if path else name, depth + 1, lost)
        if note is not None:
            notes[name] = note
    return values, ["dict", notes, odd_keys] if notes or odd_keys else None


def _join(value: Any, note: Any) -> Any:
    match note:
        case None:
            return value
        case ["dict", notes, odd_keys]:
            return {
                _join(*odd_keys[key]) if key in odd_keys else key: _join(part, notes.get(key))
                for key, part in value.items()
            }
        case ["scalar", dtype]:
            return storable_dtype(dtype).type(value)
        case ["array", dtype, shape]:
            return np.array(value, dtype=storable_dtype(dtype)).reshape(shape)
        case ["objects", notes, shape]:
            return np.fromiter(_join(value, notes), dtype=object).reshape(shape)
        case ["bytes"]:
            return base64.b64decode(value)
        case ["complex"]:
            return complex(*value)
        case ["unstored"]:
            return Unstored(value)
        case [name, notes] if name in _SEQUENCES:
            return _SEQUENCES[name](_join(*pair) for pair in zip(value, notes, strict=True))
    raise ValueError(f"unknown note on a type: {note!r}")


def storable_dtype(name: str) -> np.dtype[Any]:
    dtype = np.dtype(name)
    if dtype.kind not in _STORABLE_KINDS:
        raise ValueError(f"arrays of {dtype} are not stored")
    return dtype


def masks(infos: Iterable[Mapping[Any, Any]]) -> Any:
    """The `action_mask` of each info, as one array. None unless they all have one."""
    found = [info.get("action_mask") for info in infos]
    return None if any(mask is None for mask in found) else np.array(found, bool)
