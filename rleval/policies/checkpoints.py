"""The policies that a run evaluates, each with a name and a training step."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import assert_never

from rleval import references
from rleval.config.sections import PolicyConfig, PolicySelection
from rleval.policies.loading import is_saved, policy_files


@dataclass(frozen=True)
class Checkpoint:
    name: str
    step: int | None
    policy: PolicyConfig
    trained_on: Path | None = None
    """The stored dataset that a trainer of the user's own was given."""


def find(selections: Iterable[PolicySelection]) -> list[Checkpoint]:
    """The checkpoints that `policies` names: in the config's order, and by step within each entry."""
    return [checkpoint for selection in selections for checkpoint in _select(selection)]


def _select(selection: PolicySelection) -> list[Checkpoint]:
    policy = PolicyConfig.model_construct(
        **{name: getattr(selection, name) for name in PolicyConfig.model_fields}
    )
    if not is_saved(selection.source):
        return [Checkpoint(selection.name or references.name_of(selection.source), None, policy)]
    paths = policy_files(selection.source)
    found = [
        Checkpoint(path.stem, _step_of(path), policy.model_copy(update={"source": str(path)}))
        for path in paths
    ]
    if selection.name:
        found = [
            replace(each, name=f"{selection.name}/{each.name}" if paths[1:] else selection.name)
            for each in found
        ]
    found.sort(key=lambda each: -1 if each.step is None else each.step)
    match selection.select:
        case "all":
            return found
        case "latest":
            return [max(found, key=lambda each: (each.step or 0, Path(each.policy.source).stat().st_mtime))]
        case _:
            assert_never(selection.select)


def _step_of(path: Path) -> int | None:
    """From `ppo_1000_steps` or `step_1000`, or else from inside a Stable-Baselines3 zip."""
    number = r"(\d{1,3}(?:_000)+|\d{1,18})"  # In `ppo_1_500_steps`, the 1 may be the number of a run.
    if named := re.search(rf"(?:(?:^|[-_]){number}[-_]?steps?|steps?[-_=]?{number})$", path.stem):
        return int(named[1] or named[2])
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # Loading the file will say what is wrong.
        return int(json.loads(archive.read("data"))["num_timesteps"])
    return None


def with_distinct_names(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Tell files of one name apart by their folders and, failing that, by a number."""
    counts = Counter(each.name for each in checkpoints)

    def renamed() -> Iterator[Checkpoint]:
        taken: set[str] = set()
        for each in checkpoints:
            name = each.name
            if counts[name] > 1 and is_saved(each.policy.source):
                name = f"{Path(each.policy.source).parent.name}/{name}"
            options = (
                name if number == 1 else f"{name} ({number})" for number in range(1, len(checkpoints) + 1)
            )
            name = next(option for option in options if option not in taken)
            taken.add(name)
            yield replace(each, name=name)

    return list(renamed())
