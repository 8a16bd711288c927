"""The values in an RLlib checkpoint, built anew from the stand-ins that its pickles give."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rleval.datasets.formats.safe_unpickling import NUMBERS, Placeholder, array_of
from rleval.errors import InputError
from rleval.spaces import Space
from rleval.spaces.trees import Array


def origin_of(value: Any) -> tuple[str, str]:
    """The module and the name of the class that `value` is, or is an instance of."""
    return getattr(value, "origin", ("builtins", type(value).__name__))


def as_dict(value: Any) -> dict[Any, Any]:
    """The entries of any mapping, or the fields of an object."""
    if isinstance(value, Placeholder):
        return value.entries or dict(value.state or {})
    return dict(value or {})


def as_array(value: Any) -> Array:
    """From a numpy array or scalar, or a plain number."""
    array = np.asarray(array_of(value) if isinstance(value, Placeholder) else value)
    if array.dtype.kind not in NUMBERS:
        raise InputError(f"it holds an array of {array.dtype}, not of numbers")
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def as_space(value: Any) -> Space:
    (module, name), fields = origin_of(value), as_dict(value)
    match name if module.startswith("gymnasium.") else None:
        case "Box":
            low, high = as_array(fields["low"]), as_array(fields["high"])
            return Box(low, high, low.shape, low.dtype.type)
        case "Discrete":
            return Discrete(int(as_array(fields["n"])), start=int(as_array(fields.get("start", 0))))
        case "MultiDiscrete":
            sizes = as_array(fields["nvec"])
            return MultiDiscrete(sizes, start=as_array(fields.get("start", np.zeros_like(sizes))))
        case "MultiBinary":
            shape = [int(as_array(size)) for size in fields["_shape"]]
            return MultiBinary(shape if isinstance(fields["n"], tuple) else shape[0])
        case "Dict":
            return Dict([(key, as_space(part)) for key, part in as_dict(fields["spaces"]).items()])
        case "Tuple":
            return Tuple([as_space(part) for part in fields["spaces"]])
    raise InputError(f"the space {module}.{name} is not supported")
