"""A sweep: one setting of the env, taken through several levels."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from inspect import Parameter, signature
from numbers import Real
from typing import Annotated, Any

import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, Strict, WithJsonSchema

from rleval.config.base import Problem, Settings
from rleval.config.checks import PERCENTAGE, Criterion
from rleval.config.env import EnvConfig, EnvOverrides, find_env, native_problems
from rleval.config.fields import Name, check, keywords_of, plain, require
from rleval.config.perturb import PerturbConfig
from rleval.config.statistics import Direction, StatisticSetting
from rleval.errors import ConfigError, InputError, brief, nearest, not_allowed
from rleval.usercode import references

_PERTURBATIONS = [f"perturb.{name}" for name in PerturbConfig.model_fields]
_MOST_LEVELS = 100


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _over(path: str) -> str:
    if path in _PERTURBATIONS or re.fullmatch(r"kwargs(\.[^.]+)+", path):
        return path
    section, _, name = path.rpartition(".")
    is_perturbation = section == "perturb" or nearest(name, PerturbConfig.model_fields, 0.7)
    meant = nearest(f"perturb.{name}", _PERTURBATIONS if is_perturbation else [], 0.7)
    meant = meant or f" Did you mean 'kwargs.{name}'?" * (name.isidentifier() and section != "perturb")
    raise InputError(f"{brief(path)} is not allowed.{meant} (kwargs.<name>, {', '.join(_PERTURBATIONS)})")


def _breaks_at(value: Any) -> float | str:
    if isinstance(value, str) and re.match(PERCENTAGE, value):
        return value.strip()
    if not (is_number(value) and math.isfinite(value)):
        raise ValueError(f"{brief(value)} is not allowed. Expected a number, or a percentage such as '20%'.")
    return float(value)


def _listed(values: Any) -> Any:
    return values.tolist() if isinstance(values, np.ndarray) else values


def _distinct(values: list[Any]) -> list[Any]:
    require(len(values) <= _MOST_LEVELS, values, f"at most {_MOST_LEVELS} levels")
    shown = plain(values)
    for place, value in enumerate(values):
        require(not is_number(value) or math.isfinite(value), value, "a finite number")
        if shown[place] in shown[:place]:
            raise InputError(f"{brief(value)} is there twice.")
    return values


class SweepConfig(Settings):
    """One setting of the env, taken through several levels to see where a policy breaks.

    Example:
        >>> from rleval.config import SweepConfig
        >>> SweepConfig(over="kwargs.g", values=[8, 12], breaks_at=-400).overrides(12).kwargs
        {'g': 12}
    """

    over: Annotated[str, Strict(), check(_over)]
    """`perturb.<name>`, or `kwargs.<name>` for an argument of the env."""
    values: Annotated[
        list[Any],
        Field(min_length=1),
        BeforeValidator(_listed),
        check(_distinct),
        PlainSerializer(plain, when_used="json"),
    ]
    """Its levels. The one that the env has anyway, the nominal level, is always played too."""
    breaks_at: Annotated[
        float | str,
        PlainValidator(_breaks_at),
        WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string", "pattern": PERCENTAGE}]}),
    ] = "20%"
    """The limit past which a policy is broken: a number, or a percentage worse than the champion's value at
    the nominal level. With no champion, the policy's own serves."""
    metric: Name | None = None
    """What is measured. By default the gate's metric, or else the return."""
    statistic: StatisticSetting | None = None
    """What sums it up. By default the gate's statistic or, with `metric`, the mean."""
    direction: Direction | None = None
    """Whether a higher or a lower value is better. It is required with `metric`."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if data.get("metric") is not None and data.get("direction") is None:
            yield ("direction",), "this setting is required with `metric`. (max, min)"
        over, values = data.get("over"), _listed(data.get("values"))
        if isinstance(over, str) and over in _PERTURBATIONS and isinstance(values, list | tuple | range):
            for place, value in enumerate(values[:_MOST_LEVELS]):
                yield from ((("values", place), words) for words in _wrong_level(over, value))

    def criterion(self, gate: Criterion) -> Criterion:
        """What the curves show, given what the gate judges."""
        return Criterion(
            metric=self.metric or gate.metric,
            statistic=self.statistic or ("mean" if self.metric else gate.statistic),
            direction=self.direction or gate.direction,
        )

    def overrides(self, value: Any) -> EnvOverrides:
        """The change to the env at one level."""
        nested = reduce(lambda inner, key: {key: inner}, reversed(self.over.split(".")), value)
        return EnvOverrides.parse(nested)


def _wrong_level(over: str, value: Any) -> list[str]:
    try:
        PerturbConfig.parse({over.removeprefix("perturb."): value})
    except ConfigError as error:
        return [problem.partition(": ")[2] for problem in error.problems]
    return ["None is not allowed. Expected a number."] * (value is None)


def nominal_of(sweep: SweepConfig, env: EnvConfig) -> Any:
    """The level that the env has anyway, or None where neither its config nor its signature says."""
    section, *keys = sweep.over.split(".")
    if section == "perturb":
        return env.perturb.levels.get(keys[0], 0)
    return _within(_arguments(env)[0], keys)


def _within(found: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _arguments(env: EnvConfig) -> tuple[dict[str, Any], bool]:
    """The env's arguments with their values, and whether it may take others too."""
    found = find_env(env.id)
    registered = found.kwargs if isinstance(found, EnvSpec) else {}
    with suppress(Exception):  # Its simulator may be installed only on the workers.
        entry: Any = found.entry_point if isinstance(found, EnvSpec) else found
        maker: Callable[..., Any] = entry if callable(entry) else load_env_creator(entry)
        defaults = {
            name: None if each.default is Parameter.empty else each.default
            for name, each in keywords_of(maker).items()
        }
        is_open = any(each.kind is each.VAR_KEYWORD for each in signature(maker).parameters.values())
        return defaults | registered | env.kwargs, is_open
    return registered | env.kwargs, True


def sweep_problems(
    sweeps: Sequence[SweepConfig], env: EnvConfig, metrics: Collection[str] | None
) -> Iterator[str]:
    """What is wrong with the sweeps of this env. `metrics` is None where a hook may report any."""
    for place, sweep in enumerate(sweeps):
        where = f"evaluate.sweeps.{place}"
        if sweep.over in [each.over for each in sweeps[:place]]:
            yield f"{where}.over: there is already a sweep over {sweep.over}."
        if (
            sweep.metric
            and metrics is not None
            and sweep.metric.partition("/")[0] != "return"
            and sweep.metric not in metrics
        ):
            yield f"{where}.metric: {not_allowed(sweep.metric, metrics)}"
        if sweep.over.startswith("kwargs."):
            yield from (f"{where}.{problem}" for problem in _kwargs_problems(sweep, env))
        else:
            merged = env.merged(sweep.overrides(max(sweep.values)))
            yield from (f"{where}.over: {problem}" for problem in native_problems(dict(merged)))


def _kwargs_problems(sweep: SweepConfig, env: EnvConfig) -> Iterator[str]:
    *above, key = sweep.over.split(".")[1:]
    if above:
        # The env gets the whole mapping, so a key of its default that is not stated would be lost.
        holder = _within(env.kwargs, above)
        if not isinstance(holder, Mapping) or key not in holder:
            yield f"over: to sweep a key within an argument, state its nominal level as `env.{sweep.over}`."
    else:
        arguments, is_open = _arguments(env)
        if key not in arguments and not is_open:
            yield (
                f"over: {references.name_of(env.id)} has no argument {key!r}.{nearest(key, arguments)} "
                f"({', '.join(arguments) or 'It takes none'})"
            )
    if is_number(nominal := nominal_of(sweep, env)):
        for place, value in enumerate(sweep.values):
            if isinstance(value, str | bool):
                yield f"values.{place}: {brief(value)} is not allowed. Expected a number such as {nominal}."
