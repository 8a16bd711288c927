"""The datasets of earlier runs, named as `runs:/<id>/datasets/<name>`."""

import atexit
import shutil
import tempfile
from pathlib import Path

from rleval.errors import InputError, nearest
from rleval.tracking import store
from rleval.tracking.record import Record

_FOLDER = "datasets"


def download(uri: str) -> Path:
    """A copy that lasts as long as this process. A run with one dataset needs no name for it."""
    run_id, _, artifact = uri.removeprefix("runs:").strip("/").partition("/")
    record, client = Record.open(run_id), store.client()
    if artifact in ("", _FOLDER) or Path(artifact).parent.name == _FOLDER:
        kept = [each.path for each in client.list_artifacts(run_id, _FOLDER)]
        if len(kept) == 1 and artifact in ("", _FOLDER):
            artifact = kept[0]
        elif artifact not in kept:
            there = f"Name one of: {', '.join(kept)}." if kept else "It has none."
            raise InputError(f"{uri} is not one dataset of that run.{nearest(artifact, kept, 0.8)} {there}")
    folder = tempfile.mkdtemp(prefix="rleval-dataset-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return record.download(artifact, Path(folder))
