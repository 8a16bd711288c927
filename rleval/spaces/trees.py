"""Arrays nested in dicts and tuples: observations, batches of them, and recurrent states."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tree = Any
"""An array, or a dict or tuple of trees."""
_BRANCHES = (dict, tuple)


def apply(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Call `function` on each array, with its counterparts in `others`. Keys keep the order of `tree`."""
    if type(tree) is np.ndarray:
        return function(tree, *others)
    if isinstance(tree, dict):
        return {key: apply(function, part, *(other[key] for other in others)) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(apply(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def leaves(tree: Tree) -> Iterator[Any]:
    if isinstance(tree, _BRANCHES):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(part)
    else:
        yield tree


def stack(trees: Sequence[Tree]) -> Tree:
    return apply(lambda *arrays: np.array(arrays), *trees)


def concatenate(trees: Sequence[Tree]) -> Tree:
    return apply(lambda *arrays: np.concatenate(arrays), *trees)


def take(tree: Tree, rows: int | slice | Array) -> Tree:
    return tree[rows] if type(tree) is np.ndarray else apply(lambda array: array[rows], tree)


def equal(one: Tree, other: Tree) -> bool:
    return all(leaves(apply(np.array_equal, one, other)))


def count(tree: Tree) -> int:
    """The number of rows of a batch."""
    return len(next(leaves(tree)))


def row_shapes(tree: Tree) -> Tree:
    return apply(lambda array: array.shape[1:], tree)


def flatten(tree: Tree) -> Array:
    """A batch as one matrix, with a row per member."""
    return np.concatenate([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves(tree)], axis=1)
