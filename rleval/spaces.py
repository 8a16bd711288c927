"""Gymnasium spaces: which ones rleval takes, their JSON form, and copies of their members."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rleval.categorical import Columns, NamedActions
from rleval.errors import InputError, RlevalError
from rleval.trees import Array, Tree

Space = gymnasium.Space[Any]
ARRAY_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)


def to_json(space: Space) -> dict[str, Any]:
    match space:
        case Columns():
            return {"type": "Columns", "columns": list(space.columns.items())}
        case NamedActions():
            return {"type": "NamedActions", "names": list(space.names)}
        case Box():
            low, high = _bound_to_json(space.low), _bound_to_json(space.high)
            return {
                "type": "Box",
                "shape": list(space.shape),
                "dtype": str(space.dtype),
                "low": low,
                "high": high,
            }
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
    values = bound.flat[:1] if np.all(bound == bound.flat[0]) else bound.ravel()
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
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise RlevalError("the observation holds NaN")
        kept = array.astype(dtype, copy=False)
        if kept is not array and dtype.kind != "f" and (kept != array).any():
            raise RlevalError(f"the observation has values that its space, {space}, cannot hold")
        return kept

    return copy_array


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


def choices(space: Discrete[Any] | MultiDiscrete[Any] | MultiBinary) -> tuple[Array, Array]:
    """For each part of a discrete space: how many values it has, and the first of them."""
    match space:
        case Discrete():
            return np.array([space.n]), np.array([space.start])
        case MultiDiscrete():
            return space.nvec.ravel().astype(int), space.start.ravel().astype(int)
        case MultiBinary():
            parts = int(np.prod(space.shape))
            return np.full(parts, 2), np.zeros(parts, int)
