"""The opponents that a candidate and a champion both meet: those that are named, and the latest champions."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
from gymnasium.spaces import Box, flatdim

from rleval.config.agents import AgentsConfig
from rleval.config.policy import REGISTERED, PolicyConfig, PolicySelection, is_registered
from rleval.errors import InputError
from rleval.policies import Policy, Team, loading, sources
from rleval.policies.checkpoints import Checkpoint, with_distinct_names
from rleval.policies.selection import Selector
from rleval.runtime import notices
from rleval.spaces import Space, trees
from rleval.verdict.league.seats import Seats


class Version(Protocol):
    """A version of a registered model."""

    @property
    def number(self) -> str: ...

    @property
    def uri(self) -> str: ...

    @property
    def digest(self) -> str: ...


def champion_of(source: object) -> str | None:
    """`name` for `models:/name@champion`."""
    parts = REGISTERED.fullmatch(str(source)) if is_registered(source) else None
    return parts[1] if parts and parts[2] == "champion" else None


def members(
    named: Sequence[PolicySelection],
    model: str | None,
    champions: Sequence[Version],
    joining: int,
    folder: Path,
) -> list[Checkpoint]:
    """Each policy once, under a name of its own, and copied to a place in `folder` that its content names.

    `champions` are those of `model`, the present one first, which is what its alias stands for. The first
    `joining` of them come after the opponents that are named.
    """
    versions, selections = {each.uri: each for each in champions}, []
    for each in [*named, *(PolicySelection(source=each.uri) for each in champions[:joining])]:
        if model is not None and champion_of(each.source) == model:
            if not champions:
                continue
            each = each.model_copy(update={"source": champions[0].uri})
        version = versions.get(each.source) if isinstance(each.source, str) else None
        if version and not each.name:
            each = each.model_copy(update={"name": f"version {version.number}"})
        selections.append((each, version if each.temperature is None else None))
    found: dict[object, Checkpoint] = {}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        selector = Selector(Path(scratch), (), freezes_code=True)
        for selection, version in selections:
            for member in selector.select([selection]):
                kept = _kept(member, folder, is_champion=version is not None)
                # What a `loader` made is stored as a pickle, but is known by the digest of its own file.
                kept = replace(kept, digest=(version and version.digest) or kept.digest)
                found.setdefault(kept.digest or object(), kept)
    return with_distinct_names(list(found.values()))


def _kept(member: Checkpoint, folder: Path, *, is_champion: bool) -> Checkpoint:
    if member.bundle is None or member.digest is None:
        try:
            loading.load(member.policy)  # Code that cannot be copied is played as it is.
        except InputError as error:
            advice = " Delete that version, or lower `gate.champions`." * is_champion
            raise InputError(f"The opponent {member.name} cannot be loaded: {error}{advice}") from error
        return member
    if not (place := folder / member.digest).exists():
        shutil.move(member.bundle, place)
    for part in _parts(member.policy):  # Code goes on being played as it is, and a file from its copy.
        if sources.is_saved(part.source) and Path(str(part.source)).is_relative_to(member.bundle):
            return replace(member, bundle=place, policy=PolicyConfig(source=place, device=part.device))
    return replace(member, bundle=place)


def _parts(policy: PolicyConfig) -> list[PolicyConfig]:
    return [part for each in policy.agents.values() for part in _parts(each)] if policy.agents else [policy]


def against(agents: AgentsConfig, pool: Sequence[Checkpoint], seats: Seats) -> AgentsConfig:
    """With the pool as its opponents or, while that is empty, with a player that moves at random."""
    opponents = [PolicySelection.model_construct(**dict(each.policy), name=each.name) for each in pool]
    if opponents:
        return agents.model_copy(update={"opponents": opponents})
    notices.warn("There is no champion or other opponent yet, so the opponent is one that acts at random.")
    team = Team({agent: _at_random(space) for agent, space in seats.action_spaces.items()}, "random")
    opponent = PolicySelection(source=team, name=team.name)
    return agents.model_copy(update={"opponents": [opponent], "opponent_mode": "sample"})


def _at_random(space: Space) -> Policy:
    if not isinstance(space, Box):
        width = flatdim(space)
        return Policy(lambda seen: np.zeros((trees.count(seen), width)), "logits")

    def spread(seen: trees.Tree) -> tuple[trees.Array, trees.Array]:
        shape = (trees.count(seen), *space.shape)
        return np.zeros(shape), np.ones(shape)

    return Policy(spread, "squashed_gaussian" if space.is_bounded() else "gaussian")
