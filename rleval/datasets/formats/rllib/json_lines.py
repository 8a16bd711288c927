"""The JSON logs of RLlib's old API stack: a batch of columns on each line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rleval.config.dataset import Reading
from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import errors_at
from rleval.datasets.formats import lines
from rleval.datasets.formats.rllib import episodes, packed, steps
from rleval.datasets.formats.rllib.steps import FLAGS, PROBABILITIES, REQUIRED, Batch, Columns
from rleval.spaces import trees
from rleval.spaces.trees import Tree

OPTIONS = steps.OPTIONS
_BATCH_TYPE = re.compile(rb'"type"\s*:\s*"(SampleBatch|MultiAgentBatch)"')
_USED = (*REQUIRED, *FLAGS, *PROBABILITIES, "new_obs", "eps_id", "agent_index", "t")


def recognises(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        return False
    if re.fullmatch(r"output-.*\.json", path.name):
        return True
    with path.open("rb") as file:
        return _BATCH_TYPE.search(file.read(2**24)) is not None


def read(paths: Sequence[Path], reading: Reading) -> Dataset:
    batches = (batch for path in paths for batch in _batches(path))
    choice = steps.Choice(reading, paths[0])
    return choice.noted_in(episodes.dataset(choice.of(batches), reading))


def _batches(path: Path) -> Iterator[Batch]:
    for number, record in lines.json_objects(path, "batch"):
        place = f"{path}, line {number}"
        with errors_at(place):
            by_policy = record.get("policy_batches", {steps.DEFAULT_POLICY: record})
            found = {name: _columns(batch) for name, batch in by_policy.items()}
        for name, columns in found.items():
            if columns["rewards"].size:
                yield Batch(path, place, name, columns, columns.get("agent_index"))


def _columns(batch: dict[str, Any]) -> Columns:
    columns = {name: _values(name, batch[name]) for name in _USED if name in batch}
    if "rewards" in columns:
        logged = batch.get("infos") or [None] * len(columns["rewards"])
        columns["infos"] = steps.info_column(
            packed.unpack(logged, objects=True) if isinstance(logged, str) else logged
        )
    return steps.checked(columns)


def _values(name: str, column: Any) -> Tree:
    if name == "eps_id":  # The ids exceed what a float holds exactly.
        ids = packed.unpack(column, objects=True) if isinstance(column, str) else column
        return np.fromiter(map(str, ids), object)
    if isinstance(column, str):
        return packed.unpack(column)
    if isinstance(column, dict):
        return {key: _values(name, part) for key, part in column.items()}
    if name in ("obs", "new_obs") and column:
        if isinstance(column[0], str):
            return trees.stack([packed.unpack(row) for row in column])
        if isinstance(column[0], dict):
            return {key: _values(name, [row[key] for row in column]) for key in column[0]}
    return np.array(column)
