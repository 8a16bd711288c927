"""Tonight's checkpoints, from a folder that grows and is written to while it is read."""

import itertools
import shutil
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import assert_never

from rleval import notices
from rleval.config.policy import PolicyConfig, PolicySelection
from rleval.policies import bundle, checkpoints, loading, pickled
from rleval.policies.checkpoints import Checkpoint


class Selector:
    """Copies each checkpoint that it takes into a folder of its own, where it cannot change."""

    def __init__(self, folder: Path, seen: Container[str], *, freezes_code: bool) -> None:
        self._folders = (folder / str(number) for number in itertools.count())
        self._seen, self._freezes_code = seen, freezes_code

    def select(self, selections: Iterable[PolicySelection]) -> Iterator[Checkpoint]:
        for selection in selections:
            found = checkpoints.find(selection)
            match selection.select:
                case "all":
                    yield from self.kept(found)
                case "latest":
                    yield from itertools.islice(self.kept(reversed(found)), 1)
                case "new":
                    kept = self.kept(each for each in found if not self._is_seen(each.policy))
                    yield from (each for each in kept if each.digest not in self._seen)
                case _:
                    assert_never(selection.select)

    def kept(self, found: Iterable[Checkpoint]) -> Iterator[Checkpoint]:
        for checkpoint in found:
            if loading.is_code(checkpoint.policy.source) and not self._freezes_code:
                yield checkpoint
                continue
            folder = next(self._folders)
            try:
                frozen = freeze(checkpoint.policy, folder)
            except (bundle.HalfWrittenError, FileNotFoundError):
                notices.warn(f"{checkpoint.policy.source} is half-written or gone, and was skipped.")
            except Exception:  # Loading it will fail too, and then costs only this checkpoint.
                yield checkpoint
            else:
                played = checkpoint.policy if loading.is_code(checkpoint.policy.source) else frozen
                yield replace(checkpoint, policy=played, bundle=folder, digest=bundle.digest(frozen))

    def _is_seen(self, config: PolicyConfig) -> bool:
        """Saves copying a whole folder each night to find what is new in it."""
        try:
            return loading.is_saved(config.source) and bundle.digest(config) in self._seen
        except Exception:
            return False


def freeze(config: PolicyConfig, folder: Path) -> PolicyConfig:
    if loading.is_saved(config.source):
        return bundle.write(config, folder)
    scratch = folder.with_suffix(".draft")
    try:
        if loading.is_registered(config.source):
            return bundle.write(loading.fetched(config, scratch), folder)
        pickled.save(loading.load(config), path := scratch / f"policy{pickled.SUFFIX}")
        return bundle.write(PolicyConfig(source=path), folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
