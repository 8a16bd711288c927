"""The user's own code: what Python can import that is not installed."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path

from rleval.errors import RlevalError
from rleval.runtime import files
from rleval.runtime.home import home

_LARGEST_DATA = 1_000_000
_CODE = tuple(all_suffixes())
_INSTALLED = tuple(
    sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")
)
_first_seen: dict[str, tuple[object, str]] = {}


@cache
def _is_own(path: str) -> bool:
    return not path.startswith(_INSTALLED) and not {"site-packages", "dist-packages"} & {*Path(path).parts}


def _is_own_module(name: str, file: str) -> bool:
    return name.partition(".")[0] != "rleval" and file.startswith(os.sep) and _is_own(file)


def loaded() -> dict[str, Path]:
    """The files of the user's modules that have been imported, by name."""
    found = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()
    }
    return {
        name: Path(file)
        for name, file in found.items()
        if isinstance(file, str) and _is_own_module(name, file)
    }


def is_importable(name: str) -> bool:
    """Whether this names a loaded module of the user's, other than the script."""
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    is_named = name != "__main__" and attributes.get("__name__") == name
    return is_named and isinstance(file := attributes.get("__file__"), str) and _is_own_module(name, file)


def as_imported(name: str) -> str | None:
    """The checksum of a loaded module's file, from when this was first asked. A reload starts afresh."""
    module = sys.modules[name]
    spec = module.__spec__ or module
    if name not in _first_seen or _first_seen[name][0] is not spec:
        try:
            _first_seen[name] = spec, files.checksum(Path(str(module.__file__)))
        except OSError:
            return None
    return _first_seen[name][1]


def raised_at(error: BaseException) -> str:
    """' (file, line n)' for the last line of the user's that an error passed through, or nothing."""
    places = [
        f" ({Path(file).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if _is_own_module(frame.f_globals.get("__name__", ""), file := frame.f_code.co_filename)
    ]
    return places[-1] if places and not isinstance(error, RlevalError) else ""


def roots() -> list[Path]:
    """Where it is imported from: `sys.path` in its order, and then what editable installs add."""
    on_path = [Path(entry).resolve() for entry in sys.path]
    beyond = [
        (file.parent if file.stem == "__init__" else file).parent.resolve()
        for name, file in loaded().items()
        if name == (file.parent.name if file.stem == "__init__" else file.stem)
    ]
    return [
        each for each in dict.fromkeys([*on_path, *sorted(beyond)]) if _is_own(str(each)) and each.is_dir()
    ]


def sources() -> list[Path]:
    """The modules and packages under the roots, with the small data files inside those packages."""
    imported = {name.partition(".")[0] for name in sys.modules.copy()}
    found: list[Path] = []
    for root in roots():
        for entry in _visible(root):
            if not entry.is_dir():
                found += [entry] if entry.name.endswith(_CODE) else []
            elif entry.name == "rleval" or not entry.name.isidentifier():
                continue
            elif os.path.isfile(entry / "__init__.py"):  # noqa: PTH113 (A closed folder is no error here.)
                found += (each for each in walk(entry) if _is_code_or_small(each))
            elif entry.name in imported:  # A package with no __init__.py, or a folder that shares a name.
                found += (each for each in walk(entry) if each.name.endswith(_CODE))
            else:
                found += (each for each in _visible(entry) if each.suffix == ".py" and each.is_file())
    return list(dict.fromkeys(found))


def data_files(patterns: Iterable[str]) -> list[Path]:
    """All that these files, folders and globs hold."""
    matched = (path.parent.resolve() / path.name for each in patterns for path in files.matching(each))
    return [file for path in matched for file in (walk(path) if path.is_dir() else [path])]


def _is_code_or_small(path: Path) -> bool:
    try:
        return path.name.endswith(_CODE) or (path.suffix != ".log" and path.stat().st_size <= _LARGEST_DATA)
    except OSError:
        return False


def _visible(folder: Path) -> list[Path]:
    try:
        names = sorted(entry.name for entry in os.scandir(folder) if entry.is_file() or entry.is_dir())
    except OSError:
        return []
    return [folder / name for name in names if not name.startswith(".") and name != "__pycache__"]


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in (*above, home()):  # A link may lead in a circle.
        return
    for entry in _visible(folder):
        yield from walk(entry, (*above, real)) if entry.is_dir() else [entry]
