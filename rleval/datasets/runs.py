"""Facts of many episodes at once, whether they are a list or left in a log's columns."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from rleval.datasets.episode import Episode, Info, mask_filler
from rleval.datasets.paging.bundles import Bundles
from rleval.datasets.paging.packed import BLOCK_BYTES, STEP_FIELDS, Block, PackedEpisodes
from rleval.spaces import trees
from rleval.spaces.trees import Array

_EPISODES_AT_ONCE = 2000


def lengths(episodes: Sequence[Episode]) -> Array:
    if isinstance(episodes, PackedEpisodes):
        return episodes.lengths
    return np.fromiter(episodes.lengths() if isinstance(episodes, Bundles) else map(len, episodes), int)


def are_games(episodes: Sequence[Episode]) -> bool:
    if isinstance(episodes, Bundles):
        return episodes.bundles[0].are_games
    return bool(episodes and episodes[0].agents)


def terminated(episodes: Sequence[Episode]) -> Array:
    if isinstance(episodes, PackedEpisodes):
        return episodes.terminated.copy()
    return np.fromiter((each.terminated for each in episodes), bool)


def take(episodes: Sequence[Episode], places: Array) -> Sequence[Episode]:
    """`places` are indices, or a flag for each episode."""
    if isinstance(episodes, PackedEpisodes):
        return episodes.take(places)
    return [episodes[place] for place in np.arange(len(episodes))[places].tolist()]


def joined(first: Sequence[Episode], second: Sequence[Episode]) -> Sequence[Episode]:
    if not first and isinstance(second, PackedEpisodes):
        return second
    if isinstance(first, PackedEpisodes) and (both := first.followed_by(second)) is not None:
        return both
    if isinstance(first, Bundles) and not second:
        return first
    if isinstance(second, Bundles) and (isinstance(first, Bundles) or not first):
        return Bundles([*(first.bundles if isinstance(first, Bundles) else ()), *second.bundles])
    return [*first, *second]


def timed_out(episodes: Sequence[Episode], which: Array) -> Sequence[Episode]:
    """With some marked as truncated, and not terminated."""
    if isinstance(episodes, PackedEpisodes):
        return replace(
            episodes, terminated=episodes.terminated & ~which, truncated=episodes.truncated | which
        )
    found = list(episodes)
    for place in np.flatnonzero(which).tolist():
        found[place] = marked = copy.copy(found[place])
        marked.terminated, marked.truncated = False, True
    return found


def of_each_form(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """Enough of them to show every field and dtype. Those of one log's columns are all alike."""
    return episodes[:1] if isinstance(episodes, PackedEpisodes) else episodes


def pieces(episodes: Sequence[Episode]) -> Iterator[Episode | Block]:
    """For work that goes row by row: the episodes, singly or many in a block."""
    if isinstance(episodes, PackedEpisodes):
        return (part.block() for part in episodes.parts())
    return iter(episodes)


def blocks(episodes: Sequence[Episode]) -> Iterator[Block]:
    """A few at a time, so that the pages that they lie on can be closed. A field that one lacks is None."""
    if isinstance(episodes, PackedEpisodes):
        yield from (part.block() for part in episodes.parts())
        return
    masks_of, size = mask_filler(episodes), 0
    waiting: list[dict[str, Any]] = []
    for number, each in enumerate(episodes, start=1):
        own = {name: getattr(each, name) for name in ("observations", *STEP_FIELDS)}
        waiting.append(own | {"action_masks": masks_of(each)})
        size += sum(leaf[:].nbytes for leaf in trees.leaves(own["observations"]))
        if size >= BLOCK_BYTES or len(waiting) == _EPISODES_AT_ONCE or number == len(episodes):
            parts = {name: [one[name] for one in waiting] for name in own}
            whole: dict[str, Any] = {
                name: None if any(part is None for part in some) else trees.concatenate(some)
                for name, some in parts.items()
            }
            yield Block(np.fromiter(map(len, parts["rewards"]), int), **whole)
            waiting, size = [], 0


def infos(episodes: Sequence[Episode]) -> Iterator[tuple[Info, Sequence[Info]]]:
    """The reset info and the steps' infos of each."""
    if not isinstance(episodes, PackedEpisodes):
        yield from ((each.reset_info, each.infos) for each in episodes)
        return
    for part in episodes.parts():
        resets, steps = part.infos()
        ends = pairwise([0, *np.cumsum(part.lengths).tolist()])
        yield from zip(resets, (steps[start:stop] for start, stop in ends), strict=True)
