"""Listing and reading a store through fsspec. This is the only module that talks to one."""

import fnmatch
import functools
import glob
import hashlib
import os
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote

from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import files, masking, urls

T = TypeVar("T")
R = TypeVar("R")

WAITS = (0.5, 2.0)
"""The seconds before each further try."""
_AT_ONCE = 8
_SESSION_SECONDS = 300
_FLAT = (*urls.S3, "gs", "gcs", "az", "abfs")
"""These list all that lies under a prefix in one go."""
_CONTENT = ("ETag", "etag", "md5Hash", "generation", "blob_id")
_TIMES = ("LastModified", "Last-Modified", "last_modified", "mtime", "created")
_UNKNOWN = "unknown-"


class StoreError(RlevalError):
    """A store is down, slow or refuses. That says nothing about the policy or the log that it holds."""


class RefusedError(StoreError):
    """The store answers, but not to these credentials."""


class ChangedError(StoreError):
    """An object was replaced or deleted after it was listed."""


@dataclass(frozen=True)
class Entry:
    name: str
    """Its path in the store, such as `bucket/runs/a.zip`."""
    is_folder: bool = False
    size: int | None = None
    stamp: str = ""
    """Changes whenever the content does. Where the store cannot tell, it changes at every look."""
    modified: float = 0.0


def stamp_of(entries: Iterable[Entry]) -> str:
    return hashlib.sha256(repr(sorted((each.name, each.stamp) for each in entries)).encode()).hexdigest()[:32]


class Store:
    """The store that a URL lies in. Each folder is listed once, so make a new one for each look."""

    def __init__(self, url: str) -> None:
        self.shown, self._scheme = urls.shown(urls.checked(url)), str(urls.scheme_of(url))
        options = _options(self._scheme)
        self._fs, self._given = self._asked(lambda: _opened(url, options), self.shown)
        self.can_list = self._scheme not in urls.WEB and not urls.split_query(url)[1]
        """A web address, or a URL with a query, stands for one file."""
        self._root = "/" if self._given.startswith("/") else ""
        after_scheme = self.shown.partition("://")[2].strip("/")
        self.path: str = self._given.strip("/") if self.can_list else unquote(after_scheme)
        host = after_scheme.removesuffix(self.path) if after_scheme.endswith(self.path) else ""
        self.prefix = f"{self._scheme}://{host}"
        self._query = urls.split_query(url)[1]
        self._listings: dict[str, list[Entry]] = {}
        self.refused: set[str] = set()
        """The folders that `inside_each` had to pass over."""

    def url_of(self, name: str) -> str:
        return self.prefix + name

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Several at once, where the back end allows that. The first error ends the rest."""
        with ThreadPoolExecutor(_AT_ONCE if self._fs.async_impl else 1) as pool:
            return list(pool.map(work, items))

    def matching(self, pattern: str | None = None) -> list[Entry]:
        """The URL itself if it exists, or else what it matches as a glob."""
        pattern = pattern or self.path
        parts = pattern.split("/")
        if not self.can_list or not glob.has_magic(pattern):
            found = list(filter(None, [self.entry(pattern)]))
        else:  # Not fsspec's glob, which takes a store that is down for an empty one.
            found = self._glob(parts) or list(filter(None, [self.entry(pattern)] if "[" in pattern else []))
        if not found and self.can_list and self._scheme in _FLAT and self._lacks(parts[0]):
            raise InputError(f"{self.shown}: there is no bucket {parts[0]!r}.")
        return sorted(found, key=lambda each: files.natural_order(each.name))

    def _glob(self, parts: list[str]) -> list[Entry]:
        fixed = next(place for place, part in enumerate(parts) if glob.has_magic(part))
        found = [Entry("/".join(parts[:fixed]), is_folder=True)]
        for place, part in enumerate(parts[fixed:], fixed):
            folders = [each for each in found if each.is_folder]
            if part == "**":
                held = [each for own in self.each(self.held_in, folders) for each in own]
                return list(_matching_below(held, parts[place:], place))
            listed = self.each(self.inside, [each.name for each in folders])
            found = [each for own in listed for each in own if _fits(each.name.rpartition("/")[2], part)]
        return found

    def _lacks(self, bucket: str) -> bool:
        try:
            self._asked(lambda: self._fs.ls(bucket), self.shown)
        except (FileNotFoundError, RefusedError) as error:
            return isinstance(error, FileNotFoundError)
        return False

    def entry(self, name: str) -> Entry | None:
        self._fs.invalidate_cache()
        try:
            return self._entry(self._asked(lambda: self._fs.info(self._own(name)), self.url_of(name)), name)
        except FileNotFoundError:
            return None

    def inside(self, folder: str) -> list[Entry]:
        """The files and folders directly in a folder."""
        if folder not in self._listings:
            self._listings[folder] = self._listed(folder)
        return self._listings[folder]

    def _listed(self, folder: str) -> list[Entry]:
        try:
            listed = self._asked(lambda: self._fs.ls(self._own(folder), detail=True), self.url_of(folder))
        except FileNotFoundError:
            return []
        return [each for each in map(self._entry, listed) if each.name != folder]

    def inside_each(self, folders: Iterable[str]) -> list[Entry]:
        """For folders that the user did not name, and may have no right to list."""

        def inside(folder: str) -> list[Entry]:
            try:
                is_above_buckets = not folder and self._scheme in _FLAT
                return [] if is_above_buckets or folder in self.refused else self.inside(folder)
            except RefusedError:
                self.refused.add(folder)
                return []

        return [each for own in self.each(inside, folders) for each in own]

    def held_in(self, entry: Entry) -> list[Entry]:
        """The file itself, or all the files under a folder."""
        if not entry.is_folder:
            return [entry]
        if self._scheme not in _FLAT:
            return [file for each in self._listed(entry.name) for file in self.held_in(each)]
        try:
            found = self._asked(lambda: self._fs.find(entry.name, detail=True), self.url_of(entry.name))
        except FileNotFoundError:
            return []
        return [each for each in map(self._entry, found.values()) if not each.is_folder]

    def download(self, entry: Entry, target: Path, most: int | None = None) -> None:
        """The version that was listed, or its first `most` bytes."""
        own, url = self._own(entry.name), self.url_of(entry.name)
        target.touch()

        def get() -> None:
            if most is None:
                self._fs.get_file(own, str(target))
            else:
                target.write_bytes(self._fs.cat_file(own, start=0, end=most))

        with suppress(FileNotFoundError):
            self._asked(get, url)
            now = entry if entry.stamp.startswith(_UNKNOWN) else self.entry(entry.name)
            if now and now.stamp == entry.stamp and (most or entry.size) in (None, target.stat().st_size):
                return
        raise ChangedError(f"{url} was changed or deleted while it was being read. Try again.")

    def _own(self, name: str) -> str:
        return self._root + name if self.can_list else str(self._given)

    def _entry(self, facts: Mapping[str, Any], name: str | None = None) -> Entry:
        is_folder = facts["type"] == "directory" or (self.can_list and facts["name"].endswith("/"))
        name = name or facts["name"].strip("/")
        if is_folder:
            return Entry(name, is_folder=True)
        modified = next((_seconds(facts[key]) for key in _TIMES if facts.get(key)), 0.0)
        content = next((str(facts[key]).strip('"') for key in _CONTENT if facts.get(key)), None)
        # A clock of whole seconds cannot tell apart two writes within one.
        if content is None and (not modified or (modified % 1 == 0 and time.time() - modified < 2)):
            return Entry(name, False, facts["size"], _UNKNOWN + uuid.uuid4().hex, modified)
        marks = (facts["size"], content or modified, self._query)
        return Entry(name, False, facts["size"], hashlib.sha256(repr(marks).encode()).hexdigest(), modified)

    def _asked(self, request: Callable[[], R], url: str) -> R:
        """Another's error may hold credentials, so none is passed on as it is."""
        waits = iter(WAITS)
        while True:
            try:
                return request()
            except Exception as raised:
                # Whatever goes wrong on the web comes as FileNotFoundError.
                error = (raised.__cause__ if self._scheme in urls.WEB else None) or raised
            status = getattr(error, "status", None)
            words = masking.masked(f"HTTP {status}" if status else explain(error)).rstrip(": .")
            if isinstance(error, FileNotFoundError) or status in (404, 410):
                raise FileNotFoundError(url)
            if (
                isinstance(error, PermissionError)
                or status in (401, 403)
                or "Credential" in type(error).__name__
            ):
                raise RefusedError(
                    f"The store refuses {url} ({words}). Check the credentials and their rights."
                )
            if (wait := next(waits, None)) is None:
                raise StoreError(f"{url} cannot be read, after {len(WAITS) + 1} tries ({words}).")
            time.sleep(wait)


def _opened(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    """The file system, and the URL's path in it."""
    import fsspec

    if urls.scheme_of(url) not in urls.S3 or urls.split_query(url)[1]:
        return cast(tuple[Any, str], fsspec.url_to_fs(url, **options))
    variables = sorted(each for each in os.environ.items() if each[0].startswith("AWS_"))
    return _s3(pickle.dumps(options), repr(variables), time.time() // _SESSION_SECONDS), url.partition("://")[
        2
    ]


@functools.lru_cache(maxsize=1)
def _s3(options: bytes, *circumstances: object) -> Any:
    """A session takes a while to start, and never reads its credentials again. So it is kept for minutes."""
    import fsspec

    system = fsspec.filesystem("s3", **pickle.loads(options))
    system.retries = 1
    return system


def _options(scheme: str) -> dict[str, Any]:
    """The back ends' own retries are off, since they would multiply ours."""
    from fsspec.config import conf

    try:
        seconds = float(given := os.environ.get("RLEVAL_STORE_TIMEOUT") or "30")
    except ValueError:
        raise InputError(f"RLEVAL_STORE_TIMEOUT: {given!r} is not a number of seconds.") from None
    options: dict[str, Any] = {"skip_instance_cache": True}
    stated = conf.get(scheme, {})
    if scheme in urls.S3:
        limits = {"connect_timeout": seconds, "read_timeout": seconds, "retries": {"total_max_attempts": 1}}
        options |= {"use_listings_cache": False, "config_kwargs": limits | stated.get("config_kwargs", {})}
    elif scheme in urls.WEB:
        from aiohttp import ClientTimeout

        client = {"timeout": ClientTimeout(sock_connect=seconds, sock_read=seconds), "trust_env": True}
        options |= {"encoded": True, "client_kwargs": client | stated.get("client_kwargs", {})}
    return options


def _seconds(moment: Any) -> float:
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment) if moment[0].isdigit() else parsedate_to_datetime(moment)
        except ValueError:
            return 0.0
    return round(moment.timestamp() if isinstance(moment, datetime) else float(moment), 6)


def _fits(name: str, part: str) -> bool:
    """As on disk, a wildcard does not match a hidden name."""
    return fnmatch.fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))


def _matching_below(held: list[Entry], pattern: list[str], depth: int) -> Iterable[Entry]:
    """Of these files and their folders, those whose names from `depth` on fit the pattern."""

    def fit(names: list[str], parts: list[str]) -> bool:
        if not parts or not names:
            return not parts and not names
        if parts[0] == "**" and (fit(names, parts[1:]) or (_fits(names[0], "*") and fit(names[1:], parts))):
            return True
        return _fits(names[0], parts[0]) and fit(names[1:], parts[1:])

    found = {}
    for each in held:
        names = each.name.split("/")
        for end in range(depth + 1, len(names) + 1):
            if (name := "/".join(names[:end])) not in found and fit(names[depth:end], pattern):
                found[name] = each if end == len(names) else Entry(name, is_folder=True)
    return found.values()
