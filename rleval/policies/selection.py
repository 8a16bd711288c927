"""Choosing a run's checkpoints and copying them, from a folder that a trainer may be writing to."""

import itertools
import shutil
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import assert_never

from rleval.config.policy import PolicyConfig, PolicySelection, is_registered
from rleval.errors import InputError
from rleval.policies import bundle, checkpoints, fetching, half_written, loading, pickled, sources
from rleval.policies.checkpoints import Checkpoint
from rleval.runtime.stores import ChangedError


class Selector:
    """Copies each checkpoint that it takes into a bundle under `folder`, where it cannot change.

    `seen` holds the digests that `select: new` leaves out. Policies that are code are copied only with
    `freezes_code`, since only a gate and `select: new` need that.
    """

    def __init__(self, folder: Path, seen: Container[str | None], *, freezes_code: bool) -> None:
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
                    yield from self.kept(found, only_new=True)
                case _:
                    assert_never(selection.select)

    def kept(self, found: Iterable[Checkpoint], *, only_new: bool = False) -> Iterator[Checkpoint]:
        """Each checkpoint with its bundle and its digest. Half-written ones are skipped with a warning."""
        for checkpoint in found:
            config = checkpoint.policy
            if config.agents is not None:
                yield from self._kept_team(checkpoint, config.agents, only_new=only_new)
                continue
            if sources.is_code(config.source) and not self._freezes_code:
                yield checkpoint
                continue
            if not self._is_fetched(config, only_new=only_new):
                continue
            # Hashing first saves copying a whole folder each night to find what is new in it. With a loader,
            # the digest is always that of the original files, not of what the loader makes of them.
            has_loader = config.loader is not None
            stamp, digest = _stamp_and_digest(config) if only_new or has_loader else (None, None)
            if only_new and digest is not None and digest in self._seen:
                continue
            folder = next(self._folders)
            try:
                frozen = freeze(config, folder)
            except Exception as error:
                is_unready = isinstance(error, half_written.HalfWrittenError | FileNotFoundError)
                if is_unready and sources.is_saved(config.source):
                    half_written.warn_skipped(config.source)
                else:  # Loading it will fail too, and then costs only this checkpoint.
                    yield checkpoint
                continue
            if digest is None or not _is_unchanged(config, stamp):
                digest = bundle.digest(frozen)
            if not (only_new and digest in self._seen):
                # A pickled copy cannot be moved to another device.
                is_moved = has_loader and config.device not in (None, "cpu")
                played = config if sources.is_code(config.source) or is_moved else frozen
                yield replace(checkpoint, policy=played, bundle=folder, digest=digest)

    def _is_fetched(self, config: PolicyConfig, *, only_new: bool) -> bool:
        """False for a checkpoint in a store that was judged before, or is still going up."""
        try:
            fetching.require_uploaded(config)
            if only_new and fetching.known_digest(config) in self._seen:
                return False
            with suppress(InputError):  # Loading it will fail too, and then costs only this checkpoint.
                fetching.fetch(config)
        except (half_written.HalfWrittenError, ChangedError) as error:
            half_written.warn_skipped(config.source, error)
            return False
        return True

    def _kept_team(
        self, team: Checkpoint, members: Mapping[str, PolicyConfig], *, only_new: bool
    ) -> Iterator[Checkpoint]:
        """Each member is kept as a single policy is. A team with a half-written one is skipped."""
        if only_new and _digest_of_team(team.policy) in self._seen:
            return
        inside = Selector(folder := next(self._folders), (), freezes_code=self._freezes_code)
        copies = list(inside.kept(replace(team, policy=each) for each in members.values()))
        if len(copies) < len(members):
            return
        by_agent = dict(zip(members, copies, strict=True))
        played = {agent: each.policy for agent, each in by_agent.items()}
        team = replace(team, policy=team.policy.model_copy(update={"agents": played}))
        digests = {agent: each.digest for agent, each in by_agent.items() if each.digest}
        if len(digests) < len(members):
            yield team
        elif (digest := bundle.digest_of_team(digests)) not in (self._seen if only_new else ()):
            bundle.write_team(members, folder)
            yield replace(team, bundle=folder, digest=digest)


def _digest_of_team(team: PolicyConfig) -> str | None:
    return fetching.known_digest(team) if fetching.is_stored(team) else _stamp_and_digest(team)[1]


def _stamp_and_digest(config: PolicyConfig) -> tuple[object, str | None]:
    """A saved policy's stamp and digest. Copying it will deal with whatever is wrong."""
    if all(sources.is_saved(each.source) for each in (config.agents or {"": config}).values()):
        with suppress(Exception):
            return bundle.stamp(config), bundle.digest(config)
    return None, None


def _is_unchanged(config: PolicyConfig, stamp: object) -> bool:
    with suppress(Exception):
        return bundle.stamp(config) == stamp
    return False


def freeze(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """Write a bundle, and give the config of the copy. Code, and what a loader returns, is pickled."""
    if config.agents is not None:
        for place, member in enumerate(config.agents.values()):
            freeze(member, folder / str(place))
        return bundle.write_team(config.agents, folder)
    fetching.fetch(config)
    if sources.is_saved(config.source) and config.loader is None:
        return bundle.write(config, folder)
    scratch = folder.with_suffix(".draft")
    try:
        if is_registered(config.source):
            return freeze(sources.downloaded(config, scratch), folder)
        unmoved = config.model_copy(update={"device": None})  # The copy must open on any machine.
        with nullcontext() if config.loader is None else bundle.read_whole(config):
            policy = loading.load(unmoved)
        pickled.save(policy, path := scratch / f"policy{pickled.SUFFIX}")
        return bundle.write(PolicyConfig(source=path), folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
