"""The short form of a run that is started from the Prefect UI, as overrides of its config file."""

import os
from collections.abc import Mapping
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

from rleval.config.base import written
from rleval.config.fields import relative_to
from rleval.config.loading import read_settings
from rleval.config.pipeline import Config
from rleval.config.policy import PolicyConfig, is_registered, states_output
from rleval.config.suite_paths import is_pattern
from rleval.errors import InputError
from rleval.runtime import files, urls
from rleval.usercode import references


def form_overrides(path: str, fields: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """A field that is absent or empty stays as the file has it."""
    file = Path(path).expanduser()
    settings = read_settings(file)
    given = {name: value for name, value in fields.items() if value not in (None, "", [])}
    stage = "ope" if settings.get("evaluate", False) is False and "ope" in settings else "evaluate"
    places = {"seed": "seed", "estimators": "ope.estimators"} | {
        name: f"{stage}.{name}" for name in ("duration", "unit", "mode")
    }
    overrides = {place: given[name] for name, place in places.items() if name in given}
    if stage == "evaluate" and ("duration" in given or "unit" in given):
        overrides["evaluate.seeds"] = None
    if "policy" in given:
        overrides |= {"policies": [_policy(given["policy"], settings, file.parent.resolve())], "train": False}
        if written(settings.get("gate")).get("candidate") and not is_pattern(given["policy"]):
            overrides["gate"] = False  # One policy is no pair of methods.
    return overrides | dict(others)


def _policy(source: str, settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The form takes only a source. Its settings come from the file's entry for it, or for similar ones."""
    given = settings["policies"] if isinstance(settings.get("policies"), list) else []
    entries = [each if isinstance(each, Mapping) else {"source": each} for each in given]
    listed = [*entries, written(written(settings.get("collect")).get("policy"))]
    for exactly, each in product((True, False), listed):
        if _covers(each.get("source"), source, folder, exactly=exactly):
            own = {name: each[name] for name in PolicyConfig.model_fields if name in each}
            return own | {"source": source}
    if is_registered(source) or _states_output(source, settings, folder):
        return {"source": source}
    alike = [
        each
        for each in entries
        if references.is_reference(each.get("source")) == references.is_reference(source)
        and not is_registered(each.get("source"))
    ]
    # Where they differ, a guess could take probabilities for logits, and nothing would show it.
    stated = {name: [each.get(name) for each in alike] for name in ("output", "temperature")}
    agreed = {name: said[0] for name, said in stated.items() if said and said == said[:1] * len(said)}
    suffix = Path(source).suffix
    loaders = {each.get("loader") for each in alike if Path(str(each.get("source"))).suffix == suffix}
    agreed["loader"] = loaders.pop() if len(loaders) == 1 else None
    return {name: value for name, value in agreed.items() if value is not None} | {"source": source}


def _covers(pattern: Any, source: str, folder: Path, *, exactly: bool) -> bool:
    """Whether an entry of the file names this source: as it is, or else by a glob or by its folder."""
    if not isinstance(pattern, str) or references.is_reference(source) or is_registered(source):
        return bool(pattern == source)
    pattern, source = urls.as_given(pattern), urls.as_given(source)
    if urls.is_url(pattern) or urls.is_url(source):
        places = [PurePosixPath(source), PurePosixPath(source).parent]
        return pattern == source or (not exactly and any(each.match(pattern) for each in places))
    wanted, named = (os.path.normpath(folder / Path(each).expanduser()) for each in (source, pattern))
    if exactly:
        return wanted == named
    matches = {Path(named), *files.matching(named)}
    return Path(wanted) in matches or Path(wanted).parent in matches


def _states_output(source: str, settings: dict[str, Any], folder: Path) -> bool:
    with relative_to(folder):
        Config.prepare(settings)  # From here on, `module:name` is found where the config looks for it.
    try:
        return references.is_reference(source) and states_output(references.resolve(source))
    except InputError:
        return False  # Loading the config reports that.
