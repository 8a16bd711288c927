"""`loader`: the user's own function from a path to a network, a function or a policy."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rleval.errors import InputError, explain
from rleval.runtime import files
from rleval.runtime.randomness import global_state_kept
from rleval.usercode import references
from rleval.usercode.own_code import raised_at
from rleval.usercode.pickling import with_own_code


def call(loader: Any, path: Path) -> Any:
    name = references.name_of(loader)
    try:
        with global_state_kept():  # Building a network draws its first weights.
            loaded = references.resolve(loader)(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"loader: {name} cannot load {path}: {explain(error)}{raised_at(error)}") from error
    if loaded is None or isinstance(loaded, Mapping | tuple | list | str | Path):
        what = "None" if loaded is None else f"a {type(loaded).__name__}"
        raise InputError(
            f"loader: {name} returned {what} for {path}. It must return a network with its "
            "weights loaded, or a function of a batch of observations."
        )
    # A copy, since a loader may put each file's weights into one and the same network.
    with suppress(Exception):  # What cannot be pickled can still be played in this process.
        return pickle.loads(with_own_code(loaded, also=_module_of(references.resolve(loader))))
    return loaded


def _module_of(loader: Any) -> list[str]:
    """Even an installed module may hold the weights in a variable, so it is copied with the policy.

    Not so for torch, rleval or a class's own `load`: a policy is known by its class, and a copy is another.
    """
    function = loader.func if isinstance(loader, partial) else loader
    if not inspect.isfunction(function) or function.__module__.partition(".")[0] in ("rleval", "torch"):
        return []
    return [function.__module__]


def fingerprint(loader: Any) -> str:
    """Changes with the loader's name and its module's file. Of a closure or a partial, with what it holds."""
    found = references.resolve(loader)
    if inspect.isclass(found) or (inspect.isfunction(found) and "<" not in found.__qualname__):
        with suppress(AttributeError, KeyError, OSError, TypeError):
            return f"{found.__qualname__} {files.checksum(Path(sys.modules[found.__module__].__file__))}"  # type: ignore[arg-type]
    return hashlib.sha256(with_own_code(found)).hexdigest()
