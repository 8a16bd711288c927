"""Local copies of a store's objects, laid out as in the store, so that all other code reads plain files.

A view is a folder with a file for each object of one listing. That file is empty until `fill` links the
object's content there, or `peek` its start. Views and contents are named for their stamps and never go back
to an earlier state, so runs can share them, and a kill leaves at most a draft.
"""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from rleval.errors import RlevalError
from rleval.runtime import files, masking
from rleval.runtime.home import home
from rleval.runtime.stores import ChangedError, Entry, Store, stamp_of

UNLISTED = ".rleval-unlisted"
"""Marks a folder of a view that the store would not list, so that it may lack files."""
_START = 1024
"""Enough bytes to tell what kind of file it is."""


def root() -> Path:
    return home() / "downloads" / "1"


def _key(*marks: object) -> str:
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:32]


class View:
    def __init__(self, store: Store, entries: Iterable[Entry], unlisted: Iterable[str] = ()) -> None:
        entries = [*entries, *(Entry(f"{name}/{UNLISTED}", size=0) for name in unlisted)]
        safe = {each.name: each for each in entries if {"", ".", ".."}.isdisjoint(each.name.split("/"))}
        self.store, self._objects = store, root() / "objects"
        self.folder = root() / "views" / _key(store.prefix, stamp_of(safe.values())) / "files"
        self.entries: dict[Path, Entry] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        os.utime(self.folder.parent)  # `rleval clean` goes by when it was last used.
        for name in sorted(safe, reverse=True):  # An object may have the name of a folder, which then wins.
            path = self.folder / name
            (path if safe[name].is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            if not path.is_dir():
                self.entries[path] = safe[name]
                with suppress(FileExistsError):
                    path.touch(exist_ok=False)
        _views[self.folder] = self
        for text in (str(self.folder), glob.escape(str(self.folder))):
            masking.show_as(f"{text}/", store.prefix)

    def pattern(self) -> str:
        """The path or the glob that stands here for the store's URL."""
        path = self.folder / self.store.path
        is_glob = glob.has_magic(self.store.path) and not path.exists()
        return str(Path(glob.escape(str(self.folder)), self.store.path) if is_glob else path)

    def held_in(self, path: Path) -> list[Entry]:
        return [self.entries[each] for each in files.held_in(path) if each in self.entries]

    def bring(self, path: Path, most: int | None) -> None:
        entry = self.entries[path]
        most = most if most and (entry.size or 0) > most else None
        if _has(path, size := most or entry.size):
            return
        version = (self.store.url_of(entry.name), entry.stamp)
        content = self._objects / _key(*version, most)
        with FileLock(self._objects / f"{_key(*version)}.lock"):  # Linking fails if the file is replaced.
            if not _has(content, size):
                with files.atomically(content) as draft:
                    self.store.download(entry, draft, most)
            if not _has(path, size):
                (link := self.folder.with_name(files.DRAFT + uuid.uuid4().hex)).hardlink_to(content)
                link.replace(path)


def _has(path: Path, size: int | None) -> bool:
    """A web server need not say how large a file is."""
    return path.exists() and path.stat().st_size >= (1 if size is None else size)


_views: dict[Path, View] = {}


def view_of(path: Path) -> View | None:
    """None for a path of the user's own, for which the functions below do nothing."""
    return next((_views[each] for each in path.parents if each in _views), None)


def fill(paths: Iterable[Path], most: int | None = None) -> None:
    """Download these files, and all that these folders hold, unless the cache has them."""
    wanted: dict[View, list[Path]] = {}
    for path in paths:
        if view := view_of(path):
            wanted.setdefault(view, []).extend(filter(view.entries.__contains__, files.held_in(path)))
    for view, own in wanted.items():
        view.store.each(lambda path: view.bring(path, most), dict.fromkeys(own))  # noqa: B023


def peek(paths: Iterable[Path]) -> None:
    """Download only the start of each file."""
    fill((path for path in paths if view_of(path) and path.is_file()), _START)


def require_unchanged(folder: Path) -> None:
    """A folder goes up file by file, so it is whole only if nothing has come since it was listed."""
    if view := view_of(folder):
        name = folder.relative_to(view.folder).as_posix()
        now = {each.name for each in view.store.held_in(Entry(name, is_folder=True)) if each.size}
        if not now <= {each.name for each in view.held_in(folder)}:
            raise ChangedError(f"{view.store.url_of(name)} is being written. Try again.")


def stamp(path: Path) -> str:
    """Changes whenever the file, or anything in the folder, does."""
    view = view_of(path)
    return _key(view.store.prefix, stamp_of(view.held_in(path))) if view else files.stamp(path)


def modified(path: Path) -> float:
    if view := view_of(path):
        return max((each.modified for each in view.held_in(path)), default=0.0)
    return path.stat().st_mtime


def noted(marks: object, compute: Callable[[], Any]) -> Any:
    """A small result, kept under the stamps of its inputs. It outlives their download."""
    path = root() / "notes" / _key(marks)
    if (content := files.read_sealed(path)) is None:
        files.write_sealed(path, content := json.dumps(compute()).encode())
    return json.loads(content)


@contextmanager
def naming_urls() -> Iterator[None]:
    """Errors of this block name the URL, not its local copy."""
    try:
        yield
    except RlevalError as error:
        error.args = tuple(masking.renamed(each) if isinstance(each, str) else each for each in error.args)
        raise


def unused_since(deadline: float) -> tuple[list[Path], list[Path]]:
    """The views that no run has opened since then, and the contents that no other view needs."""
    views = list((root() / "views").glob("*"))
    old = [each for each in views if files.last_change(each) < deadline]
    needed = {_inode(path) for each in views if each not in old for path in files.held_in(each)}
    contents = (each for each in (root() / "objects").glob("*") if files.last_change(each) < deadline)
    return old, [each for each in contents if each.is_file() and _inode(each) not in needed]


def _inode(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None


def remove(view: Path) -> None:
    """All at once: a run that still reads it must not find a model without the files beside it."""
    shutil.rmtree(view.rename(view.with_name(files.DRAFT + uuid.uuid4().hex)))
