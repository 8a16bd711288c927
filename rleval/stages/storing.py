"""What the results of all stages share: a version, rows of figures, and datasets on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import pandas as pd

from rleval.config import Config
from rleval.datasets import Dataset, parquet, read_dataset
from rleval.metrics import EvaluationResult
from rleval.metrics.statistics import Interval
from rleval.metrics.summary import Summary
from rleval.results import Estimates, Metrics
from rleval.runtime import files

VERSION = 1


@dataclass(frozen=True)
class StageResult:
    version: int = field(default=VERSION, kw_only=True, repr=False)
    """A stored result of another version is computed again."""


@dataclass(frozen=True)
class StoredDataset:
    path: Path
    digest: str
    source: str | None
    episodes: int
    steps: int
    fragments: int


def store_dataset(dataset: Dataset, path: Path, writer: Any) -> StoredDataset:
    path = dataset.save(path, writer=writer)
    digest = parquet.saved_digest(dataset, path)
    return StoredDataset(path, digest, dataset.origin.source, len(dataset), dataset.steps, dataset.fragments)


def store_evaluation(result: EvaluationResult, path: Path, writer: Any) -> StoredDataset:
    """The episodes, and beside them their table of metrics."""
    stored = store_dataset(result.dataset, path, writer)
    with files.atomically(table_path(path)) as draft:
        result.episodes.to_parquet(draft)
    return stored


def table_path(episodes: Path) -> Path:
    return episodes.with_name(f"{episodes.name}.parquet")


def read_stored(config: Config, path: Path) -> Dataset:
    return read_dataset(path, format=config.storage.reader or "rleval")


def as_of_agent(stored: Dataset, agent: str | None) -> Dataset:
    """For a log that was narrowed to an agent and then stored: a user's writer may not keep whose it is."""
    return stored.changed(origin=stored.origin.model_copy(update={"agent": agent})) if agent else stored


def metric_rows(result: EvaluationResult, mode: str) -> Metrics:
    rows = cast(Metrics, result.summary[list(Summary._fields)].assign(mode=mode).to_dict("index"))
    further = result.summary.drop(columns=list(Summary._fields))
    for name, row in rows.items() if len(further.columns) else ():
        figures = further.loc[name].to_numpy(float).reshape(-1, len(Interval._fields)).tolist()
        labels = further.columns[:: len(Interval._fields)]
        row["statistics"] = {
            label: Interval(*each)._asdict() for label, each in zip(labels, figures, strict=True)
        }
    return rows


def estimate_rows(table: pd.DataFrame, of: str) -> Estimates:
    return cast(Estimates, table.assign(of=of).to_dict("index"))
