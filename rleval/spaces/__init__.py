"""Gymnasium spaces: which ones rleval takes, their JSON form, and copies of their members."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rleval.errors import InputError, RlevalError
from rleval.spaces import trees
from rleval.spaces.categorical import Columns, NamedActions
from rleval.spaces.trees import Array, Tree

Space = gymnasium.Space[Any]
ARRAY_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)
HOLDS_NAN = "the observation holds NaN"


def to_json(space: Space) -> dict[str, Any]:
    match space:
        case Columns():
            return {"type": "Columns", "columns": list(space.columns.items())}
        case NamedActions():
            return {"type": "NamedActions", "names": list(space.names)}
        case Box():
            bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case Dict():
            return {"type": "Dict", "spaces": [[key, to_json(part)] for key, part in space.items()]}
        case Tuple():
            return {"type": "Tuple", "spaces": [to_json(part) for part in space]}
    raise _unsupported(space)


def from_json(data: dict[str, Any]) -> Space:
    match data["type"]:
        case "Columns":
            return Columns(dict(data["columns"]))
        case "NamedActions":
            return NamedActions(data["names"])
        case "Box":
            shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
            low, high = (np.resize(np.array(data[end]).astype(dtype), shape) for end in ("low", "high"))
            return Box(low, high, shape, dtype.type)
        case "Discrete":
            return Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return MultiBinary(data["n"])
        case "Dict":
            return Dict([(key, from_json(part)) for key, part in data["spaces"]])
        case "Tuple":
            return Tuple([from_json(part) for part in data["spaces"]])
    raise ValueError(f"unknown space {data['type']!r}")


def _bound_to_json(bound: Array) -> list[Any]:
    """One value if all are equal. Infinity is written as text, since JSON has no such number."""
    values = bound.flat[:1] if np.all(bound.ravel() == bound.flat[:1]) else bound.ravel()
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]


def _unsupported(space: Space) -> InputError:
    return InputError(
        f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or "
        "Tuple of them; a wrapper can convert it."
    )


def same_layout(one: Space, other: Space) -> bool:
    """Whether members of the two spaces mean the same to a network. The bounds of a Box do not count."""
    if isinstance(one, Dict) and isinstance(other, Dict):
        return set(one.keys()) == set(other.keys()) and all(same_layout(one[k], other[k]) for k in one)
    if isinstance(one, Tuple) and isinstance(other, Tuple):
        return len(one) == len(other) and all(map(same_layout, one, other))
    if isinstance(one, Columns) or isinstance(other, Columns):
        return type(one) is type(other) and one == other
    if isinstance(one, Box) and isinstance(other, Box):
        return one.shape == other.shape
    return bool(to_json(one) == to_json(other))


def with_sorted_keys(space: Space) -> Space:
    """Sorted at every level. RLlib goes through a Dict in that order, whatever the order of the space."""
    if isinstance(space, Dict):
        return Dict([(key, with_sorted_keys(space[key])) for key in sorted(space)])
    return Tuple(map(with_sorted_keys, space)) if isinstance(space, Tuple) else space


def in_order_of(space: Space, batch: Tree) -> Tree:
    """The batch with its keys in the order of the space."""
    return trees.apply(lambda _, part: part, layout(space), batch)


def same_actions(one: Space, other: Space) -> bool:
    """For actions the bounds count too, since policies scale and clip by them."""
    if (is_alike := same_layout(one, other)) and isinstance(one, Box) and isinstance(other, Box):
        return np.allclose(one.low, other.low) and np.allclose(one.high, other.high)
    return is_alike


def copier(space: Space) -> Callable[[Any], Tree]:
    """A function that copies a member of `space` into new arrays, in the space's key order and dtypes."""
    if isinstance(space, Dict):
        by_key = {key: copier(part) for key, part in space.items()}
        return lambda value: {key: copy(value[key]) for key, copy in by_key.items()}
    if isinstance(space, Tuple):
        by_place = [copier(part) for part in space]
        return lambda value: tuple(copy(part) for copy, part in zip(by_place, value, strict=True))
    if not isinstance(space, ARRAY_SPACES):
        raise _unsupported(space)
    dtype, shape = np.dtype(space.dtype), space.shape

    def copy_array(value: Any) -> Array:
        array = np.array(value)
        if array.shape != shape:
            raise RlevalError(f"the observation has shape {array.shape}, but its space is {space}")
        if array.dtype == dtype or dtype.kind == "f":
            return array.astype(dtype, copy=False)
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise RlevalError(HOLDS_NAN)
        kept = array.astype(dtype)
        if (kept != array).any():
            raise RlevalError(f"the observation has values that its space, {space}, cannot hold")
        return kept

    return copy_array


def first_with_nan(batch: Tree) -> int | None:
    """The first row of a batch that holds NaN, if one does."""
    if type(batch) is np.ndarray and not (batch.dtype.kind == "f" and np.count_nonzero(np.isnan(batch))):
        return None
    rows = [
        int(np.argwhere(is_nan)[0, 0])
        for leaf in trees.leaves(batch)
        if leaf.dtype.kind == "f" and np.count_nonzero(is_nan := np.isnan(leaf))
    ]
    return min(rows) if rows else None


class Codec:
    """Members of a space as bytes: the cheapest copy to take, and to join into a batch or an episode."""

    def __init__(self, space: Space) -> None:
        self._layout = layout(space)
        self._size = bytes_of(space)
        self._is_one_array = isinstance(self._layout, np.ndarray) and self._size > 0
        is_flat = isinstance(self._layout, dict) and all(
            type(each) is np.ndarray and each.size for each in self._layout.values()
        )
        self._record = (
            np.dtype([("", each.dtype, each.shape) for each in self._layout.values()])
            if is_flat and self._size
            else None
        )
        encode = _encoder(space)
        # An empty member takes one byte all the same, or a batch of them could not be counted.
        self.encode = encode if self._size else lambda value: encode(value) + b"0"

    def decode(self, joined: bytearray) -> Tree:
        """The batch of the members whose bytes were joined. It may share their memory."""
        if self._is_one_array:
            return np.ndarray((len(joined) // self._size, *self._layout.shape), self._layout.dtype, joined)
        if self._record is not None:
            records = np.frombuffer(joined, self._record)
            return {key: records[f"f{place}"].copy() for place, key in enumerate(self._layout)}
        rows, start = np.frombuffer(joined, np.uint8).reshape(-1, self._size or 1), 0

        def next_part(like: Array) -> Array:
            nonlocal start
            start += like.nbytes
            columns = rows[:, start - like.nbytes : start].copy()
            return columns.view(like.dtype).reshape(len(rows), *like.shape)

        return trees.apply(next_part, self._layout)


def _encoder(space: Space) -> Callable[[Any], bytes]:
    if isinstance(space, Dict):
        by_key = [(key, _encoder(part)) for key, part in space.items()]
        return lambda value: b"".join([encode(value[key]) for key, encode in by_key])
    if isinstance(space, Tuple):
        by_place = list(map(_encoder, space))
        return lambda value: b"".join([encode(part) for encode, part in zip(by_place, value, strict=True)])
    copy, dtype, shape = copier(space), np.dtype(space.dtype), space.shape

    def encode(value: Any) -> bytes:
        is_exact = type(value) is np.ndarray and value.dtype == dtype and value.shape == shape
        return (value if is_exact else copy(value)).tobytes()  # type: ignore[no-any-return]

    return encode


def bytes_of(space: Space) -> int:
    """The size of one member."""
    return sum(part.nbytes for part in trees.leaves(layout(space)))


def layout(space: Space) -> Tree:
    """A member of the space that has only shapes and dtypes."""
    if isinstance(space, Dict):
        return {key: layout(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(map(layout, space))
    if not isinstance(space, ARRAY_SPACES):
        raise _unsupported(space)
    return np.broadcast_to(np.zeros((), space.dtype), space.shape or ())


def features(space: Space, batch: Tree) -> Array:
    """A batch as a float matrix, with discrete parts one-hot."""
    match space:
        case Columns():
            parts = [space.one_hot(batch)]
        case Dict():
            parts = [features(part, batch[key]) for key, part in space.items()]
        case Tuple():
            parts = [features(part, values) for part, values in zip(space, batch, strict=True)]
        case Discrete() | MultiDiscrete():
            sizes, starts = choices(space)
            columns = (np.reshape(batch, (len(batch), -1)) - starts).T
            parts = [column[:, None] == np.arange(size) for column, size in zip(columns, sizes, strict=True)]
        case _:
            parts = [np.reshape(batch, (len(batch), -1))]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def choices(space: "Discrete[Any] | MultiDiscrete[Any] | MultiBinary") -> tuple[Array, Array]:
    """For each part of a discrete space: how many values it has, and the first of them."""
    match space:
        case Discrete():
            return np.array([space.n]), np.array([space.start])
        case MultiDiscrete():
            return space.nvec.ravel().astype(int), space.start.ravel().astype(int)
        case MultiBinary():
            parts = int(np.prod(space.shape))
            return np.full(parts, 2), np.zeros(parts, int)
