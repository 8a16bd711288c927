"""Stages that a resumed run need not do again.

A resumed run is a new run in MLflow, so that no record ever mixes results from changed inputs. A stage
that had finished gets its files linked into the new run's folder, and what it logged is logged again.
"""

import functools
import inspect
import os
import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from prefect.runtime import task_run

from rleval.policies import pickled
from rleval.rollout.finished import keeping_blocks
from rleval.runtime import files, notices
from rleval.tasks.run import Child, Run, say
from rleval.tracking import store
from rleval.usercode import fingerprints

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class _Entry:
    run_ids: list[str]
    """The parent's and the child's. Every path and call that differs between attempts holds one of them."""
    outputs: dict[Path, object]
    """Each file or folder, and the state that it was left in."""
    outcome: bytes
    """The result, the warnings and the calls to MLflow."""


def resumable(
    *,
    unaffected_by: Iterable[str],
    output: Callable[..., Path] | None = None,
    also: Callable[[Run], object] = lambda run: None,
    by_block: bool = False,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """For a stage that depends on its arguments, on `also`, and on all sections of the config but some."""

    def wrap(stage: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(stage)
        def resumed(*args: P.args, **kwargs: P.kwargs) -> R:
            run, *given = inspect.signature(stage).bind(*args, **kwargs).arguments.values()
            key = key_of(run, [stage.__name__, also(run), *given], unaffected_by)
            run_ids = [each.record.run_id for each in (run, *given) if isinstance(each, Run | Child)]
            entry = run.journal.read(key)
            with _noting() as (warnings, calls):
                if entry and entry.run_ids != run_ids and _is_intact(entry):
                    result: R = _taken_over(entry, run_ids)
                else:
                    with keeping_blocks(run.journal.blocks(key)) if by_block else nullcontext():
                        result = stage(*args, **kwargs)
            outputs = _outermost([*([output(*args, **kwargs)] if output else []), *store.files_in(calls)])
            if all(path.is_relative_to(run.folder) and path.exists() for path in outputs):
                states = {path: _state(path) for path in outputs}
                run.journal.write(key, _Entry(run_ids, states, pickle.dumps((result, warnings, calls))))
                shutil.rmtree(run.journal.blocks(key), ignore_errors=True)
            return result

        return resumed

    return wrap


def key_of(run: Run, inputs: list[Any], unaffected_by: Iterable[str] = ()) -> str:
    cover, left_out = run.journal.cover, set(unaffected_by)
    settings = {name: mark for name, mark in cover.settings.items() if name not in left_out}
    return fingerprints.of(
        [sorted(cover.surroundings.items()), settings, _content(inputs, run.record.run_id)]
    )


def _content(value: Any, run_id: str) -> object:
    """What an argument holds, wherever it lies."""
    if isinstance(value, list | tuple):
        return [_content(each, run_id) for each in value]
    if isinstance(value, Path):
        return _checksums(value, repr(_state(value)), run_id)
    if not isinstance(value, Child):
        return value
    checkpoint = value.checkpoint
    return [
        (checkpoint.name, checkpoint.step, _content(checkpoint.trained_on, run_id)),
        checkpoint.digest or pickled.fingerprint(value.load()),
        {name: each for name, each in checkpoint.policy if name not in ("source", "normalization")},
        checkpoint.policy.normalization is False,
    ]


@functools.lru_cache(maxsize=8)
def _checksums(dataset: Path, state: str, run_id: str) -> list[str]:
    """Read once for all checkpoints. A manifest may name the folder that the episodes were read from."""
    return [
        fingerprints.of(path.read_bytes().replace(run_id.encode(), b""))
        if path.suffix == ".json"
        else files.checksum(path)
        for path in files.held_in(dataset)
    ]


@contextmanager
def _noting() -> Iterator[tuple[list[str], list[store.Call]]]:
    warnings: list[str] = []
    try:
        with notices.gather() as warnings, store.noting() as calls:
            yield warnings, calls
    finally:
        for message in warnings:
            notices.warn(message)


def _outermost(paths: list[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if not any(other in path.parents for other in paths)]


def _state(path: Path) -> object:
    return [(each, each.stat().st_size, each.stat().st_mtime_ns) for each in files.held_in(path)]


def _is_intact(entry: _Entry) -> bool:
    return all(path.exists() and _state(path) == state for path, state in entry.outputs.items())


def _taken_over(entry: _Entry, run_ids: list[str]) -> Any:
    def renamed(content: bytes) -> bytes:
        for old, new in zip(entry.run_ids, run_ids, strict=True):
            content = content.replace(old.encode(), new.encode())  # Of one length, so a pickle stays sound.
        return content

    for path in entry.outputs:
        with files.atomically(Path(os.fsdecode(renamed(bytes(path))))) as draft:
            if path.is_dir():
                shutil.copytree(path, draft, symlinks=True, copy_function=_link)
            else:
                _link(path, draft)
    result, warnings, calls = pickle.loads(renamed(entry.outcome))
    store.repeat(calls)
    for message in warnings:
        notices.warn(message)
    say(f"{task_run.name}: kept from the earlier run")
    return result


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
