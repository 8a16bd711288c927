"""`rleval export`"""

from pathlib import Path
from typing import cast

from rleval.datasets import Dataset
from rleval.datasets.exporting import export_minari
from rleval.datasets.formats.minari.writing import DataFormat
from rleval.usercode import references


def export_dataset(dataset: Dataset, target: Path, data_format: str, env: str | None) -> None:
    if env is not None:
        references.look_in([Path.cwd()])
    folder = export_minari(dataset, target, data_format=cast(DataFormat, data_format), env=env)
    print(f"Wrote {len(dataset)} episodes to {folder}.")
