"""The values of the user's variables: whether two processes have the same, and copying them between two."""

import enum
import hashlib
import io
import logging
import math
import os
import pickle
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from rleval.errors import InputError
from rleval.usercode import own_code
from rleval.usercode.pickling import RepeatablePickler

COPIED_TO = "RLEVAL_COPIED_TO"
"""On a Ray node, the environment variable with the folder that stands for the root of the driver's disk."""

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
_SHARED_HARMLESSLY = (
    *(tuple, type, FunctionType, BuiltinFunctionType, CodeType, ModuleType),
    *(np.dtype, np.generic, enum.Enum, logging.Logger, PurePath),
)


@dataclass(frozen=True)
class Survey:
    digest: str
    """Whatever the order of its sets, and the state of its random generators."""
    parts: dict[int, object]
    """By id, the objects within that another value might hold too."""


def survey(value: object, most_bytes: float = math.inf) -> Survey:
    (pickler := _Surveyor(sink := _Hashing(most_bytes))).dump(value)
    return Survey(sink.hash.hexdigest(), pickler.parts)


def digest_if_any(value: object, most_bytes: float = math.inf) -> str | None:
    with suppress(Exception):
        return survey(value, most_bytes).digest
    return None


def is_generator(value: object) -> bool:
    torch = sys.modules.get("torch")
    kinds = (random.Random, np.random.Generator, np.random.RandomState, torch and torch.Generator)
    return type(value) in kinds


def dumps(value: object) -> bytes:
    _Marker(packed := io.BytesIO()).dump(value)
    return packed.getvalue()


def loads(packed: bytes) -> Any:
    return _Settler(io.BytesIO(packed)).load()


class _Hashing:
    def __init__(self, most_bytes: float) -> None:
        self.hash, self._size, self._most = hashlib.sha256(), 0, most_bytes

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > self._most:
            raise InputError(f"it is over {self._most // 2**20} MB")
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Surveyor(RepeatablePickler):
    def __init__(self, sink: _Hashing) -> None:
        super().__init__(sink)
        self.parts: dict[int, object] = {}

    def persistent_id(self, value: Any) -> object:
        if type(value) in _PLAIN or isinstance(value, _SHARED_HARMLESSLY):
            return None
        if is_generator(value):
            return "a generator"
        is_new, self.parts[id(value)] = id(value) not in self.parts, value
        if type(value) in (set, frozenset):
            return sorted(value, key=_rank) if is_new else len(value)
        return None


def _rank(member: Any, depth: int = 2) -> str:
    """The same in every process, as a hash is not. A tie only has an unchanged value sent."""
    if type(member) in _PLAIN or isinstance(member, np.generic):
        return repr(member)
    held = member if isinstance(member, tuple) else getattr(member, "__dict__", {}).values()
    return f"{type(member).__name__}{[_rank(each, depth - 1) for each in islice(held, 32)] if depth else ''}"


def _is_stateless(value: object) -> bool:
    if (kind := type(value)) in _PLAIN or isinstance(value, _SHARED_HARMLESSLY):
        return False
    return kind is object or (kind.__base__ is object and getattr(value, "__dict__", None) == {})


def _library_name(value: object) -> tuple[str, str] | None:
    """Where a library keeps an object, such as its mark for a missing argument."""
    kind = type(value)
    names = sys.modules.keys() if kind is object else sys.modules.keys() & {kind.__module__}
    for module in sorted(names - own_code.loaded().keys() - {"__main__"}):
        for name, each in list(getattr(sys.modules[module], "__dict__", {}).items()):
            if each is value:
                return module, name
    return None


def global_generators() -> list[object]:
    draws: list[Any] = [random.random, np.random.rand]
    return [draw.__self__ for draw in draws]


class _Marker(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what each process must have its own of.

    Copies of a generator would all draw the same numbers, a library would not know a copy of its sentinel,
    and a path that a module works out from its own must lead to a Ray node's copy of the file.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._names: dict[int, tuple[str, str] | None] = {}

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if _is_stateless(value):
            if id(value) not in self._names:
                self._names[id(value)] = _library_name(value)
            return (_named, *name) if (name := self._names[id(value)]) else None
        if is_generator(value):
            places = [place for place, each in enumerate(global_generators()) if each is value]
            return _generator, type(value), id(value), *places
        is_path = isinstance(value, Path)
        if not (is_path or type(value) is str) or not (text := str(value)).startswith(os.sep):
            return None
        if not text.strip(os.sep) or not os.path.exists(text):  # noqa: PTH110 (It takes any text.)
            return None
        real = os.path.realpath(text) + os.sep * text.endswith(os.sep)
        return _path, is_path, os.fsencode(text), os.fsencode(real)


class _Settler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._made: dict[tuple[Any, ...], object] = {}

    def persistent_load(self, mark: tuple[Any, ...]) -> object:
        make: Callable[..., object] = mark[0]
        return self._made.setdefault(mark, make(*mark[1:]))


def _named(module: str, name: str) -> object:
    return getattr(import_module(module), name)


def _generator(kind: type, _identity: int, place: int | None = None) -> object:
    if place is not None:
        return global_generators()[place]
    if kind is np.random.Generator:
        return np.random.default_rng()
    (made := kind()).seed()
    return made


def _path(is_path: bool, written: bytes, real: bytes) -> str | Path:
    copy = os.environ[COPIED_TO] + os.fsdecode(real) if COPIED_TO in os.environ else None
    text = copy if copy and Path(copy).exists() else os.fsdecode(written)
    return Path(text) if is_path else text
