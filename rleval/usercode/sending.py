"""What a worker is sent: some work, and the present state of the user's modules.

The rule: a worker imports the user's modules that it needs, and is given the present value of each of their
variables. One that cannot be copied, or that the played code fills in itself, stays the worker's own, and
the work is refused if a sample then comes out otherwise than in this process.

A payload has only a digest of each variable. The worker asks for the values that differ from its own, and
for any further module that it comes to import. `receiving` is its side.
"""

import io
import os
import random
import re
import struct
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np

from rleval.errors import InputError, explain
from rleval.usercode import own_code, references, values
from rleval.usercode.variables import Variable, variables_of

_PER_PROCESS = (
    *(
        random.SystemRandom,
        np.memmap,
        io.IOBase,
        type(os.environ),
        struct.Struct,
        tempfile.TemporaryDirectory,
    ),
    *(type(threading.Lock()), type(threading.RLock()), threading.local),
)
_CACHED_FUNCTION = type(cache(abs))

Group = tuple[Variable, ...]
"""Variables whose values share an object. They are set together, so that they still do."""


class Work(NamedTuple):
    """Each function takes an item and a watchdog."""

    run: Callable[..., Any]
    sample: Callable[..., Any]
    """A little of the work, with no side effects. A worker and this process must get the same."""
    trial: Callable[..., Any]
    """A little of the work, to see what it assigns. A third argument is to be called before it cleans up."""


@dataclass
class Learned:
    """What workers have told of the user's code. It holds for later work too."""

    modules: set[str] = field(default_factory=set)
    """Those that they import."""
    changed: set[Variable] = field(default_factory=set)
    """Those whose values they have asked for."""
    self_assigned: set[Variable] = field(default_factory=set)
    tried: dict[frozenset[object], set[Variable]] = field(default_factory=dict)
    """By the code of some work, the variables that have had their trial with it."""


class Uncopyable(NamedTuple):
    kind: str
    digest: str
    problem: str


@dataclass(frozen=True)
class Payload:
    work: bytes
    modules: dict[str, str | None]
    """The checksum of the file of each module that is described here."""
    undescribed: set[str]
    """The user's other modules that this process has imported. A worker must ask before it uses one."""
    digests: dict[Group, str]
    uncopyable: dict[Variable, Uncopyable]
    unsent: set[Variable]
    """What each process has its own of: files, locks, and what the played code assigns itself."""
    doubtful: set[Variable]
    """Those that a worker does not get, and whose values here may matter."""
    data: set[Variable]
    """Floats, arrays and models. Unlike a flag or a handle, they mean the same in every process."""
    envs: dict[str, bytes]
    """Gymnasium's specs, by id."""
    script_names: set[str]
    """The globals of `__main__`, which a worker does not import."""
    tried: set[Variable]
    """Those that have had their trial with this work's code. It is the very set that `Learned` has."""
    pickles: dict[Group, bytes] = field(default_factory=dict)
    identity: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def digest_by_variable(self) -> dict[Variable, str]:
        return {name: digest for group, digest in self.digests.items() for name in group}

    def with_values(self, wanted: set[Variable]) -> "Payload":
        pickler = partial(values.dumps, modules=self.modules)
        added = {
            group: packed([each.get() for each in group], pickler)
            for group in self.digests
            if group not in self.pickles and not wanted.isdisjoint(group)
        }
        return replace(self, pickles=self.pickles | added)


def packed(value: object, pickler: Callable[[object], Any] = cloudpickle.dumps) -> Any:
    try:
        return pickler(value)
    except Exception as error:
        raise InputError(f"The policy, env or hooks cannot be sent to a worker: {explain(error)}") from error


def payload_of(work: Work, learned: Learned) -> Payload:
    packed(work, (pickler := values.Pickler(pickled := io.BytesIO())).dump)
    loaded = set(filter(own_code.is_importable, own_code.loaded()))
    modules = (learned.modules | pickler.named) & loaded
    held = variables_of(sorted(modules))
    unsent = {name for name, value in held.items() if _is_per_process(value)}
    doubtful = {name for name, value in held.items() if _has_hidden_content(value)}
    digests = {name: values.digest(held[name], modules) for name in held.keys() - unsent}
    data = {name for name, found in digests.items() if _is_data(held[name], found)}
    self_assigned = learned.self_assigned & digests.keys() - data
    for name in self_assigned:
        del digests[name]
    uncopyable = {
        name: Uncopyable(type(held[name]).__qualname__, found.text, found.problem)
        for name, found in digests.items()
        if found.problem
    }
    if pickler.copied & (whole := modules - {each.module for each in uncopyable}):
        packed(work, values.Pickler(pickled := io.BytesIO(), whole).dump)
    return Payload(
        work=pickled.getvalue(),
        modules={name: own_code.as_imported(name) for name in sorted(modules)},
        undescribed=loaded - modules,
        digests={
            group: (digest_of(group, modules) if group[1:] else digests[group[0]].text)
            for group in _groups({name: each for name, each in digests.items() if not each.problem})
        },
        uncopyable=uncopyable,
        unsent=unsent | self_assigned,
        doubtful=doubtful | {name for name in self_assigned if held[name] is not None},
        data=data,
        envs=_registered_envs(),
        script_names={name for name in vars(sys.modules["__main__"]).copy() if not name.startswith("__")},
        tried=learned.tried.setdefault(frozenset(pickler.code), set()),
    ).with_values(learned.changed)


def digest_of(group: Group, modules: set[str]) -> str:
    held = [each.get() for each in group]
    return values.digest(held if group[1:] else held[0], modules, len(group) * values.MOST_BYTES).text


def temporary_entry(value: object) -> Path | None:
    """The file or folder, directly in the system's temporary folder, that a path is or lies in."""
    if not issubclass(type(value), str | Path) or not str(value).startswith(tempfile.gettempdir()):
        return None
    path, folder = Path(str(value)), Path(tempfile.gettempdir())
    return next((each for each in (path, *path.parents) if each.parent == folder), None)


def _is_per_process(value: Any) -> bool:
    owner = value.__self__ if type(value) in (type(abs), type(random.seed)) else value
    return issubclass(type(owner), _PER_PROCESS)


def _has_hidden_content(value: Any) -> bool:
    return type(value) is np.memmap or (type(value) is _CACHED_FUNCTION and value.cache_info().currsize > 0)


def _is_data(value: object, found: values.Digest) -> bool:
    kinds = {type(each) for each in (value, *found.parts.values())}
    is_model = any(hasattr(kind, name) for kind in kinds for name in ("__array__", "state_dict", "predict"))
    return type(value) is float or (is_model and not found.problem)


def _groups(digests: dict[Variable, values.Digest]) -> list[Group]:
    holders: dict[int, Variable] = {}
    groups = {name: {name} for name in digests}
    for name, found in digests.items():
        for other in {holders.setdefault(part, name) for part in found.parts}:
            if groups[other] is not groups[name]:
                groups[other] |= groups[name]
                groups |= dict.fromkeys(groups[name], groups[other])
    return [tuple(sorted(each)) for each in {id(each): each for each in groups.values()}.values()]


def _registered_envs() -> dict[str, bytes]:
    """Those that the user's code defines, and may make by id."""
    found = {}
    for spec in gymnasium.registry.copy().values():
        module = references.name_of(spec.entry_point or spec.vector_entry_point).partition(":")[0]
        if module == "__main__" or any(map(own_code.is_importable, (module, module.partition(".")[0]))):
            with suppress(Exception):
                lazy = {name: _lazy(getattr(spec, name)) for name in ("entry_point", "vector_entry_point")}
                found[spec.id] = cloudpickle.dumps(replace(spec, **lazy))
    return found


def _lazy(entry_point: Any) -> Any:
    """So that a worker imports nothing for an env that it does not make."""
    if entry_point is None or isinstance(entry_point, str):
        return entry_point
    with suppress(InputError):
        name = references.name_of(entry_point)
        if re.fullmatch(r"(?!__main__)[\w.]+:\w+", name) and references.resolve(name) is entry_point:
            return name
    return partial(_make_pickled, cloudpickle.dumps(entry_point))


def _make_pickled(maker: bytes, /, **kwargs: Any) -> Any:
    return cloudpickle.loads(maker)(**kwargs)
