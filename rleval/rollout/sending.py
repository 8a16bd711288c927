"""Sending work to a worker, with the values that the user's modules have here.

A worker imports those modules anew. Left at that, it would not see the weights that a script has loaded into
one since, and would read other weights if their file had changed.
"""

import hashlib
import io
import os
import pickle
import random
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import cloudpickle
import numpy as np

from rleval import notices, own_code, references
from rleval.errors import InputError, explain
from rleval.policies.pickled import RepeatablePickler
from rleval.rollout.reach import Reach, Variable

COPIED_TO = "RLEVAL_COPIED_TO"
"""On a Ray node, the environment variable with the folder that stands for the root of the driver's disk."""
MOST_BYTES = 2**28

_EACH_PROCESS_ITS_OWN = (
    *(random.Random, np.random.Generator, np.random.RandomState, np.memmap, io.IOBase, type(os.environ)),
    *(type(threading.Lock()), type(threading.RLock()), threading.local),
)
_received: dict[Variable, str] = {}


def packed(value: object, pickler: Callable[[object], bytes] = cloudpickle.dumps) -> bytes:
    try:
        return bytes(pickler(value))
    except Exception as error:
        raise InputError(f"The policy, env or hooks cannot be sent to a worker: {explain(error)}") from error


def packed_with_variables(function: Callable[..., Any]) -> bytes:
    reach, digests = Reach(), {}
    alone = packed(function, reach.pickled)
    for variable, value in reach.variables.items():
        if _stays(value) or (reach.is_assigned(variable) and not _holds_weights(value)):
            continue
        try:
            digests[variable] = _digest(value)
        except Exception as error:
            notices.warn(
                f"{variable} cannot be sent to a worker ({explain(error)}), so each uses the one that it "
                "makes on import. A change that was made to it since then does not reach the workers."
            )
    _PathMarker(values := io.BytesIO()).dump({variable: reach.variables[variable] for variable in digests})
    code = {name: own_code.as_imported(name) for name in sorted(reach.modules)}
    return pickle.dumps(_Consignment(alone, code, digests, values.getvalue()))


def read_by(functions: Iterable[Callable[..., Any]]) -> dict[Variable, str | None]:
    """A digest of each variable that these functions may read."""
    reach = Reach()
    for function in functions:
        reach.follow(getattr(function, "__func__", function))
    return {variable: _digest_if_any(value) for variable, value in reach.variables.items()}


def _stays(value: object) -> bool:
    """Copies of a generator would all draw the same numbers, as would those of its methods."""
    owner = value.__self__ if callable(value) and hasattr(value, "__self__") else value
    return isinstance(owner, _EACH_PROCESS_ITS_OWN) or type(owner).__name__ == "Generator"


def _holds_weights(value: object) -> bool:
    """An array, a network or a model. Unlike a flag or a handle, it means the same in every process."""
    return any(hasattr(type(value), name) for name in ("__array__", "state_dict", "predict"))


@dataclass(frozen=True)
class _Consignment:
    """It unpickles as the function."""

    function: bytes
    code: dict[str, str | None]
    digests: dict[Variable, str]
    values: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self.function, self.code, self.digests, self.values)


def _opened(function: bytes, code: dict[str, str | None], digests: dict[Variable, str], values: bytes) -> Any:
    """A variable is set once for each value that it has on the driver, so a cache outlives a block."""
    for name, checksum in code.items():
        references.import_module(name)
        if own_code.as_imported(name) != checksum:
            raise InputError(
                f"the file of the module {name} has changed since it was imported, so workers would play "
                "other code than this process. Start again"
            )
    news = {variable: digest for variable, digest in digests.items() if _received.get(variable) != digest}
    if others := [each for each, digest in news.items() if _digest_if_any(each.value()) != digest]:
        given = _PathMover(io.BytesIO(values)).load()
        for variable in others:
            setattr(*variable.place(), given[variable])
    _received.update(news)
    return pickle.loads(function)


class _Hashing:
    def __init__(self) -> None:
        self.hash, self._size = hashlib.sha256(), 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > MOST_BYTES:
            raise InputError(f"it is over {MOST_BYTES // 2**20} MB")
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def _digest(value: object) -> str:
    RepeatablePickler(sink := _Hashing()).dump(value)
    return sink.hash.hexdigest()


def _digest_if_any(value: object) -> str | None:
    try:
        return _digest(value)
    except Exception:
        return None


class _PathMarker(cloudpickle.Pickler):  # type: ignore[misc]
    """A path that a module works out from its own must lead to a Ray node's copy of the file."""

    def persistent_id(self, value: object) -> tuple[bool, bytes, bytes] | None:
        is_path = isinstance(value, Path)
        if not (is_path or type(value) is str) or not (text := str(value)).startswith(os.sep):
            return None
        if not text.strip(os.sep) or not os.path.exists(text):  # noqa: PTH110 (It takes any text.)
            return None
        return (
            is_path,
            os.fsencode(text),
            os.fsencode(os.path.realpath(text) + os.sep * text.endswith(os.sep)),
        )


class _PathMover(pickle.Unpickler):
    def persistent_load(self, marked: tuple[bool, bytes, bytes]) -> str | PurePath:
        is_path, written, real = marked
        copy = os.environ[COPIED_TO] + os.fsdecode(real) if COPIED_TO in os.environ else None
        text = copy if copy and Path(copy).exists() else os.fsdecode(written)
        return Path(text) if is_path else text
