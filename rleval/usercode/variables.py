"""The variables of the user's modules: globals, class attributes, and the state of their functions."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import EnumType
from functools import reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from rleval.usercode import values

_METHODS = (FunctionType, staticmethod, classmethod, property)
_OF_A_FUNCTION = ("__code__", "__defaults__", "__kwdefaults__")


class Absent:
    """The value of a variable that does not exist."""


class Variable(NamedTuple):
    module: str
    path: tuple[str, ...]
    """The attributes that lead to it from the module. `<name>` is a variable in a function's closure."""

    def __str__(self) -> str:
        return ".".join((self.module, *self.path))

    @property
    def holders(self) -> list["Variable"]:
        """The classes and functions that it lies within."""
        return [Variable(self.module, self.path[:end]) for end in range(1, len(self.path))]

    def get(self) -> Any:
        return reduce(_member, self.path, sys.modules[self.module])

    def set(self, value: object) -> None:
        holder, name = Variable(self.module, self.path[:-1]).get(), self.path[-1]
        if holder is Absent:
            raise AttributeError(name)
        if name.startswith("<"):
            holder, name = _cells(holder)[name], "cell_contents"
        if value is not Absent:
            setattr(holder, name, value)
        elif self.get() is not Absent:
            delattr(holder, name)


def variables_of(modules: Iterable[str]) -> dict[Variable, Any]:
    """The present value of each variable of these modules."""
    return {
        Variable(name, path): value
        for name in modules
        if name in sys.modules
        for path, value in _walk(sys.modules[name], name, (), ())
    }


class State(NamedTuple):
    digest: str
    is_partial: bool
    """Whether some of the value cannot be pickled, so that a change in it may not show."""


def state_of(thing: object) -> dict[str, State]:
    """For seeing whether running an object's code changes anything, random generators aside.

    The object's own state is under "". The rest are the variables of the user's modules that it leads to.
    """
    state, waiting, seen = {}, {"": thing}, set[str]()
    while waiting:
        name, value = waiting.popitem()
        found = values.digest(value, seen)
        state[name] = State(found.text, found.problem is not None)
        held = variables_of(sorted(found.modules - seen))
        waiting |= {str(variable): each for variable, each in held.items() if type(each) is not CodeType}
        seen |= found.modules
    return state


def _walk(
    holder: Any, module: str, path: tuple[str, ...], above: tuple[int, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    if id(holder) in above:
        return
    for name, value in _members(holder, module).items():
        if _is_variable(holder, name, value):
            yield (*path, name), value
        if not issubclass(type(value), ModuleType):
            yield from _walk(value, module, (*path, name), (*above, id(holder)))


def _members(holder: Any, module: str) -> dict[str, Any]:
    """Only classes and functions that this module defines are looked into, through any decorators."""
    kind = type(holder)
    if issubclass(kind, ModuleType) or (issubclass(kind, type) and holder.__module__ == module):
        return dict(vars(holder).copy())  # Another thread may be importing.
    if kind is FunctionType and holder.__module__ == module and values.module_of(holder):
        names = [*_OF_A_FUNCTION, *_cells(holder), *vars(holder)]
    elif hasattr(kind, "__get__"):
        names = ["__wrapped__"] if kind is FunctionType else ["__wrapped__", "fget", "fset", "func"]
    else:
        return {}
    found = {name: _member(holder, name) for name in names}
    return {name: each for name, each in found.items() if each is not Absent}


def _member(holder: Any, name: str) -> Any:
    with suppress(Exception):
        if name.startswith("<"):
            return _cells(holder)[name].cell_contents
        found = vars(holder)[name] if issubclass(type(holder), ModuleType | type) else getattr(holder, name)
        return Absent if found is None and name in _OF_A_FUNCTION else found
    return Absent


def _cells(function: FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {f"<{name}>": cell for name, cell in cells if not name.startswith("__")}


def _is_variable(holder: Any, name: str, value: Any) -> bool:
    """Python's own bookkeeping is none, and nor is what a decorator from a library holds."""
    is_special = name.startswith("__") and name.endswith("__")
    if issubclass(type(holder), ModuleType):
        return not is_special and value is not sys.modules.get(f"{holder.__name__}.{name}", Absent)
    if not issubclass(type(holder), type):
        return type(holder) is FunctionType and (name in _OF_A_FUNCTION or not is_special)
    if type(value) in _METHODS or isinstance(holder, EnumType):
        return type(value) is FunctionType or not isinstance(holder, EnumType)
    return not (is_special or name == "_abc_impl" or hasattr(type(value), "__get__"))
