"""`rleval clean`"""

import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from rleval.resume import journal, played, told
from rleval.runtime import files, mirror
from rleval.runtime.home import home
from rleval.verdict.league import kept as games

_DAY = 86_400
_OURS = re.compile(r"[0-9a-f]{32}")


def clean(days: float, dry_run: bool) -> None:
    """MLflow has its own copy of all that its runs and champions need, and that is never touched."""
    deadline = time.time() - days * _DAY
    runs = list(_older(home() / "runs", deadline))
    journals = [folder for folder in _older(journal.root(), deadline) if not journal.is_live(folder)]
    # Asked last: a run's journal names it before its folder is made.
    wanted = {
        run_id for folder, kept in journal.manifests() if folder not in journals for run_id in kept.runs
    }
    runs = [folder for folder in runs if folder.name not in wanted]
    drafts = [each for each in home().glob(f"artifacts/**/{files.DRAFT}*") if _is_abandoned(each, deadline)]
    results = [*played.root().glob("*"), *games.default_folder().glob("*"), *told.root().glob("*")]
    unused = [each for each in results if each.is_file() and files.last_change(each) < deadline]
    drafts += [
        each for each in mirror.root().glob(f"objects/{files.DRAFT}*") if _is_abandoned(each, deadline)
    ]
    views, downloads = mirror.unused_since(deadline)
    unused += downloads
    size = _size([*runs, *journals, *drafts, *unused])
    if not dry_run:
        for folder in views:
            mirror.remove(folder)
        for path in unused:
            path.unlink(missing_ok=True)
        for folder in journals:
            journal.remove(folder)
        for folder in (*runs, *drafts):
            shutil.rmtree(folder)
    print(
        f"{'Would remove' if dry_run else 'Removed'} {decimal(size)} from {home()}: the working files of "
        f"{len(runs)} run{'s' * (len(runs) != 1)} older than {days:g} day{'s' * (days != 1)}."
    )
    if kept := _size([home() / "artifacts"]):
        print(f"MLflow's artifacts take {decimal(kept)}, and stay.")


def _older(parent: Path, deadline: float) -> Iterator[Path]:
    for folder in parent.glob("*"):
        is_ours = _OURS.fullmatch(folder.name) and folder.is_dir() and not folder.is_symlink()
        if is_ours and max(map(files.last_change, [folder, *files.held_in(folder)])) < deadline:
            yield folder


def _is_abandoned(draft: Path, deadline: float) -> bool:
    """A copy or a download that a crash cut short. One from the last day may still be under way."""
    return draft.is_dir() and files.last_change(draft) < min(deadline, time.time() - _DAY)


def _size(folders: Iterable[Path]) -> int:
    """A resumed run shares files with the run before it, and they count once."""
    sizes = {}
    for path in (path for folder in folders for path in files.held_in(folder)):
        with suppress(FileNotFoundError):
            facts = path.lstat()
            sizes[facts.st_dev, facts.st_ino] = facts.st_size
    return sum(sizes.values())
