"""All that a run's results depend on, apart from its settings, policies and logs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rleval.config import Config
from rleval.config.base import Settings
from rleval.runtime import files, notices
from rleval.runtime.home import home
from rleval.usercode import fingerprints, own_code

_LARGEST_READ = 5_000_000
_MOST_IN_FOLDER = 2000
_LONGEST_NAME = 1000
_QUOTED_NAME = re.compile(r"""(?:["']|(?:\}|%s)(?=/))([^"'{}%*?\\\n]*\w)(?=[/"'])""")
"""What is quoted, or follows a placeholder for a folder."""


def survey(
    config: Config, before: Mapping[str, str], absent_before: set[str]
) -> tuple[dict[str, str], set[str]]:
    """A fingerprint of each thing by its name, and of each name that might be a file's but is none.

    Files count if the env's settings or the user's modules name them or their folder. One that has
    appeared or gone since the attempt before is the run's own output or a flag, and makes no difference.
    """
    paths = [*own_code.sources(), *own_code.data_files(config.execution.files)]
    paths += map(Path, before)  # A runner's import path is longer than that of `rleval run`.
    found = {str(path): mark for path in dict.fromkeys(paths) if (mark := _mark(path))}
    for module, path in own_code.loaded().items():
        # A process that lives long goes on with the code that it imported, whatever the file says now.
        if (mark := _mark(path)) and (imported := own_code.as_imported(module)) != mark:
            found[str(path)] = f"{mark}, but imported as {imported}"
    found["the installed software"] = fingerprints.software()
    absent = set(absent_before)
    for path, is_setting in _named(config):
        if _is_folder(path, config):
            found.setdefault(f"{path}{os.sep}", "a folder")
            for held in sorted(_held_in(path, before, warns=is_setting) - found.keys()):
                found[held] = _mark(Path(held)) or before.get(held, "")
            continue
        if (name := fingerprints.of(path)) in absent_before:
            continue
        if mark := _mark(path) or before.get(str(path)):
            found[str(path)] = mark
        else:
            absent.add(name)
    return found, absent


def _is_folder(path: Path, config: Config) -> bool:
    """Not one that holds the whole project, as "." does, nor the home."""
    with suppress(OSError, ValueError):
        if path.is_dir() and not (real := path.resolve()).is_relative_to(home()):
            project = (home(), Path.cwd(), *map(Path, config.code_paths))
            return not any(each.resolve().is_relative_to(real) for each in project)
    return False


def _held_in(folder: Path, before: Mapping[str, str], *, warns: bool) -> set[str]:
    """The files that the folder held when it was first seen."""
    inside = f"{folder}{os.sep}"
    held = (each for each in own_code.walk(folder) if each.suffix != ".log")
    known = present = set(map(str, islice(held, _MOST_IN_FOLDER)))
    if inside in before:
        known = {name for name in before if name.startswith(inside) and not name.endswith(os.sep)}
    if warns and known and known != present:
        notices.warn(
            f"{folder} has gained or lost files since the run that is resumed, whose results were kept. If "
            "the env reads them, run anew, and list the folder under `execution.files`."
        )
    return known


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [name for name in {**before, **now} if before.get(name) != now.get(name)]


def _mark(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        if path.is_file():
            facts = path.stat()
            is_large = facts.st_size > _LARGEST_READ
            return f"{facts.st_size} {facts.st_mtime_ns}" if is_large else files.checksum(path)
    return None


def _named(config: Config) -> Iterator[tuple[Path, bool]]:
    """Each path that a text might stand for, and whether that text is a setting."""
    texts = list(_texts(_free_settings(config)))
    mentions = [(Path(folder), text, True) for folder in config.code_paths for text in texts]
    for module in own_code.loaded().values():
        with suppress(OSError):
            source = module.read_text("utf-8", "replace") if module.suffix == ".py" else ""
            for text in _QUOTED_NAME.findall(source):  # "/maze.txt" may be the end of a path.
                mentions += ((module.parent, each, False) for each in (text, text.lstrip("/")))
    for folder, text, is_setting in dict.fromkeys(mentions):
        if text.endswith(".log") or not 0 < len(text) < _LONGEST_NAME:
            continue
        with suppress(RuntimeError):  # A text that only starts like a home folder.
            for path in dict.fromkeys(base / Path(text).expanduser() for base in (folder, Path.cwd())):
                # In code, a bare word is seldom a file, and an absolute folder seldom an input.
                if (
                    is_setting
                    or path.suffix
                    or (not text.startswith(("/", "~")) and _is_folder(path, config))
                ):
                    yield path, is_setting


def _free_settings(config: Config) -> list[object]:
    evaluate = config.evaluate
    return [
        config.env,
        evaluate and (evaluate.env, evaluate.variants),
        config.train and config.train.hyperparameters,
    ]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, Mapping | list | tuple | Settings):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part[1] if isinstance(value, Settings) else part)
