"""Telling live flows on this machine from dead ones.

A flow leaves a marker, and holds its lock. The system frees a lock however its process ends, so a
marker whose lock is free was left by a flow that could not clean up.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock

from rleval.runtime.home import home, is_held

_held: dict[str, BaseFileLock] = {}
_failed_here: set[str] = set()


def _path(name: str, suffix: str = ".alive") -> Path:
    return home() / "running" / f"{Path(name).name}{suffix}"


@contextmanager
def alive(flow_run_id: object, attempt: int) -> Iterator[str]:
    """Leave a marker for the flow run, and give its name."""
    name = f"{flow_run_id}_{attempt}_{uuid.uuid4().hex}"
    lock = FileLock(_path(name, ".lock"), thread_local=False)
    lock.acquire()
    _path(name).touch()
    _held[name] = lock
    try:
        yield name
    except BaseException:
        _failed_here.add(name)  # After a signal or on a full disk, its runs may be left open.
        raise
    finally:
        if name not in _failed_here:
            remove(name)


def failed_here() -> set[str]:
    """These look alive until this process ends, since their flows may have caught the error and gone on."""
    return set(filter(exists, list(_failed_here)))


def exists(name: str) -> bool:
    return _path(name).is_file()


def dead() -> set[str]:
    names = (path.stem for path in (home() / "running").glob("*.alive"))
    return {name for name in names if not is_held(_path(name, ".lock")) and exists(name)}


def remove(name: str) -> None:
    for suffix in (".alive", ".lock"):
        _path(name, suffix).unlink(missing_ok=True)
    _failed_here.discard(name)
    if lock := _held.pop(name, None):
        lock.release()
