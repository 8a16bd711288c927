"""`rleval export`"""

from pathlib import Path
from typing import cast

from rleval import references
from rleval.datasets import Dataset
from rleval.datasets.minari_export import DataFormat
from rleval.exporting import export_minari


def export_dataset(dataset: Dataset, target: Path, data_format: str, env: str | None) -> None:
    if env is not None:
        references.look_in([Path.cwd()])
    folder = export_minari(dataset, target, data_format=cast(DataFormat, data_format), env=env)
    print(f"Wrote {len(dataset)} episodes to {folder}.")
