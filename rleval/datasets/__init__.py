"""Episodes and datasets, rleval's Parquet format, and a reader for each foreign format."""

from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.origin import Behaviour, Origin
from rleval.datasets.reading import read_dataset

__all__ = ["Behaviour", "Dataset", "Episode", "Origin", "read_dataset"]
