"""From what `evaluate` takes as `scenarios` to the episodes that each env plays."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from rleval.config.base import Settings
from rleval.config.playing import Evaluation
from rleval.config.scenarios import NOISE_COLUMNS, Scenario, as_config_error, named, read_scenarios
from rleval.datasets import Episode, infos, reset_options
from rleval.errors import ConfigError, brief
from rleval.metrics.units import GAME_COLUMNS

_EXPECTED = "Expected rows of `result.episodes`, episodes, seeds, named scenarios or a YAML file of those."
_SUFFIXES = (".yaml", ".yml", ".json")


class _Chosen(Settings):
    scenarios: Annotated[list[Scenario], Field(min_length=1)]


def playing_again(scenarios: Any, seeds: Any) -> dict[str, Any]:
    """The settings `seeds` and `scenarios` of an evaluation, from the arguments of those names."""
    if scenarios is None:
        return {"seeds": seeds, "scenarios": None}
    if seeds is not None:
        raise ConfigError("scenarios: they have their own seeds. Leave `seeds` out.")
    chosen = _chosen(scenarios)
    return {"seeds": [each.seed for each in chosen] or None, "scenarios": chosen}


def in_variant(settings: Evaluation, name: str | None) -> Evaluation:
    """What is played in a variant, or in the env itself. A scenario that names a variant is only in that."""
    if name is not None:
        settings = settings.model_copy(update={"env": settings.env.merged(settings.variants[name])})
    if settings.scenarios is None:
        return settings
    return playing(settings, [each for each in settings.scenarios if each.variant in (None, name)])


def playing(settings: Evaluation, scenarios: list[Scenario]) -> Evaluation:
    """The settings that play just these, in the env of `settings`."""
    here = [each.model_copy(update={"variant": None}) for each in scenarios]
    amount = {"seeds": [each.seed for each in here] or None, "duration": len(here) or 1, "unit": "episodes"}
    return settings.model_copy(update=amount | {"scenarios": here})


def _chosen(given: Any) -> list[Scenario]:
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in _SUFFIXES:
        return read_scenarios(Path(given).expanduser())
    if not isinstance(given, Mapping):
        given = _listed(given)
        if not any(map(_is_named, given)):
            return _Chosen.of_options(scenarios=given).scenarios
    scenarios, problems = named(given)
    for place, each in enumerate(() if problems else scenarios):
        infos.encode(each.options, lost := set[str]())
        problems += [
            ((place, "options", key), "this could not be stored. Use numbers, text, lists, dicts or arrays.")
            for key in sorted(lost)
        ]
    if problems:
        raise as_config_error(problems)
    return scenarios


def _listed(given: Any) -> list[Any]:
    """From rows of a table of episodes, a result, a dataset, or a list of episodes, seeds or scenarios."""
    given = getattr(given, "dataset", given)
    origin = vars(given.origin) if hasattr(given, "origin") else getattr(given, "attrs", {}).get("origin", {})
    if (origin.get("env") or {}).get("vectorized") == "native":
        raise ConfigError(
            "scenarios: these episodes were played with `vectorized: native`, where none has a seed of its "
            "own."
        )
    if isinstance(given, pd.DataFrame):
        return list(map(_of_row, given.to_dict("records")))
    if isinstance(given, pd.Series) and "seed" in given.index:
        return [_of_row(given.to_dict())]
    if isinstance(given, Episode):
        given = [given]
    elif isinstance(given, pd.Series | pd.Index) and given.name not in (None, "seed"):
        raise ConfigError(f"scenarios: this is the column {given.name!r}. {_EXPECTED}")
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ConfigError(f"scenarios: {brief(given)} is not allowed. {_EXPECTED}")
    entries = list(given)
    has_names = any(map(_is_named, entries))
    return [_stated(each, has_names) for each in entries]


def _stated(entry: Any, among_named: bool) -> Any:
    if isinstance(entry, Episode):
        game = {"seat": "+".join(entry.seat), "opponent": entry.opponent} if entry.opponent else {}
        start = {"seed": entry.seed, "options": entry.options, "noise": entry.noise}
        return {"name": entry.scenario} | start | game
    is_row = isinstance(entry, Mapping) and ("return" in entry or not among_named)
    return _of_row(entry) if is_row else entry


def _is_named(entry: Any) -> bool:
    """Any mapping in it is taken for options, so that a misspelt `options` is not passed over as a column."""
    if not isinstance(entry, Mapping | Scenario):
        return False
    return any(
        value is not None if key in ("name", "variant") else isinstance(value, Mapping) and value
        for key, value in dict(entry).items()
    )


def _of_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    """A row has other columns too, and a metric may be called `scenario`."""
    stated = {name: row[name] for name in ("seed", "noise") if name in row}
    noise = [row.get(name) for name in NOISE_COLUMNS]
    if all(isinstance(each, Real) and not math.isnan(each) for each in noise):
        stated["noise"] = noise
    stated |= {name: row[name] for name in GAME_COLUMNS if isinstance(row.get(name), str)}
    if isinstance(row.get("scenario"), str):
        stated["name"] = row["scenario"]
    if not isinstance(options := row.get("options"), Real | None):
        stated["options"] = reset_options.from_text(options) if isinstance(options, str) else options
    return stated
