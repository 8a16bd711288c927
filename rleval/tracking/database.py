"""An SQLite store keeps its artifacts beside itself, and moves with them.

MLflow records each location in full and has no call that changes one, so these are written in SQL.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from sqlalchemy.engine import make_url

from rleval.runtime.keys import file_name

_PATIENCE_SECONDS = 60
_LOCATIONS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_OF_A_RUN_OR_MODEL = re.compile(r"file:///.*?artifacts/([^/]+/(?:models/m-)?[0-9a-f]{32}/artifacts)(/.*)?")
_ONLY_IN_A_HOME = ("running", "mlflow.db")


def file_of(uri: str) -> Path | None:
    """None for a store that is no SQLite file."""
    if not uri.startswith(("sqlite:", "sqlite+")):
        return None
    url = make_url(uri)
    name = url.database or ":memory:"
    if "uri" in url.query and name.startswith("file:"):
        name = url2pathname(urlsplit(name).path)
    return None if name == ":memory:" else Path(name).resolve()


def artifacts_beside(file: Path) -> Path:
    return file.parent / "artifacts"


def follow_move(file: Path) -> bool:
    """Point the store at the artifacts beside it, in one transaction. Says whether anything changed."""
    root = artifacts_beside(file)
    with closing(sqlite3.connect(file, timeout=_PATIENCE_SECONDS)) as database, database:
        changes = [*_of_experiments(database, root), *_of_files(database, root)]
        for table, column, row, old, new in changes:
            database.execute(
                f"UPDATE {table} SET {column} = ? WHERE rowid = ? AND {column} = ?", (new, row, old)
            )
    return bool(changes)


_Change = tuple[str, str, int, str, str]
"""A table, a column, a row, and the value before and after."""


def _of_experiments(database: sqlite3.Connection, root: Path) -> Iterator[_Change]:
    """Where new runs and models will go. A location that the user chose stays."""
    found = "SELECT rowid, name, artifact_location FROM experiments WHERE artifact_location LIKE 'file:///%'"
    for row, name, location in database.execute(found):
        old = Path(url2pathname(urlsplit(location).path))
        if old.parent.name != root.name or old.parent == root:
            continue
        above = old.parent.parent
        was_in_a_home = not above.exists() or any((above / each).exists() for each in _ONLY_IN_A_HOME)
        if (root / old.name).is_dir() or (was_in_a_home and old.name == file_name(name)):
            yield "experiments", "artifact_location", row, location, (root / old.name).as_uri()


def _of_files(database: sqlite3.Connection, root: Path) -> Iterator[_Change]:
    """Files that did not come along may still be where they were, so their rows stay."""
    here = f"{root.as_uri()}/"
    for table, column in _LOCATIONS:
        elsewhere = f"SELECT rowid, {column} FROM {table} WHERE instr({column}, ?) != 1"
        for row, location in database.execute(elsewhere, (here,)):
            parts = _OF_A_RUN_OR_MODEL.fullmatch(location)
            if parts and (root / url2pathname(parts[1])).is_dir():
                yield table, column, row, location, f"{here}{parts[1]}{parts[2] or ''}"


def replace_source(file: Path, old: str, new: str) -> bool:
    """Have the registry's versions read `new` in place of `old`. Says whether the store had any."""
    change = (
        "UPDATE model_versions SET source = replace(source, :old, :new), storage_location = :new "
        "WHERE :old IN (source, storage_location)"
    )
    with closing(sqlite3.connect(file, timeout=_PATIENCE_SECONDS)) as database, database:
        return database.execute(change, {"old": old, "new": new}).rowcount > 0
