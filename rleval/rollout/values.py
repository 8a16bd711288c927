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
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from rleval.errors import InputError
from rleval.policies.pickled import RepeatablePickler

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
    def __init__(self, sink: _Hashing, *, opens_sets: bool = True) -> None:
        super().__init__(sink)
        self.parts: dict[int, object] = {}
        self._opens_sets = opens_sets

    def persistent_id(self, value: Any) -> object:
        if type(value) in _PLAIN or isinstance(value, _SHARED_HARMLESSLY):
            return None
        if is_generator(value):
            return "a generator"
        self.parts[id(value)] = value
        if type(value) in (set, frozenset):
            return sorted(value, key=_rank) if self._opens_sets else len(value)
        return None


def _rank(member: object) -> str:
    """The same in every process, as a hash is not. Sets within are left shut, since they may lead back."""
    if type(member) in _PLAIN:
        return repr(member)
    _Surveyor(sink := _Hashing(math.inf), opens_sets=False).dump(member)
    return sink.hash.hexdigest()


def _global_generators() -> list[object]:
    draws: list[Any] = [random.random, np.random.rand]
    return [draw.__self__ for draw in draws]


class _Marker(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what must differ from one process to the next.

    Copies of a generator would all draw the same numbers, and a path that a module works out from its own
    must lead to a Ray node's copy of the file.
    """

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if is_generator(value):
            places = [place for place, each in enumerate(_global_generators()) if each is value]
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


def _generator(kind: type, _identity: int, place: int | None = None) -> object:
    if place is not None:
        return _global_generators()[place]
    if kind is np.random.Generator:
        return np.random.default_rng()
    (made := kind()).seed()
    return made


def _path(is_path: bool, written: bytes, real: bytes) -> str | Path:
    copy = os.environ[COPIED_TO] + os.fsdecode(real) if COPIED_TO in os.environ else None
    text = copy if copy and Path(copy).exists() else os.fsdecode(written)
    return Path(text) if is_path else text
