"""From a path or a DataFrame to a dataset, whatever the format."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, assert_never, cast

import pandas as pd

from rleval import files, notices, references
from rleval.config.base import checked_options
from rleval.config.dataset import DatasetConfig, Format, Reading
from rleval.datasets import parquet, probabilities, rllib_json, table, table_files
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.origin import Origin
from rleval.errors import InputError, RlevalError, explain

Reader = Callable[[Path], Dataset | Iterable[Episode]]
DatasetSource = str | os.PathLike[str] | pd.DataFrame


@checked_options
def read_dataset(
    path: DatasetSource,
    *,
    format: str | Reader = "auto",
    columns: Mapping[str, Any] | None = None,
    categories: Mapping[str, Any] | None = None,
    policy_id: str | None = None,
) -> Dataset:
    """Read a file, a folder, a glob or a DataFrame. No code in the data is ever run.

    `format` is auto, rleval, rllib_json or table, or a reader of your own: a function, or its
    `module:name`, that takes the path and returns a dataset or its episodes.
    """
    options = {"format": format, "columns": columns, "categories": categories, "policy_id": policy_id}
    if isinstance(path, pd.DataFrame):
        return _checked(table.read(path, Reading.parse(options)), "DataFrame")
    return read(DatasetConfig.parse({"path": path} | options))


def as_dataset(source: Dataset | DatasetSource) -> Dataset:
    return source if isinstance(source, Dataset) else read_dataset(source)


def read(config: DatasetConfig) -> Dataset:
    if callable(config.format) or references.is_reference(config.format):
        return _read_with(config.format, Path(config.path))
    paths = files.matching(config.path)
    try:
        kind = _detect(paths) if config.format == "auto" else cast(Format, config.format)
        for option, needs in (("columns", "table"), ("categories", "table"), ("policy_id", "rllib_json")):
            if getattr(config, option) is not None and kind != needs:
                raise InputError(f"`{option}` is for the format {needs}, but {config.path} is {kind}.")
        match kind:
            case "rleval":
                return parquet.read(_only(paths))
            case "rllib_json":
                logs = [log for path in paths for log in rllib_json.logs_in(path)]
                return _checked(rllib_json.read(logs or paths, config.policy_id), config.path)
            case "table":
                frame = table_files.read(_only(paths), config.columns)
                return _checked(table.read(frame, config, str(paths[0])), config.path)
            case "auto":
                raise InputError(
                    f"{config.path} is in no format that rleval knows: its own, RLlib's JSON, or a table "
                    f"({', '.join(table_files.SUFFIXES)}). Name a reader of your own as `format`."
                )
            case _:
                assert_never(kind)
    except OSError as error:
        raise InputError(f"{config.path} cannot be read: {error}") from error


def _detect(paths: list[Path]) -> Format:
    if any(map(parquet.recognises, paths)):
        return "rleval"
    if paths[0].suffix == ".parquet" and parquet.recognises(paths[0].parent):
        raise InputError(f"{paths[0]} is one part of an rleval dataset. Name its folder.")
    if any(map(rllib_json.logs_in, paths)):
        return "rllib_json"
    if all(path.is_file() and path.suffix.lower() in table_files.SUFFIXES for path in paths):
        return "table"
    return "auto"


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(
            f"The path matches {len(paths)} datasets, such as {paths[0]} and {paths[1]}. Name one."
        )
    return paths[0]


def _read_with(reader: Any, path: Path) -> Dataset:
    name = references.name_of(reader)
    try:
        found = references.resolve(reader)(path)
        if isinstance(found, Dataset):
            return found
        return _checked(Dataset(found, origin=Origin(format=name)), str(path))
    except RlevalError:
        raise
    except Exception as error:
        raise InputError(f"{path}: the reader {name} failed: {explain(error)}") from error


def _checked(dataset: Dataset, source: str) -> Dataset:
    """Note where a foreign log came from, and warn about its probabilities."""
    doubts = dataset.origin.doubts + probabilities.impossible_certainty(dataset)
    for doubt in doubts:
        notices.warn(doubt)
    return dataset.changed(origin=dataset.origin.model_copy(update={"source": source, "doubts": doubts}))
