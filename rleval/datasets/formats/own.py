"""rleval's own format, which `Dataset.save` writes."""

from collections.abc import Sequence
from pathlib import Path

from rleval.config.dataset import Reading
from rleval.datasets import joining, parquet
from rleval.datasets.dataset import Dataset

recognises = parquet.recognises


def read(paths: Sequence[Path], reading: Reading) -> Dataset:
    return joining.joined([(str(path), _dataset(path)) for path in paths])


def _dataset(folder: Path) -> Dataset:
    found = parquet.read(folder)
    dataset = Dataset(found.complete, unfinished=found.unfinished, origin=found.origin, **found.spaces)
    dataset.stored = found.stored
    return dataset
