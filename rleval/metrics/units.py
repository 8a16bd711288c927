"""Tables of games: those that share a seed count as one in every interval, and some returns judge nobody."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rleval.config.scenarios import NOISE_COLUMNS
from rleval.errors import InputError
from rleval.spaces.trees import Array

GAME_COLUMNS = ("opponent", "seat")


def has_opponents(table: pd.DataFrame) -> bool:
    """By its columns, which a table keeps in a file too."""
    return {"seed", *GAME_COLUMNS} <= set(table.columns)


def units_of(table: pd.DataFrame) -> Array | None:
    """For each row of a table of episodes, the number of its unit. None if each row is one."""
    if not has_opponents(table):
        return None
    keys = ["seed", *(name for name in NOISE_COLUMNS if name in table)]
    return np.asarray(table.groupby(keys, sort=False, dropna=False).ngroup())


def unit_means(values: Array, units: Array | None) -> Array:
    """In the order of the units' numbers."""
    if units is None:
        return values
    _, places, sizes = np.unique(units, return_inverse=True, return_counts=True)
    return np.asarray(np.bincount(places, values) / sizes)


def require_one_side(metric: str, table: pd.DataFrame) -> None:
    """`return/<agent>` is of whoever sat there, so it cannot judge a policy that takes turns in that seat."""
    kind, _, agent = metric.partition("/")
    if kind != "return" or not has_opponents(table):
        return
    if len({f"+{agent}+" in f"+{seat}+" for seat in set(table["seat"])}) > 1:
        raise InputError(
            f"metric: {metric} mixes the policy's returns with its opponents', as they take turns as "
            f"{agent}. Use `return`. To judge that seat alone, name only it in `agents.play`."
        )


def returns_cancel_out(metrics: Mapping[Any, Mapping[Any, Any]]) -> bool:
    """Whether agents earned something and yet `return` was always 0, as in a game against oneself."""
    earning = {name.partition("/")[:2] for name, row in metrics.items() if row["min"] < 0 or row["max"] > 0}
    return ("return", "/") in earning and ("return", "") not in earning
