"""The step at which two episodes from the same start part."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from rleval.datasets import Episode
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree
from rleval.verdict.explanation.features import as_columns

_APART = 0.1
"""Of the widest gap."""


@dataclass(frozen=True)
class Parting:
    step: int | None
    """The step whose action opened the gap. None if the two episodes are the same."""
    features: tuple[str, ...] = ()
    """Of the observation: those that differ most while the two are apart, the most first."""


def parting_of(one: Episode, other: Episode) -> Parting:
    """Continuous actions differ from the first step on, and small gaps may close again.

    So two episodes are apart while the gap between their observations is over a tenth of its widest, and
    they part where the stretch with the most gap begins. If the observations do not tell, the rewards so
    far do, and then the actions. Episodes of several agents part at the first move that differs.
    """
    if one.agents:
        steps = enumerate(zip_longest(one.moves, other.moves, fillvalue={}))
        differing = (step for step, (a, b) in steps if a.keys() != b.keys() or not trees.equal(a, b))
        return Parting(next(differing, None))
    if one.has("observations") and other.has("observations"):
        names, gaps = _gaps(one.observations, other.observations, "obs")
        if stretch := _main_stretch(gaps):
            totals = gaps[stretch].sum(0)
            widest = [names[each] for each in np.argsort(-totals, kind="stable")[:2] if totals[each]]
            return Parting(max(_traced_back(gaps, stretch.start, one) - 1, 0), tuple(widest))
    for signals in ((one.rewards.cumsum(), other.rewards.cumsum()), (one.actions, other.actions)):
        if stretch := _main_stretch(_gaps(*signals, "")[1]):
            return Parting(stretch.start)
    return Parting(None if len(one) == len(other) else min(len(one), len(other)) - 1)


def _gaps(one: Tree, other: Tree, name: str) -> tuple[list[str], Array]:
    """By step and feature, as a share of the feature's range in these two episodes."""
    (names, mine), (their_names, theirs) = as_columns(one, name), as_columns(other, name)
    if names != their_names:
        return [], np.zeros((1, 0))
    both, steps = np.vstack([mine, theirs]), min(len(mine), len(theirs))
    ranges = np.fmax.reduce(both) - np.fmin.reduce(both)
    gaps = np.nan_to_num(np.abs(mine[:steps] - theirs[:steps]) / np.where(ranges > 0, ranges, 1))
    if len(names) == 1 and (leaf := next(trees.leaves(one))).ndim == 1 and leaf.dtype.kind in "iu":
        gaps = np.sign(gaps)  # The numbers of discrete states say nothing of how far apart those are.
    return names, gaps


def _traced_back(gaps: Array, start: int, episode: Episode) -> int:
    """A gap that grew steadily out of equal observations began with the first that differs.

    Under continuous actions every gap grows out of the equal start, so that one does not count.
    """
    gap, first = np.linalg.norm(gaps, axis=1), start
    while first > 0 and 0 < gap[first - 1] < gap[first]:
        first -= 1
    earliest = 2 if episode.actions.dtype.kind == "f" else 1
    return first if first >= earliest and not gap[first - 1] else start


def _main_stretch(gaps: Array) -> slice | None:
    gap = np.linalg.norm(gaps, axis=1)
    ends = np.flatnonzero(np.diff(gap > _APART * gap.max(), prepend=False, append=False)).tolist()
    return max(map(slice, ends[::2], ends[1::2]), key=lambda each: gap[each].sum(), default=None)
