"""Episodes to play again."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Annotated, Any

from pydantic import Field

from rleval.config.base import Settings
from rleval.config.fields import Seed
from rleval.errors import ConfigError, brief

NOISE_COLUMNS = ("noise_seed", "noise_index")
"""Where actions were drawn, a table of episodes says in these which random numbers drew them."""
_EXPECTED = "Expected rows of `result.episodes`, episodes or seeds."


class Scenario(Settings):
    """One episode. A bare reset seed will do."""

    shorthand = "seed"

    seed: Seed
    """The seed that the env is reset with."""
    noise: tuple[Seed, Seed] | None = None
    """The seed and the index of the random numbers that draw its actions."""


class _Chosen(Settings):
    scenarios: Annotated[list[Scenario], Field(min_length=1)]


def playing_again(scenarios: Any, seeds: Any) -> dict[str, Any]:
    """The settings `seeds` and `scenarios` of an evaluation, from the arguments of those names."""
    if scenarios is None:
        return {"seeds": seeds, "scenarios": None}
    if seeds is not None:
        raise ConfigError("scenarios: they have their own seeds. Leave `seeds` out.")
    chosen = _Chosen.of_options(scenarios=_listed(scenarios)).scenarios
    return {"seeds": [each.seed for each in chosen], "scenarios": chosen}


def _listed(given: Any) -> list[Any]:
    """From rows of a table of episodes, a result, a dataset, or a list of episodes or seeds."""
    import pandas as pd

    given = getattr(given, "dataset", given)
    origin = vars(given.origin) if hasattr(given, "origin") else getattr(given, "attrs", {}).get("origin", {})
    if (origin.get("env") or {}).get("vectorized") == "native":
        raise ConfigError(
            "scenarios: these episodes were played with `vectorized: native`, where none has a seed of its "
            "own."
        )
    if isinstance(given, pd.DataFrame):
        given = given.to_dict("records")
    elif isinstance(given, pd.Series) and "seed" in given.index:
        given = [given.to_dict()]
    elif hasattr(given, "rewards"):
        given = [given]
    elif isinstance(given, pd.Series | pd.Index) and given.name not in (None, "seed"):
        raise ConfigError(f"scenarios: this is the column {given.name!r}. {_EXPECTED}")
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ConfigError(f"scenarios: {brief(given)} is not allowed. {_EXPECTED}")
    return list(map(_stated, given))


def _stated(row: Any) -> Any:
    if hasattr(row, "rewards"):
        return {"seed": row.seed, "noise": row.noise}
    if not isinstance(row, Mapping):
        return row
    noise = [row.get(name) for name in NOISE_COLUMNS]
    has_noise = all(isinstance(each, Real) and not math.isnan(each) for each in noise)
    stated = {name: row[name] for name in ("seed", "noise") if name in row}
    return stated | {"noise": noise} if has_noise else stated
