"""The values of the user's variables: whether two processes have the same, and copying them between two."""

import enum
import hashlib
import io
import logging
import marshal
import os
import pickle
import random
import sys
from collections.abc import Callable, Collection
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rleval.errors import InputError, explain
from rleval.usercode import own_code
from rleval.usercode.pickling import RepeatablePickler

MOST_BYTES = 2**28
COPIED_TO = "RLEVAL_COPIED_TO"
"""On a Ray node, the environment variable with the folder that stands for the root of the driver's disk."""

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
_SHARED_HARMLESSLY = (
    *(tuple, type, FunctionType, BuiltinFunctionType, CodeType, ModuleType),
    *(np.dtype, np.generic, enum.Enum, logging.Logger, PurePath),
)


class Digest(NamedTuple):
    text: str
    """Equal for equal values, whatever the order of their sets and the state of their random generators."""
    problem: str | None
    """Why the value cannot be sent. A part that cannot be pickled goes into `text` by its type alone."""
    parts: dict[int, object]
    """By id, the objects within that another value might hold too."""
    modules: set[str]
    """The user's modules that it names."""


def digest(value: object, modules: Collection[str] = (), most_bytes: float = MOST_BYTES) -> Digest:
    pickler = _Digester(sink := _Hashing(most_bytes), modules)
    try:
        pickler.dump(value)
    except Exception as error:
        return Digest("", explain(error), {}, pickler.named)
    return Digest(sink.hash.hexdigest(), pickler.problem, pickler.parts, pickler.named)


def dumps(value: object, modules: Collection[str]) -> bytes:
    _VariablePickler(pickled := io.BytesIO(), modules).dump(value)
    return pickled.getvalue()


def loads(pickled: bytes) -> Any:
    return _VariableUnpickler(io.BytesIO(pickled)).load()


def module_of(function: FunctionType) -> str | None:
    """The user's module whose globals a function sees, if any."""
    name = function.__globals__.get("__name__", "")
    return name if own_code.is_importable(name) and vars(sys.modules[name]) is function.__globals__ else None


def global_generators() -> list[object]:
    draws: list[Any] = [random.random, np.random.rand]
    return [draw.__self__ for draw in draws]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """For a process that imports `modules`, whose lambdas and closures then share their module's globals.

    Any other function that cannot be imported gets copies of the globals that it names.
    """

    def __init__(self, file: Any, modules: Collection[str] = ()) -> None:
        super().__init__(file)
        self._modules = modules
        self.named: set[str] = set()
        """The user's modules that unpickling, or making an env, will import."""
        self.copied: set[str] = set()
        """The user's modules whose functions got copies of globals."""
        self.code: set[object] = set()
        """What tells apart each function, class and registered env within."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _GlobalsOf:
            return _globals_of, (value.module,)
        if type(value) is FunctionType:
            self.code.add(value.__code__)
        elif isinstance(value, type | EnvSpec):
            self.code.add(repr(value) if isinstance(value, type) else value.id)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and type(value) is FunctionType:
            return self._with_globals(value, reduced)
        if own_code.is_importable(name := _imported_for(value)) and (
            reduced is NotImplemented or isinstance(value, ModuleType)
        ):
            self.named.add(name)
        return reduced

    def _with_globals(self, function: FunctionType, reduced: Any) -> Any:
        make, (code, namespace, *arguments), (attributes, slots), *rest = reduced
        if (module := module_of(function)) in self._modules:
            namespace, slots = _GlobalsOf(module), slots | {"__globals__": {}}
        elif module:
            self.copied.add(module)
            namespace.setdefault("globals", partial(_globals_of, module))
        elif function.__globals__.get("__name__") == "__main__":
            namespace.setdefault("globals", partial(refuse_script_variable, "globals()"))
        return make, (code, namespace, *arguments), (attributes, slots), *rest


class _GlobalsOf:
    def __init__(self, module: Any) -> None:
        self.module = module


def _globals_of(module: str) -> dict[str, Any]:
    return vars(import_module(module))


def refuse_script_variable(how: str) -> None:
    raise InputError(
        f"{how} cannot be used on a worker, which has only those variables of your script or notebook that "
        "its functions name directly. Name the variable, or move the code to a module"
    )


def _imported_for(value: Any) -> str:
    if type(value) is EnvSpec:
        return str(value.entry_point or value.vector_entry_point).partition(":")[0]
    if isinstance(value, ModuleType):
        return value.__name__
    return value.__module__ if isinstance(value, type | FunctionType) else ""


class _Hashing:
    def __init__(self, most_bytes: float) -> None:
        self.hash, self._size, self._most = hashlib.sha256(), 0, most_bytes

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > self._most:
            raise InputError(f"it is over {self._most // 2**20} MB")
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Digester(Pickler, RepeatablePickler):
    def __init__(self, sink: _Hashing, modules: Collection[str]) -> None:
        super().__init__(sink, modules)
        self.parts: dict[int, object] = {}
        self.problem: str | None = None

    def persistent_id(self, value: Any) -> object:
        if type(value) is CodeType:
            return marshal.dumps(value, 2)  # Later versions depend on reference counts.
        if type(value) in _PLAIN or isinstance(value, _SHARED_HARMLESSLY):
            return None
        if _is_generator(value):
            return "a generator"
        is_new, self.parts[id(value)] = id(value) not in self.parts, value
        if type(value) in (set, frozenset):
            return sorted(value, key=_rank) if is_new else len(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        try:
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented or isinstance(value, type | FunctionType):
                return reduced
            reducer = self.dispatch_table.get(type(value))
            return reducer(value) if reducer else value.__reduce_ex__(self.proto)
        except Exception as error:
            self.problem = explain(error)
            return str, (type(value).__qualname__,)


def _rank(member: Any, depth: int = 2) -> str:
    """The same in every process, as a hash is not. A tie only has an unchanged value sent."""
    if type(member) in _PLAIN or isinstance(member, np.generic):
        return repr(member)
    held = member if isinstance(member, tuple) else getattr(member, "__dict__", {}).values()
    return f"{type(member).__name__}{[_rank(each, depth - 1) for each in islice(held, 32)] if depth else ''}"


def _is_generator(value: object) -> bool:
    torch = sys.modules.get("torch")
    kinds = (random.Random, np.random.Generator, np.random.RandomState, getattr(torch, "Generator", None))
    return type(value) in kinds


class _VariablePickler(Pickler):
    """Leaves out what each process must have its own of.

    Copies of a generator would all draw the same numbers, a library would not know a copy of its sentinel,
    and a path that a module works out from its own must lead to a Ray node's copy of the file.
    """

    def __init__(self, file: io.BytesIO, modules: Collection[str]) -> None:
        super().__init__(file, modules)
        self._names: dict[int, tuple[str, str] | None] = {}

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if _is_sentinel(value):
            if id(value) not in self._names:
                self._names[id(value)] = _library_name(value)
            return (_named, *name) if (name := self._names[id(value)]) else None
        if _is_generator(value):
            places = [place for place, each in enumerate(global_generators()) if each is value]
            return _generator, type(value), id(value), *places
        is_path = isinstance(value, Path)
        if not (is_path or type(value) is str) or not (text := str(value)).startswith(os.sep):
            return None
        if not text.strip(os.sep) or not os.path.exists(text):  # noqa: PTH110 (It takes any text.)
            return None
        real = os.path.realpath(text) + os.sep * text.endswith(os.sep)
        return _path, is_path, os.fsencode(text), os.fsencode(real)


class _VariableUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._made: dict[tuple[Any, ...], object] = {}

    def persistent_load(self, mark: tuple[Any, ...]) -> object:
        make: Callable[..., object] = mark[0]
        return self._made.setdefault(mark, make(*mark[1:]))


def _is_sentinel(value: object) -> bool:
    if (kind := type(value)) in _PLAIN or isinstance(value, _SHARED_HARMLESSLY):
        return False
    return kind is object or (kind.__base__ is object and getattr(value, "__dict__", None) == {})


def _library_name(value: object) -> tuple[str, str] | None:
    """Where a library keeps an object, such as its mark for a missing argument."""
    kind, modules = type(value), sys.modules.copy()
    names = modules.keys() if kind is object else modules.keys() & {kind.__module__}
    for module in sorted(names - own_code.loaded().keys() - {"__main__"}):
        for name, each in getattr(modules[module], "__dict__", {}).copy().items():
            if each is value:
                return module, name
    return None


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
