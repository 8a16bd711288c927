"""Which variables of the user's modules and classes some code may read, found without running it."""

import dis
import enum
import inspect
import io
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial, reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rleval.usercode import own_code

_CALLED_BY_US = ("__", "on_", "initial_state", "action_masks")
_DEFAULTS = ("__defaults__", "__kwdefaults__")


class Variable(NamedTuple):
    module: str
    path: str
    """Dotted, for the attribute of a class or the default arguments of a function."""

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"

    @property
    def is_defaults(self) -> bool:
        return self.path.endswith(_DEFAULTS)

    def place(self) -> tuple[Any, str]:
        *classes, name = self.path.split(".")
        return reduce(getattr, classes, sys.modules[self.module]), name

    def value(self) -> Any:
        return getattr(*self.place(), None)


class Reach:
    """Follows the names in each function's code, and so finds more than a call will read."""

    def __init__(self) -> None:
        self._own = {name: sys.modules[name] for name in own_code.loaded() if name != "__main__"}
        self._followed: dict[tuple[int, bool], object] = {}
        self._assigning: defaultdict[Variable | str, list[FunctionType]] = defaultdict(list)
        """The functions that set each variable, and those that set a name on `cls` or the like."""
        self._spare_methods: set[object] = set()
        """Those that only the user's own code would call."""
        self._names: set[str] = set()
        self._held: dict[str, ModuleType] = {}
        """Modules that the code holds as objects, and may pass on to any other function."""
        self.variables: dict[Variable, Any] = {}
        self.modules: set[str] = set()

    def is_assigned(self, variable: Variable) -> bool:
        """Whether the code that was reached sets it itself, as it does a counter or a flag."""
        setters = self._assigning[variable]
        if "." in variable.path:
            setters = setters + self._assigning[variable.path.rpartition(".")[2]]
        return any(each not in self._spare_methods or each.__name__ in self._names for each in setters)

    def pickled(self, value: object) -> bytes:
        """A pickle holds importable functions and classes only by name. Those are followed."""
        _Walker(packed := io.BytesIO(), self, is_copied=True).dump(value)
        known = None
        while known != (known := (len(self._names), len(self._held))):
            for module in list(self._held.values()):
                self._read_from(module, set(self._names))
        return packed.getvalue()

    def follow(self, thing: object, *, is_copied: bool = False) -> None:
        """A function that `is_copied` takes the variables of its own module along by itself."""
        if (id(thing), is_copied) in self._followed:
            return
        self._followed[id(thing), is_copied] = thing
        if isinstance(thing, EnvSpec):
            for entry in (thing.entry_point, thing.vector_entry_point):
                module, _, name = entry.partition(":") if isinstance(entry, str) else ("", "", "")
                if module in self._own:
                    self._read(Variable(module, name))
        elif isinstance(thing, ModuleType):
            self._read_from(thing, set())
        elif isinstance(thing, FunctionType):
            self._follow_function(thing, is_copied and not _is_importable(thing))
        elif isinstance(thing, type):
            for kind in thing.__mro__:
                if kind.__module__ in self._own and _is_importable(kind):
                    self._follow_class(kind)

    def _follow_function(self, function: FunctionType, is_copied: bool) -> None:
        home = function.__globals__.get("__name__", "")
        if home in self._own or home == "__main__":
            codes = list(_codes(function.__code__))
            names = {name for code in codes for name in code.co_names}
            if home in self._own and not is_copied and function.__globals__ is vars(self._own[home]):
                self.modules.add(home)
                for name in _targets(codes, "STORE_GLOBAL"):
                    self._assigning[Variable(home, name)].append(function)
                for name in names & function.__globals__.keys():
                    self._read(Variable(home, name))
            if not is_copied and function.__module__ in self._own and (path := _path_to(function)):
                for name in filter(partial(getattr, function), _DEFAULTS):
                    self._read(Variable(function.__module__, f"{path}.{name}"))
            self._names |= names
            for owner, name in (each for code in codes for each in _attributes_set(code)):
                self._assigning[self._meant(owner, name, function)].append(function)
            above = (function.__globals__.get("__package__") or "").split(".")
            packages = [".".join(above[:depth]) for depth in range(len(above) + 1)]
            for name in names:
                self._read_from(function.__globals__.get(name), names)
            for name in _targets(codes, "IMPORT_NAME"):
                for package in packages:
                    self._read_from(self._own.get(f"{package}.{name}".strip(".")), names)
            for text in (each for code in codes for each in code.co_consts if isinstance(each, str)):
                self._walk(gymnasium.registry.get(text))
        if not is_copied and function.__module__ in self._own:  # A decorator keeps the function here.
            for cell in function.__closure__ or ():
                with suppress(ValueError):
                    self._walk(cell.cell_contents)

    def _meant(self, owner: str, name: str, function: FunctionType) -> Variable | str:
        """What `owner.name = ...` sets. An instance's attribute is no variable, and gives no name."""
        found = function.__globals__.get(owner, self._own.get(owner))
        if isinstance(found, ModuleType):
            return Variable(found.__name__, name)
        if isinstance(found, type):
            return Variable(found.__module__, f"{found.__qualname__}.{name}")
        return name if owner in ("cls", "__class__", "type") else ""

    def _read_from(self, module: object, names: set[str], above: tuple[object, ...] = ()) -> None:
        if not isinstance(module, ModuleType) or module.__name__ not in self._own or module in above:
            return
        self._held[module.__name__] = module
        for name in names & vars(module).keys():
            self._read(Variable(module.__name__, name))
            self._read_from(vars(module)[name], names, (*above, module))

    def _follow_class(self, kind: type) -> None:
        self.modules.add(kind.__module__)
        for name, value in list(vars(kind).items()):
            if isinstance(value, property | cached_property | staticmethod | classmethod):
                value = next(getattr(value, at) for at in ("fget", "func", "__func__") if hasattr(value, at))
            if isinstance(value, FunctionType):
                inherited = (vars(base) for base in kind.__mro__ if base.__module__ not in self._own)
                if not name.startswith(_CALLED_BY_US) and not any(name in each for each in inherited):
                    self._spare_methods.add(value)
                self._walk(value)
            elif not (hasattr(type(value), "__get__") or name == "_abc_impl" or issubclass(kind, enum.Enum)):
                self._read(Variable(kind.__module__, f"{kind.__qualname__}.{name}"))

    def _read(self, variable: Variable) -> None:
        if variable in self.variables or (variable.path.endswith("__") and not variable.is_defaults):
            return
        if not isinstance(value := variable.value(), ModuleType):
            self.modules.add(variable.module)
            self.variables[variable] = value
            self._walk(value)

    def _walk(self, value: object) -> None:
        with suppress(Exception):  # What cannot be pickled is followed as far as it goes.
            self.follow(inspect.unwrap(value) if callable(value) else type(value))
            _Walker(_Nowhere(), self, is_copied=False).dump(value)


class _Nowhere:
    def write(self, _: bytes) -> None:
        pass


class _Walker(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, reach: Reach, *, is_copied: bool) -> None:
        super().__init__(file)
        self._reach, self._is_copied = reach, is_copied

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type | ModuleType | EnvSpec):
            self._reach.follow(value, is_copied=self._is_copied)
        elif not self._is_copied and isinstance(value, np.ndarray):
            return tuple, (value.tolist(),) if value.dtype.hasobject else ()
        return super().reducer_override(value)


def _is_importable(thing: Any) -> bool:
    with suppress(KeyError, AttributeError):
        return (
            thing.__module__ != "__main__" and Variable(thing.__module__, thing.__qualname__).value() is thing
        )
    return False


def _path_to(function: FunctionType) -> str | None:
    """From its module, through any decorators."""
    path = function.__qualname__
    with suppress(AttributeError):
        while (found := Variable(function.__module__, path).value()) is not function:
            if not callable(found):
                return None
            path += ".__func__" if inspect.ismethod(found) else ".__wrapped__"
        return path
    return None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _targets(codes: list[CodeType], operation: str) -> set[str]:
    return {each.argval for code in codes for each in dis.get_instructions(code) if each.opname == operation}


def _attributes_set(code: CodeType) -> Iterator[tuple[str, str]]:
    """For each `owner.name = ...` or `owner.name += ...`, the two names. That of `type(self)` is "type"."""
    owners: dict[str, str] = {}
    latest = called = ""
    previous = None
    for each in dis.get_instructions(code):
        if each.opname == "STORE_ATTR":
            is_augmented = previous == "SWAP"
            yield owners.get(each.argval, "") if is_augmented else latest, each.argval
        elif each.opname.startswith(("LOAD_", "STORE_FAST_LOAD")):
            name = str(
                each.argval[-1] if "FAST" in each.opname and type(each.argval) is tuple else each.argval
            )
            if each.opname == "LOAD_ATTR":
                owners[name] = latest
            latest, called = name, latest
        elif each.opname == "CALL":
            latest = called
        previous = each.opname
