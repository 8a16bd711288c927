"""The pickles in Stable-Baselines3's files, including those that were written under gym or an older numpy."""

import io
from typing import Any

import gymnasium

from rleval.policies import old_names


class _Dropped:
    """In place of a space's random generator, which each numpy and each gym pickles in its own way."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _as_of_gym(kind: type) -> type:
    """A class that unpickles gym's space as Gymnasium's `kind`, where `shape` is called `_shape`."""

    def set_state(space: Any, state: dict[str, Any]) -> None:
        space.__class__ = kind
        space.__setstate__({{"shape": "_shape"}.get(key, key): value for key, value in state.items()})

    return type(kind.__name__, (kind,), {"__setstate__": set_state})


class _Unpickler(old_names.Unpickler):
    has_spaces = False

    def find_class(self, module: str, name: str) -> Any:
        self.has_spaces |= module.startswith(("gym.spaces", "gymnasium.spaces"))
        if module.startswith("gym.spaces"):
            return _as_of_gym(getattr(gymnasium.spaces, name))
        if self.has_spaces and module.startswith(("numpy.random", "gym.utils.seeding")):
            return _Dropped
        return super().find_class(module.replace("numpy.core.", "numpy._core.", 1), name)


def load(content: bytes) -> Any:
    """Gym's spaces come back as Gymnasium's."""
    loaded = _Unpickler(io.BytesIO(content)).load()
    _forget_generators(loaded)
    return loaded


def _forget_generators(space: Any) -> None:
    if isinstance(space, gymnasium.Space):
        vars(space)["_np_random"] = None
        parts = getattr(space, "spaces", ())
        for part in parts.values() if isinstance(parts, dict) else parts:
            _forget_generators(part)
