"""Chosen episodes: those to play again, and the named ones of a config or a file."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, ValidationError, WithJsonSchema
from pydantic_core import InitErrorDetails

from rleval.config import yaml_text
from rleval.config.base import Problem, Settings, problems_of
from rleval.config.env import EnvConfig, EnvOverrides
from rleval.config.fields import FreeSettings, Name, Seed, existing, plain
from rleval.errors import ConfigError, InputError, brief, nearest
from rleval.runtime import keys

NOISE_COLUMNS = ("noise_seed", "noise_index")
"""Where actions were drawn, a table of episodes says in these which random numbers drew them."""
HEADING = "scenarios"
"""A file may have its entries under this one key."""

_EXAMPLE = "[{name: low start, seed: 7, options: {...}}]"
_LONGEST_DEFAULT_NAME = 60

_Label = Annotated[Name, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class Scenario(Settings):
    """One episode. A bare reset seed will do."""

    shorthand = "seed"

    name: _Label | None = None
    """What the results call it."""
    seed: Seed
    """The seed that the env is reset with. Beside `options` it is 0 by default."""
    options: FreeSettings = {}
    """The `options` that the env is reset with."""
    noise: tuple[Seed, Seed] | None = None
    """The seed and the index of the random numbers that draw its actions."""
    variant: _Label | None = None
    """The variant of the env that it is played in."""
    seat: _Label | None = Field(None, exclude_if=lambda seat: seat is None)
    """With `agents.opponents`, the only seat that it is played in. Agents are joined with `+`."""
    opponent: _Label | None = Field(None, exclude_if=lambda opponent: opponent is None)
    """Likewise, the only opponent that it is played against."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        has_options = isinstance(data.get("options"), Mapping) and data["options"]
        return data | {"seed": 0} if has_options and data.get("seed") is None else data

    def with_name(self) -> "Scenario":
        """Its own or, where it has none, one that says what it is."""
        parts = [f"seed {self.seed}", *(f"{key} {value}" for key, value in plain(self.options).items())]
        described = ", ".join(parts) + (f" in {self.variant}" if self.variant else "")
        described += (f" as {self.seat}" if self.seat else "") + (
            f" against {self.opponent}" if self.opponent else ""
        )
        name = self.name or keys.shortened(described, _LONGEST_DEFAULT_NAME)
        return self.model_copy(update={"name": name})


def named(written: Any) -> tuple[list[Scenario], list[Problem]]:
    """From a list of entries or a mapping by name. A problem's path starts with the entry's place or key."""
    if isinstance(written, Mapping):
        if own := [key for key in written if key in Scenario.model_fields]:
            return [], [((), f"{own[0]!r} is a setting of one scenario. Put each into a list: {_EXAMPLE}")]
        entries = {key: _called(key, entry) for key, entry in written.items()}
    elif isinstance(written, list | tuple):
        entries = dict(enumerate(map(_unwrapped, written)))
    else:
        return [], [((), f"{brief(written)} is not allowed. Expected a list such as {_EXAMPLE}")]
    found: dict[str | None, Scenario] = {}
    problems: list[Problem] = []
    for place, entry in entries.items():
        try:
            scenario = Scenario.model_validate(entry).with_name()
        except ValidationError as error:
            problems += [((place, *path), words) for path, words in problems_of(error)]
            continue
        if found.setdefault(scenario.name, scenario) is not scenario:
            problems.append(((place, "name"), f"{scenario.name!r} is the name of an earlier scenario."))
    return list(found.values()), problems


def _called(name: Any, entry: Any) -> dict[Any, Any]:
    if isinstance(entry, Scenario):
        return dict(entry) | {"name": name}
    return {
        "name": name,
        **(entry if isinstance(entry, Mapping) else {} if entry is None else {"seed": entry}),
    }


def _unwrapped(entry: Any) -> Any:
    """An entry of a list may be written as `- low start: {seed: 7}`."""
    if isinstance(entry, Mapping) and len(entry) == 1:
        ((key, settings),) = entry.items()
        is_entry = isinstance(settings, Mapping) and settings.keys() & {"seed", "options"}
        if is_entry and key not in Scenario.model_fields:
            return _called(key, settings)
    return entry


def read_scenarios(path: Path) -> list[Scenario]:
    return of_document(yaml_text.read(path), path)


def of_document(written: Any, path: Path) -> list[Scenario]:
    """From what the file at `path` holds. Each mistake is named by its line."""
    if isinstance(written, Mapping) and list(written) == [HEADING]:
        written = written[HEADING]
    scenarios, problems = named([] if written is None else written)
    if not problems:
        return scenarios
    lines = _lines(entries_node(yaml.compose(path.read_bytes(), yaml_text.Loader)))
    places = (
        (str(path), lines.get(str(at[0])) if at else "", _dotted(at[1:]), words) for at, words in problems
    )
    raise ConfigError(*(": ".join(filter(None, parts)) for parts in places))


def entries_node(root: yaml.Node | None) -> yaml.Node | None:
    """The part of a file that holds the entries."""
    is_headed = isinstance(root, yaml.MappingNode) and [key.value for key, _ in root.value] == [HEADING]
    return root.value[0][1] if root and is_headed else root


def _lines(node: yaml.Node | None) -> dict[str, str]:
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): f"line {key.start_mark.line + 1}" for key, _ in node.value}
    entries = node.value if isinstance(node, yaml.SequenceNode) else []
    return {str(place): f"line {entry.start_mark.line + 1}" for place, entry in enumerate(entries)}


def _dotted(path: Sequence[str | int]) -> str:
    return ".".join(map(str, path))


def _source(given: Any) -> str | list[Scenario] | None:
    """A file stays a path, so that editing it changes no setting."""
    if given is None or given is False:
        return None
    if isinstance(given, str | os.PathLike):
        try:
            read_scenarios(Path(path := existing(given)))
            return path
        except ConfigError as error:
            problems: list[Problem] = [((), each) for each in error.problems]
        except InputError as error:
            problems = [((), f"{error} An empty file will do to start with.")]
    else:
        scenarios, problems = named(given)
        if not problems:
            return scenarios
    details = [
        InitErrorDetails(type="value_error", loc=tuple(map(str, at)), input=None, ctx={"error": words})
        for at, words in problems
    ]
    raise ValidationError.from_exception_data("scenarios", details)


ScenarioSource = Annotated[
    str | list[Scenario] | None,
    BeforeValidator(_source),
    WithJsonSchema({"type": ["string", "array", "object", "null"]}),
]


def scenarios_of(source: str | list[Scenario] | None) -> list[Scenario]:
    """Those of `evaluate.scenarios`. A file is read as it is now."""
    return read_scenarios(Path(source)) if isinstance(source, str) else source or []


def unknown_variants(scenarios: Sequence[Scenario], variants: Collection[str]) -> Iterator[str]:
    for each in scenarios:
        if each.variant is not None and each.variant not in variants:
            yield (
                f"the scenario {each.name!r} is in the variant {each.variant!r}, which `variants` does not "
                f"have.{nearest(each.variant, variants)}"
            )


def scenario_problems(
    source: str | list[Scenario] | None, env: EnvConfig, variants: Mapping[str, EnvOverrides]
) -> list[str]:
    """Why those of `evaluate.scenarios` cannot be played in this env."""
    scenarios = scenarios_of(source)
    problems = list(unknown_variants(scenarios, variants))
    envs = {None: env} | {name: env.merged(overrides) for name, overrides in variants.items()}
    if not problems and any(envs[each.variant].vectorized == "native" for each in scenarios):
        problems.append("under `vectorized: native` no episode has a seed or options of its own.")
    where = f"evaluate.scenarios: {source}" if isinstance(source, str) else "evaluate.scenarios"
    return [f"{where}: {each}" for each in problems]


def as_config_error(problems: Sequence[Problem]) -> ConfigError:
    return ConfigError(*(f"{_dotted(['scenarios', *at])}: {words}" for at, words in problems))
