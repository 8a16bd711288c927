"""Fingerprints of what a stage depends on, by which a later attempt finds its result."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rleval.config import Config, PolicyConfig
from rleval.config.execution import PLACEMENT
from rleval.config.pipeline import SERVING
from rleval.policies import loading, pickled
from rleval.policies.checkpoints import Checkpoint
from rleval.resume import surroundings
from rleval.resume.journal import Journal
from rleval.runtime import files
from rleval.usercode import fingerprints


def begin(journal: Journal, config: Config, run_id: str, flow_run_id: str) -> list[str]:
    """Enter an attempt in the journal. Gives the names of what has changed since the attempt before."""
    before = journal.manifest
    sections = {name: value for name, value in config if name not in SERVING}
    sections["execution"] = {name: value for name, value in config.execution if name not in PLACEMENT}
    if config.evaluate:  # The scenarios are an input of their own stage, and of no other.
        sections["evaluate"] = config.evaluate.model_copy(update={"scenarios": None})
    settings = {name: fingerprints.of(value) for name, value in sections.items()}
    around, absent = surroundings.survey(config, before.surroundings, before.absent)
    journal.update(
        runs=before.runs | {run_id: flow_run_id}, settings=settings, surroundings=around, absent=absent
    )
    changed = [f"`{name}`" for name in settings if settings[name] != before.settings.get(name)]
    return changed + surroundings.changes(before.surroundings, around) if journal.earlier else []


def key_of(journal: Journal, inputs: list[Any], unaffected_by: Iterable[str] = ()) -> str:
    """Of the inputs, the surroundings, and all sections of the config but some."""
    manifest, left_out = journal.manifest, set(unaffected_by)
    settings = {name: mark for name, mark in manifest.settings.items() if name not in left_out}
    return fingerprints.of([sorted(manifest.surroundings.items()), settings, _content(inputs)])


def _content(value: Any) -> object:
    """What an input holds, wherever it lies."""
    if isinstance(value, list):
        return list(map(_content, value))
    if isinstance(value, Path):
        return _checksums(value, files.stamp(value))
    if not isinstance(value, Checkpoint):
        return value
    return [
        (value.name, value.step, _content(value.trained_on)),
        value.digest or pickled.fingerprint(loading.load(value.policy)),
        *_settings_of(value.policy),
    ]


def _settings_of(policy: PolicyConfig) -> list[object]:
    """Without the places of its files, which differ from one attempt to the next."""
    left_out = ("source", "normalization", "agents", "modules")
    found = [{name: each for name, each in policy if name not in left_out}, policy.normalization is False]
    return [*found, *map(_settings_of, (policy.agents or {}).values())]


@functools.lru_cache(maxsize=8)
def _checksums(dataset: Path, stamp: str) -> list[str]:
    """Read once for all checkpoints."""
    return list(map(files.checksum, files.held_in(dataset)))
