"""A worker's side of `sending`: giving its modules the driver's values, and doing the work."""

import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

import gymnasium

from rleval.errors import InputError, explain
from rleval.runtime import notices
from rleval.usercode import own_code, references, values
from rleval.usercode.sending import Payload, Work, digest_of, temporary_entry
from rleval.usercode.variables import Absent, Variable, variables_of

Action = Callable[[Payload, bytes, Any], Any]
"""One of the public functions here. It takes a payload, a pickled item and a watchdog."""


@dataclass(eq=False)
class IncompletePayloadError(Exception):
    """The driver is to add to the payload, and send it again."""

    modules: set[str] = field(default_factory=set)
    values: set[Variable] = field(default_factory=set)
    trial: set[Variable] = field(default_factory=set)
    """Variables that have changed since the import, and may be flags or handles."""
    needs_new_worker: bool = False
    """Whether the user's code was interrupted after it had assigned variables."""


@dataclass
class _History:
    """What this process's variables have been."""

    imported: dict[str, dict[Variable, Any]] = field(default_factory=dict)
    digests: dict[Variable, str] = field(default_factory=dict)
    """The driver's, when they were last seen."""
    overwritten: set[Variable] = field(default_factory=set)
    payload: object = None

    def at_import(self, variable: Variable) -> Any:
        return self.imported[variable.module].get(variable, Absent)


_history = _History()


def run(payload: Payload, item: bytes, watchdog: object) -> Any:
    with _received(payload, item) as (work, argument):
        return work.run(argument, watchdog)


def sample(payload: Payload, item: bytes, watchdog: object) -> Any:
    with _received(payload, item) as (work, argument):
        return work.sample(argument, watchdog)


def warn_of_risks(payload: Payload, item: bytes, watchdog: object) -> None:
    """Name the variables that may be wrong here and that the work uses, as it fails without them."""
    with _received(payload, item) as (work, argument):
        risks = {name: _not_sent(name, each.problem) for name, each in payload.uncopyable.items()}
        for name in _history.overwritten:
            own, given = temporary_entry(_history.at_import(name)), temporary_entry(name.get())
            if own and given and own != given and own.exists():
                risks[name] = (
                    f"{name} is a temporary path, and all workers now have that of the main process. If "
                    "each needs its own, make it in the env's constructor."
                )
        for name, warning in risks.items():
            if type(value := name.get()) is _Unavailable:
                continue
            try:
                name.set(Absent)
                work.sample(argument, watchdog)
            except Exception:
                notices.warn(warning)
            finally:
                name.set(value)


def self_assigned(payload: Payload, item: bytes, watchdog: object) -> set[Variable]:
    """Which variables the work assigns, when those in question are as the import left them.

    They are put back all at once and then singly, since one may be a setting without which the work fails.
    The process is of no further use.
    """
    found: set[Variable] = set()

    def look(before: dict[Variable, Any]) -> None:
        now = variables_of(payload.modules)
        found.update(name for name in now if now[name] is not before.get(name, Absent))

    with _received(payload, item, is_trial=True) as (work, argument):
        flags = _possible_flags(payload)
        for reverted in dict.fromkeys([frozenset(flags), *(frozenset([each]) for each in flags)]):
            if given := {name: name.get() for name in reverted - found}:
                _assign({name: _history.at_import(name) for name in given})
                before = variables_of(payload.modules)
                with suppress(Exception, SystemExit):
                    work.trial(argument, watchdog, partial(look, before))
                look(before)
                _assign({name: given[name] for name in given.keys() - found})
    return found


@contextmanager
def _received(payload: Payload, item: bytes, *, is_trial: bool = False) -> Iterator[tuple[Work, Any]]:
    """The work is unpickled anew each time, so it keeps no state."""
    try:
        if _history.payload != payload.identity:
            _import(payload)
            if not is_trial and (flags := _possible_flags(payload)):
                raise IncompletePayloadError(trial=flags)
            _update(payload)
            _history.payload = payload.identity
        loaded = pickle.loads(payload.work), pickle.loads(item)
    except IncompletePayloadError:
        raise
    except Exception as error:
        raise InputError(f"A worker cannot load the policy, env or hooks: {explain(error)}") from error
    with _ImportGuard(payload):
        yield loaded


def _import(payload: Payload) -> None:
    if not all(map(sys.modules.get, payload.modules)):
        for name in payload.envs:  # Or Gymnasium warns as a module registers it again.
            gymnasium.registry.pop(name, None)
    for name, checksum in payload.modules.items():
        module = references.import_module(name)
        if own_code.as_imported(name) != checksum:
            raise InputError(
                f"the file of the module {name} has changed since it was imported, so workers would play "
                "other code than this process. Start again"
            )
        if hasattr(module, "__path__"):
            vars(module).setdefault("__getattr__", partial(_submodule, name, payload.undescribed))
    for name, spec in payload.envs.items():
        with suppress(Exception):
            gymnasium.registry[name] = pickle.loads(spec)
    _require_described(payload)
    for name in payload.modules.keys() - _history.imported.keys():
        _history.imported[name] = variables_of([name])
    vars(sys.modules["__main__"])["__getattr__"] = partial(_script_variable, payload.script_names)


def _submodule(package: str, imported_by_driver: set[str], name: str) -> object:
    if f"{package}.{name}" not in imported_by_driver:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return import_module(f"{package}.{name}")


def _script_variable(known_to_driver: set[str], name: str) -> None:
    if name in known_to_driver:
        values.refuse_script_variable(f"__main__.{name}")
    raise AttributeError(name)


def _require_described(payload: Payload) -> None:
    if missing := {name for name in payload.undescribed if name in sys.modules}:
        raise IncompletePayloadError(modules=missing)


def _possible_flags(payload: Payload) -> set[Variable]:
    """Those that the import leaves undefined, None, a bool or an int, and that the driver has changed."""
    theirs = payload.digest_by_variable
    return {
        name
        for name in {*theirs, *payload.uncopyable} - payload.data - payload.tried
        if re.fullmatch(r"<?(?!__\w+__)\w+>?", name.path[-1])  # No name of Python's or of a tool's.
        and ((own := _history.at_import(name)) is Absent or own is None or type(own) in (bool, int))
        and values.digest(own).text != theirs.get(name)
    }


def _update(payload: Payload) -> None:
    """A variable is set once for each value that it has on the driver, so a cache outlives a block."""
    modules, known, overwritten = set(payload.modules), _history.digests, _history.overwritten
    theirs, unsent = payload.digest_by_variable, {*payload.uncopyable, *payload.unsent}
    # Functions are pickled by name, so a name must lead to the original again before anything is loaded.
    stale = {name for name in overwritten if name.module in modules and known.get(name) != theirs.get(name)}
    for name in overwritten & unsent | {name for name in stale if callable(_history.at_import(name))}:
        with suppress(AttributeError, KeyError):
            name.set(_history.at_import(name))
        overwritten.remove(name)
        known.pop(name, None)
    differing = [
        group
        for group, digest in payload.digests.items()
        if any(known.get(each) != digest for each in group) and digest_of(group, modules) != digest
    ]
    if lacking := {name for group in differing if group not in payload.pickles for name in group}:
        raise IncompletePayloadError(values=lacking)
    new: dict[Variable, Any] = {}
    for group in differing:
        try:
            new |= zip(group, values.loads(payload.pickles[group]), strict=True)
        except Exception as error:
            new |= {name: _Unavailable(name, explain(error)) for name in group}
    for name, (kind, digest, problem) in payload.uncopyable.items():
        if type(_history.at_import(name)).__qualname__ != kind:
            new[name] = _Unavailable(name, problem)
        elif kind != "function" and values.digest(_history.at_import(name), modules).text != digest:
            notices.warn(_not_sent(name, problem))
    overwritten.update(new)
    for name in {*known, *(name for module in modules for name in _history.imported[module])}:
        is_gone = name.module in modules and name not in theirs and name not in unsent
        if is_gone and overwritten.isdisjoint(name.holders):
            new[name] = Absent
    _assign(new)
    _history.digests = {name: each for name, each in known.items() if name.module not in modules} | theirs


def _assign(new: dict[Variable, Any]) -> None:
    for name in sorted(new):  # A class or a function comes before what it holds.
        if any(type(each.get()) is _Unavailable for each in name.holders):
            continue
        try:
            if new[name] is not name.get():
                name.set(new[name])
        except Exception as error:
            raise InputError(
                f"{name} has been replaced since the import in a way that a worker cannot follow. Make the "
                "change in the module's file, or stay in this process: one worker, and no `episode_timeout`"
            ) from error


def _not_sent(name: Variable, problem: str) -> str:
    return (
        f"{name} cannot be sent to a worker ({problem}), so each uses the one that it makes on import. A "
        "change that was made to it since then does not reach the workers."
    )


class _Unavailable:
    """Takes the place of a value that was set after the import and cannot be sent. Any use is refused."""

    def __init__(self, name: Variable, problem: str) -> None:
        self._message = (
            f"{name} was set after the import, and cannot be sent to a worker ({problem}). Make it on import "
            "or in a constructor, or stay in this process: one worker, and no `episode_timeout`"
        )

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InputError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else InputError(self._message)

    __call__ = __getitem__ = __setitem__ = __iter__ = __next__ = __len__ = __enter__ = _refuse


class _Interrupt(BaseException):
    """No `except Exception` in the user's code stops it."""


class _ImportGuard:
    """Interrupts the work as it imports a module whose state on the driver has not been sent."""

    def __init__(self, payload: Payload) -> None:
        self._payload, self._thread = payload, threading.current_thread()
        self._wanted: set[str] = set()

    def __enter__(self) -> None:
        _require_described(self._payload)
        self._before = variables_of(self._payload.modules if self._payload.undescribed else ())
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._payload.undescribed:
            self._wanted.add(name)
            if threading.current_thread() is self._thread:
                raise _Interrupt

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        if self._wanted:
            now = variables_of(self._payload.modules)
            is_changed = any(value is not self._before.get(name, Absent) for name, value in now.items())
            raise IncompletePayloadError(modules=self._wanted, needs_new_worker=is_changed)
