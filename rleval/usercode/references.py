"""The user's code, named as `module:name`."""

import importlib
import os
import re
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from rleval.errors import InputError, explain, nearest
from rleval.runtime import urls

_REFERENCE = re.compile(r"[\w.-]+:[\w.]+")
_searched: set[Path] = set()


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def look_in(folders: Iterable[Path]) -> None:
    """Have imports try these folders first, as Python does for the folder of a script.

    Two configs may each have a `controller.py` beside them. The earlier one is then forgotten, or the
    later config would evaluate the wrong code.
    """
    for folder in reversed(list(folders)):
        _forget_modules_shadowed_by(folder)
        _searched.add(folder)
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
        _forget_listings_of(folder)


def _forget_listings_of(folder: Path) -> None:
    """So that new files are found. `importlib.invalidate_caches` fails while another thread imports."""
    for entry in sys.path_importer_cache.copy():
        if f"{entry}{os.sep}".startswith(f"{folder}{os.sep}"):
            sys.path_importer_cache.pop(entry, None)


def _forget_modules_shadowed_by(folder: Path) -> None:
    earlier = _searched - {folder}
    if not earlier:
        return
    shadowed = {
        name
        for name, module in sys.modules.copy().items()
        if "." not in name
        and name not in ("rleval", "__main__")
        and _folder_of(module) in earlier
        and PathFinder.find_spec(name, [str(folder)])
    }
    for name in sys.modules.copy():
        if name.partition(".")[0] in shadowed:
            sys.modules.pop(name, None)


def _folder_of(module: object) -> Path | None:
    attributes = getattr(module, "__dict__", {})
    locations = [*attributes.get("__path__", ()), attributes.get("__file__")]
    return Path(locations[0]).parent if locations[0] else None


def import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        hint = " Leave out '.py'." if name.endswith(".py") else ""
        raise InputError(f"cannot import {name!r} ({explain(error)}).{hint}") from error


def resolve(reference: Any) -> Any:
    """What `module:name` names. Anything other than text is the thing itself."""
    if not isinstance(reference, str):
        return reference
    if not is_reference(reference):
        raise InputError(f"{reference!r} is not of the form 'module:name'.")
    module, _, name = reference.partition(":")
    found: Any = import_module(module)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [each for each in dir(found) if not each.startswith("_")]
            raise InputError(f"{module!r} has no {name!r}.{nearest(part, public)}")
        found = getattr(found, part)
    return found


def name_of(thing: object) -> str:
    """How the record of a run names a function, a class or an object."""
    if isinstance(thing, str | Path):
        return urls.shown(str(thing))
    named: Any = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"
