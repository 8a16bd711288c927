"""The short form of a run that is started from the Prefect UI, as overrides of its config file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rleval import references
from rleval.config.loading import read_settings


def form_overrides(path: str, fields: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """A field that is absent or empty stays as the file has it."""
    settings = read_settings(Path(path).expanduser())
    given = {name: value for name, value in fields.items() if value not in (None, "", [])}
    stage = "ope" if settings.get("evaluate", False) is False else "evaluate"
    places = {"seed": "seed", "estimators": "ope.estimators"} | {
        name: f"{stage}.{name}" for name in ("duration", "unit", "mode")
    }
    overrides = {place: given[name] for name, place in places.items() if name in given}
    if stage == "evaluate" and ("duration" in given or "unit" in given):
        overrides["evaluate.seeds"] = None
    if "policy" in given:
        overrides |= {
            "policies": [_like_the_first(given["policy"], settings.get("policies"))],
            "train": False,
        }
    return overrides | dict(others)


def _like_the_first(source: str, policies: Any) -> dict[str, Any]:
    """The form has no field for `output` or `temperature`, so a policy of the same kind lends its own."""
    for each in policies if isinstance(policies, list) and not source.startswith("models:/") else []:
        if isinstance(each, Mapping) and references.is_reference(
            each.get("source")
        ) == references.is_reference(source):
            return {name: each[name] for name in ("output", "temperature") if name in each} | {
                "source": source
            }
    return {"source": source}
