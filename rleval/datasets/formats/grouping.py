"""Gathering the rows of a log by a key."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np

from rleval.spaces.trees import Array

Key = TypeVar("Key", bound=Hashable)


def grouped(keys: Iterable[Key]) -> dict[Key, Array]:
    """The rows that have each key, in order of first appearance."""
    groups: dict[Key, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return {key: np.array(rows) for key, rows in groups.items()}
