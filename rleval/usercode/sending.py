"""Sending work to a worker, with the values that the user's modules have here.

A worker imports those modules anew. Left at that, it would not see the weights that a script has loaded into
one since, and would read other weights if their file had changed.
"""

import io
import os
import pickle
import random
import struct
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from rleval.errors import InputError, explain
from rleval.runtime import notices
from rleval.usercode import own_code, references, values
from rleval.usercode.reach import Reach, Variable

MOST_BYTES = 2**28

_EACH_PROCESS_ITS_OWN = (
    *(random.Random, np.memmap, io.IOBase, type(os.environ), struct.Struct, tempfile.TemporaryDirectory),
    *(type(threading.Lock()), type(threading.RLock()), threading.local),
)
_received: dict[Variable, str] = {}

_Group = tuple[Variable, ...]
"""Variables whose values share an object. They are set together, so that they still do."""


def packed(value: object, pickler: Callable[[object], bytes] = cloudpickle.dumps) -> bytes:
    try:
        return bytes(pickler(value))
    except Exception as error:
        raise InputError(f"The policy, env or hooks cannot be sent to a worker: {explain(error)}") from error


class Packed(NamedTuple):
    function: bytes
    withheld: list[str]
    """The variables that have a value here, but that the code assigns itself, so a worker has its own."""


def packed_with_variables(function: Callable[..., Any]) -> Packed:
    reach = Reach()
    alone = packed(function, reach.pickled)
    surveys = {variable: found for variable in reach.variables if (found := _survey_if_sent(variable, reach))}
    groups = {}
    for group in _groups(surveys):
        held = [reach.variables[each] for each in group]
        groups[group] = (
            (values.survey(held) if group[1:] else surveys[group[0]]).digest,
            packed(held, values.dumps),
        )
    code = {name: own_code.as_imported(name) for name in sorted(reach.modules)}
    withheld = [
        str(variable)
        for variable, value in reach.variables.items()
        if value is not None and variable not in surveys and reach.is_assigned(variable)
    ]
    return Packed(pickle.dumps(_Consignment(alone, code, groups)), sorted(withheld))


def state_of(thing: object) -> dict[str, str | None]:
    """Digests of an object, under "", and of each variable that its code may read. Generators aside."""
    reach = Reach()
    with suppress(Exception):
        reach.pickled(thing)
    held = {"": thing} | {str(variable): value for variable, value in reach.variables.items()}
    return {name: values.digest_if_any(value, MOST_BYTES) for name, value in held.items()}


def read_by(functions: Iterable[Callable[..., Any]]) -> dict[Variable, str | None]:
    """A digest of each variable that these functions may read."""
    reach = Reach()
    for function in functions:
        reach.follow(getattr(function, "__func__", function))
    return {variable: values.digest_if_any(value, MOST_BYTES) for variable, value in reach.variables.items()}


def _survey_if_sent(variable: Variable, reach: Reach) -> values.Survey | None:
    value, is_assigned = reach.variables[variable], reach.is_assigned(variable)
    owner = value.__self__ if callable(value) and hasattr(value, "__self__") else value
    if isinstance(owner, _EACH_PROCESS_ITS_OWN) or values.is_generator(owner):
        return None
    try:
        found = values.survey([value], MOST_BYTES)
    except Exception as error:
        if _is_weights(value) or not (is_assigned or variable.is_defaults):
            notices.warn(
                f"{variable} cannot be sent to a worker ({explain(error)}), so each uses the one that it "
                "makes on import. A change that was made to it since then does not reach the workers."
            )
        return None
    return found if not is_assigned or any(map(_is_weights, found.parts.values())) else None


def _is_weights(value: object) -> bool:
    """An array, a network or a model. Unlike a flag or a handle, it means the same in every process."""
    return any(hasattr(type(value), name) for name in ("__array__", "state_dict", "predict"))


def _groups(surveys: dict[Variable, values.Survey]) -> list[_Group]:
    groups: dict[_Group, set[int]] = {}
    for variable, found in surveys.items():
        parts = set(found.parts)
        met = [group for group, others in groups.items() if not parts.isdisjoint(others)]
        merged = parts.union(*map(groups.pop, met))
        groups[tuple(sorted([variable, *(each for group in met for each in group)]))] = merged
    return list(groups)


@dataclass(frozen=True)
class _Consignment:
    """It unpickles as the function."""

    function: bytes
    code: dict[str, str | None]
    groups: dict[_Group, tuple[str, bytes]]
    """The digest and the pickle of each group's values."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self.function, self.code, self.groups)


def _opened(function: bytes, code: dict[str, str | None], groups: dict[_Group, tuple[str, bytes]]) -> Any:
    """A variable is set once for each value that it has on the driver, so a cache outlives a block."""
    for name, checksum in code.items():
        references.import_module(name)
        if own_code.as_imported(name) != checksum:
            raise InputError(
                f"the file of the module {name} has changed since it was imported, so workers would play "
                "other code than this process. Start again"
            )
    for group, (digest, given) in groups.items():
        is_news = any(_received.get(each) != digest for each in group)
        if is_news and values.digest_if_any([each.value() for each in group]) != digest:
            for variable, value in zip(group, values.loads(given), strict=True):
                _set(variable, value)
        _received.update(dict.fromkeys(group, digest))
    return pickle.loads(function)


def _set(variable: Variable, value: object) -> None:
    own, theirs = _temporary_entry(variable.value()), _temporary_entry(value)
    if own and theirs and own != theirs and own.exists():
        notices.warn(
            f"{variable} is a temporary path, and all workers now have that of the main process. If each "
            "needs its own, make it in the env's constructor."
        )
    setattr(*variable.place(), value)


def _temporary_entry(value: object) -> Path | None:
    """The file or folder, directly in the system's temporary folder, that a path is or lies in."""
    if not isinstance(value, str | Path):
        return None
    folder = Path(tempfile.gettempdir())
    return next((each for each in (Path(value), *Path(value).parents) if each.parent == folder), None)
