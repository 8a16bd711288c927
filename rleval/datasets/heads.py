"""A row for each episode, of what needs no definition: its return, its length, its seed and the like."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from rleval.config.scenarios import NOISE_COLUMNS
from rleval.datasets import reset_options
from rleval.datasets.episode import Episode
from rleval.datasets.paging.bundles import by_run

HEADS = "heads"

Heads = dict[str, list[Any]]
"""By field, a value for each episode."""

_ROWS_AT_ONCE = 4096
_AS_THEY_ARE = ("terminated", "truncated", "seed", "noise", "opponent", "seat", "scenario", "options")
_FIELDS = ("return", "length", "wrapped_return", "returns", *_AS_THEY_ARE)


def heads_of(episodes: Sequence[Episode]) -> Heads:
    rows = (
        (
            each.total_reward,
            len(each),
            None if each.wrapped_rewards is None else float(each.wrapped_rewards.sum()),
            each.returns,
            *(each.terminated, each.truncated, each.seed, each.noise),
            *(each.opponent, each.seat, each.scenario, each.options),
        )
        for each in episodes
    )
    heads: Heads = {name: [] for name in _FIELDS}
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        for column, values in zip(heads.values(), zip(*some, strict=True), strict=True):
            column.extend(values)
    return heads


def seeds_of(episodes: Sequence[Episode]) -> list[int | None]:
    parts = by_run(episodes, HEADS, lambda run, _: {"seed": [each.seed for each in run]})
    return list(chain.from_iterable(part["seed"] for part in parts))


def table_of(episodes: Sequence[Episode], agents: Sequence[str]) -> pd.DataFrame:
    parts = by_run(episodes, HEADS, lambda run, _: heads_of(run))
    heads = parts[0]
    if parts[1:]:
        heads = {name: list(chain.from_iterable(part[name] for part in parts)) for name in _FIELDS}
    kinds = {"return": float, "length": int, "terminated": bool, "truncated": bool}
    table = pd.DataFrame({name: np.array(heads[name], kind) for name, kind in kinds.items()})
    table["seed"] = _integers(heads["seed"])
    if heads["wrapped_return"].count(None) < len(table):
        pairs = zip(heads["return"], heads["wrapped_return"], strict=True)
        table["wrapped_return"] = [own if wrapped is None else wrapped for own, wrapped in pairs]
    if any(keys := heads["noise"]):
        for place, name in enumerate(NOISE_COLUMNS):
            table[name] = _integers([key and key[place] for key in keys])
    if heads["opponent"].count(None) < len(table):
        table["opponent"] = heads["opponent"]
        table["seat"] = list(map("+".join, heads["seat"]))
    returns = [each or {} for each in heads["returns"]] if agents else []
    present = {name for each in returns for name in each}
    for name in filter(present.__contains__, agents):  # An agent has none in an episode that it was not in.
        table[f"return/{name}"] = [each.get(name, math.nan) for each in returns]
    if any(heads["scenario"]) or any(heads["options"]):
        table.insert(0, "scenario", heads["scenario"])
        table["options"] = list(map(reset_options.as_text, heads["options"]))
    if any(heads["scenario"]):
        table.attrs["has_scenarios"] = True
    return table.rename_axis("episode")


def _integers(values: list[int | None]) -> Any:
    return pd.array(values, "Int64") if None in values else np.array(values, np.int64)
