"""The stages that give a night its datasets."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from rleval.config import Config, DatasetConfig, OpeConfig, TrainConfig
from rleval.datasets import Dataset, reading
from rleval.datasets.checks.listing import require_kept
from rleval.datasets.one_agent import of_one_agent
from rleval.errors import InputError
from rleval.metrics.result import measured
from rleval.policies import Policy
from rleval.results import Metrics
from rleval.rollout import play
from rleval.rollout.reducing import for_storage
from rleval.runtime import notices, progress
from rleval.stages.storing import StageResult, StoredDataset, metric_rows, read_stored, store_dataset


@dataclass(frozen=True)
class Collected(StageResult):
    """The behaviour policy's episodes, and their metrics."""

    dataset: StoredDataset
    metrics: Metrics

    @property
    def path(self) -> Path:
        return self.dataset.path


@dataclass(frozen=True)
class Datasets(StageResult):
    """Where the datasets for offline training and for off-policy estimation lie."""

    train: Path | None
    ope: Path | None
    written: list[StoredDataset]
    """Those that are not simply the collected episodes. Each folder is named for its use."""
    windows: dict[str, str] = field(default_factory=dict)
    """The times that `since` and `until` stood for, as under `ope.since`."""


def collect(config: Config, behaviour: Policy, path: Path) -> Collected:
    settings = config.collection()
    with progress.stage("collect"), for_storage(config.storage.writer):
        dataset = play(behaviour, settings, measuring=config)
    stored = store_dataset(dataset, path, config.storage.writer)
    return Collected(stored, metric_rows(measured(dataset, config, as_played=True), settings.mode))


def prepare(config: Config, collected: Path | None, folder: Path, now: datetime) -> Datasets:
    """Read what training and estimation use. Collected episodes that both would use are split."""
    written: list[StoredDataset] = []
    windows: dict[str, str] = {}

    def write(dataset: Dataset, use: str) -> Path:
        written.append(store_dataset(dataset, path := folder / use, config.storage.writer))
        if use == "ope" and config.storage.writer and dataset.origin.failures:
            with notices.gather():
                require_kept(dataset, read_stored(config, path))
        return path

    def path_of(stage: TrainConfig | OpeConfig, use: str) -> Path | None:
        if (own := stage.dataset) is None:
            return collected
        ends = own.at(now).model_dump(include={"since", "until"})
        windows.update({f"{use}.{name}": time for name, time in ends.items()})
        return write(read_for(stage, own, now), use)

    train, ope = config.train if config.train and not config.train.is_online else None, config.ope
    if collected and train and ope and train.dataset is None and ope.dataset is None:
        first, last = _split(read_stored(config, collected), ope.holdout)
        return Datasets(write(first, "train"), write(last, "ope"), written)
    for_training = path_of(train, "train") if train else None
    return Datasets(for_training, path_of(ope, "ope") if ope else None, written, windows)


def read_for(stage: TrainConfig | OpeConfig, log: DatasetConfig, now: datetime | None = None) -> Dataset:
    """A stage's own log. Only a trainer of the user's own may get that of several agents."""
    dataset = reading.read(log.model_copy(update={"agent": log.agent or stage.agent}), now)
    return of_one_agent(dataset, stage.agent) if needs_one_agent(stage) else dataset


def needs_one_agent(stage: TrainConfig | OpeConfig) -> bool:
    return isinstance(stage, OpeConfig) or stage.needs_one_agent


def _split(dataset: Dataset, holdout: float) -> tuple[Dataset, Dataset]:
    """Episodes are independent draws, so the last ones are as good as any to hold out."""
    seating = dataset.origin.agents
    games = (
        len(seating.seats) * max(len(seating.opponents), 1) if seating else 1
    )  # Those of a seed stay together.
    if len(dataset) < 2 * games:
        raise InputError("collect.duration: one episode cannot be split between training and `ope`.")
    held = games * min(max(round(len(dataset) / games * holdout), 1), len(dataset) // games - 1)
    return dataset[:-held], dataset[-held:]
