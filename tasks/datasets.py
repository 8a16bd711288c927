"""The tasks that give a run its datasets."""

from dataclasses import dataclass
from pathlib import Path

from rleval.config import DatasetConfig
from rleval.datasets import Dataset, reading
from rleval.datasets.checks.listing import require_kept
from rleval.errors import InputError
from rleval.metrics.result import measured
from rleval.policies import loading, pickled
from rleval.results import Rows, rows_of
from rleval.rollout import play
from rleval.runtime import notices, progress
from rleval.tasks.resuming import resumable
from rleval.tasks.run import Run
from rleval.tasks.stage import stage
from rleval.tracking.record import metric_figures


@dataclass(frozen=True)
class Collected:
    path: Path
    metrics: Rows


@dataclass(frozen=True)
class Datasets:
    train: Path | None
    ope: Path | None


def _behaviour(run: Run) -> str | None:
    return pickled.fingerprint(loading.load(run.config.collect.policy)) if run.config.collect else None


@stage("collect")
@resumable(unaffected_by=("train", "policies", "evaluate", "ope", "gate"), also=_behaviour, by_block=True)
def collect(run: Run) -> Collected:
    """Play the behaviour policy, and log its episodes and their metrics."""
    settings = run.config.collection()
    assert run.config.collect is not None
    with progress.stage("collect"):
        dataset = play(loading.load(run.config.collect.policy), settings)
    path = _keep(run, dataset, "collected")
    metrics = rows_of(measured(dataset, run.config).summary, mode=settings.mode)
    run.record.figures(metric_figures("behaviour", metrics), step=None)
    return Collected(path, metrics)


@stage("prepare datasets")
def prepare_datasets(run: Run, collected: Collected | None = None) -> Datasets:
    """Read and log what training and off-policy estimation use. Collected episodes are split between them."""
    train, ope = run.config.train, run.config.ope
    trains_on_collected = train is not None and not train.is_online and train.dataset is None
    if collected and trains_on_collected and ope and ope.dataset is None:
        return _split(run, run.read(collected.path), ope.holdout)

    def source(config: DatasetConfig | None, role: str) -> Path | None:
        if config is None:
            return collected.path if collected else None
        return _keep(run, reading.read(config), role)

    return Datasets(
        train=source(train.dataset, "train") if train and not train.is_online else None,
        ope=source(ope.dataset, "ope") if ope else None,
    )


def _split(run: Run, dataset: Dataset, holdout: float) -> Datasets:
    """Episodes are independent draws, so the last ones are as good as any to hold out."""
    if len(dataset) < 2:
        raise InputError("collect.duration: one episode cannot be split between training and `ope`.")
    held = min(max(round(len(dataset) * holdout), 1), len(dataset) - 1)
    return Datasets(_keep(run, dataset[:-held], "train"), _keep(run, dataset[-held:], "ope"))


def _keep(run: Run, dataset: Dataset, role: str) -> Path:
    path = run.save(dataset, f"datasets/{role}")
    if role == "ope" and run.config.storage.writer and dataset.origin.failures:
        with notices.gather():
            require_kept(dataset, run.read(path))
    run.record.dataset(dataset, path, role)
    return path
