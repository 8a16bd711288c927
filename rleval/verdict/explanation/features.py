"""What is known of an episode before its first action, as named columns of numbers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from rleval.datasets import Episode
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

MOST_VALUES = 4096
"""Of one array. The rest is not searched."""
_IMAGE_FROM = 1024
_PATCHES_PER_SIDE = 4
_MOST_CATEGORIES = 100
_MOST_IN_AN_INFO = 256

Category = str | bool


@dataclass(frozen=True)
class Feature:
    name: str
    category: Category | None = None
    """If set, the column is 1 where the feature has this value, and 0 where it has another."""
    other: Category | None = None
    """The only other value, if there are just two."""


@dataclass(frozen=True)
class Starts:
    features: list[Feature]
    values: Array
    """A row for each pair and a column for each feature. NaN where a start lacks the feature."""
    notes: tuple[str, ...] = ()


def starts_of(*sides: Sequence[Episode]) -> Starts:
    """The features that vary from pair to pair, and are the same for both episodes of each pair.

    One that differs within a pair would blame the candidate for having met harder starts.
    """
    if any(episodes and episodes[0].opponent is not None for episodes in sides):
        return Starts([], np.empty((0, 0)))
    columns: dict[Feature, Array] = {}
    unlike: set[str] = set()
    for episodes in sides:
        for feature, values in (*_of_observations(episodes), *_of_infos(episodes)):
            known = columns.setdefault(feature, values)
            if known is not values and not _are_alike(known, values):
                unlike.add(feature.name)
    kept = {each: values for each, values in columns.items() if each.name not in unlike and _varies(values)}
    notes = []
    if unlike:
        more = f" and {len(unlike) - 1} more" if len(unlike) > 1 else ""
        notes.append(f"Not searched, since the two episodes of a pair differ in it: {min(unlike)}{more}.")
    first = [seen for episodes in sides if episodes and (seen := _first_seen(episodes[0])) is not None]
    if not first:
        notes.append("There are no observations to search. Pass results or datasets that have kept them.")
    elif any(each.ndim == 1 and len(each) > MOST_VALUES for each in trees.leaves(first[0])):
        notes.append(f"Only the first {MOST_VALUES} numbers of an observation were searched.")
    values = np.column_stack(list(kept.values())) if kept else np.empty((0, 0))
    return Starts(list(kept), values, tuple(notes))


def _are_alike(one: Array, other: Array) -> bool:
    return np.array_equal(one, other) or np.allclose(one, other, rtol=1e-5, atol=1e-8, equal_nan=True)


def _varies(values: Array) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def as_columns(rows: Tree, name: str) -> tuple[list[str], Array]:
    """A batch of observations or actions as numbers, each named as Python would index it.

    An image gives the means of a grid of patches.
    """
    parts = list(_parts(rows, name))
    names = [each for names, _ in parts for each in names]
    values = np.hstack([values for _, values in parts] or [np.empty((trees.count(rows), 0))], dtype=float)
    return names, np.where(np.isfinite(values), values, np.nan)


def _parts(rows: Tree, name: str) -> Iterator[tuple[list[str], Array]]:
    if isinstance(rows, dict | tuple):
        for key, part in rows.items() if isinstance(rows, dict) else enumerate(rows):
            yield from _parts(part, f"{name}[{key!r}]")
    elif rows.dtype.kind not in "biuf":
        return
    elif rows.ndim > 2 and math.prod(rows.shape[1:]) > _IMAGE_FROM:
        yield _patches(rows, name)
    else:
        places = np.ndindex(rows.shape[1:])
        values = rows.reshape(len(rows), -1)[:, :MOST_VALUES]
        yield [_indexed(name, next(places)) for _ in range(values.shape[1])], values


def _indexed(name: str, place: Sequence[object]) -> str:
    return f"{name}[{', '.join(map(str, place))}]" if place else name


def _patches(images: Array, name: str) -> tuple[list[str], Array]:
    """The two longest axes are taken for the height and the width."""
    shape = images.shape[1:]
    sides = np.argsort(shape, kind="stable")[-2:]
    cuts = [
        [slice(*ends) for ends in pairwise(np.unique(np.linspace(0, size, _PATCHES_PER_SIDE + 1, dtype=int)))]
        if axis in sides
        else [slice(None)]
        for axis, size in enumerate(shape)
    ]
    patches = list(product(*cuts))
    spelt = [
        [":" if each.stop is None else f"{each.start}:{each.stop}" for each in patch] for patch in patches
    ]
    means = [images[:, *patch].mean(tuple(range(1, images.ndim))) for patch in patches]
    return [f"{_indexed(name, each)}.mean()" for each in spelt], np.column_stack(means)


def _first_seen(episode: Episode) -> Tree | None:
    """Copied, or it would keep its whole episode in memory. Of several agents, those that move first."""
    if agents := episode.agents:
        seen = {name: _first_seen(own) for name, own in agents.items() if 0 in np.asarray(own.turns)}
        return None if any(each is None for each in seen.values()) else seen
    if not episode.has("observations"):
        return None
    return trees.apply(lambda rows: np.array(rows[0]), episode.observations)


def _of_observations(episodes: Sequence[Episode]) -> Iterator[tuple[Feature, Array]]:
    first: list[Any] = list(map(_first_seen, episodes))
    if first and all(each is not None for each in first):
        if episodes[0].agents:
            always = [name for name in first[0] if all(name in each for each in first)]
            if not always:
                return
            first = [{name: each[name] for name in always} for each in first]
        names, values = as_columns(trees.stack(first), "obs")
        yield from zip(map(Feature, names), np.ascontiguousarray(values.T), strict=True)


def _of_infos(episodes: Sequence[Episode]) -> Iterator[tuple[Feature, Array]]:
    found: dict[str, list[Any]] = defaultdict(lambda: [None] * len(episodes))
    for row, episode in enumerate(episodes):
        for name, value in _scalars(episode.reset_info, "reset_info"):
            found[name][row] = value
    for name, values in found.items():
        if all(each is None or type(each) in (int, float) for each in values):
            numbers = np.array(values, float)
            yield Feature(name), np.where(np.isfinite(numbers), numbers, np.nan)
        else:
            yield from _categories(name, values)


def _scalars(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist() if value.size <= _MOST_IN_AN_INFO else None
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _scalars(part, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for place, part in enumerate(value if len(value) <= _MOST_IN_AN_INFO else ()):
            yield from _scalars(part, f"{name}[{place}]")
    elif kind := next((each for each in (bool, int, float, str) if isinstance(value, each)), None):
        yield name, kind(value)


def _categories(name: str, values: list[Any]) -> Iterator[tuple[Feature, Array]]:
    labels = [each if each is None or isinstance(each, bool) else str(each) for each in values]
    counts = Counter(each for each in labels if each is not None)
    for label, count in counts.most_common(1 if len(counts) == 2 else _MOST_CATEGORIES):
        other = next(each for each in counts if each != label) if len(counts) == 2 else None
        if count > 1:
            column = [math.nan if each is None else each == label for each in labels]
            yield Feature(name, label, other), np.array(column, float)
