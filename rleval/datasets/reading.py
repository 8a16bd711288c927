"""From paths or a DataFrame to a dataset, whatever the format."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.catalog import FORMATS
from rleval.config.base import checked_options
from rleval.config.dataset import DatasetConfig, Reading, is_of_run
from rleval.datasets import detection, fetching, joining
from rleval.datasets.checks import listing
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.formats.table import reading as table
from rleval.datasets.formats.table.cells import with_mappings_expanded
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.formats.table.sheets import sheets_of
from rleval.datasets.one_agent import of_one_agent
from rleval.datasets.origin import Origin
from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import files, masking, mirror, notices, remote, urls
from rleval.usercode import references

Reader = Callable[[Path], Dataset | Iterable[Episode]]
DatasetSource = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame


@checked_options
def read_dataset(
    path: DatasetSource,
    *,
    format: str | Reader = "auto",
    columns: Mapping[str, Any] | None = None,
    categories: Mapping[str, Any] | None = None,
    policy_id: str | None = None,
    agent: str | int | None = None,
    normalize_actions: bool | None = None,
    normalized_observations: bool | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
) -> Dataset:
    """Read logged episodes, and check them. No code in the data is ever run.

    A check that fails corrects the log, withdraws trust in estimates from it, or refuses it. See `audit`.

    Args:
        path: A file, a folder or a glob, by its path or by a URL such as `s3://bucket/logs`. Or
            `runs:/<id>/datasets/<name>` of an earlier run, a list of these, or a DataFrame with a row per
            step. Several logs are joined into one dataset.
        format: `auto` detects it. Otherwise its name, such as `rleval`, `minari`, `rllib_json`,
            `rllib_parquet` or `table`, or a reader of your own: a function, or its `module:name`, that takes
            a path and returns a `Dataset` or its episodes.
        columns: For a table: the column, or list of columns, for each role whose column is not named after
            it. The roles are `episode`, `agent`, `step`, `time`, `obs`, `action`, `reward`,
            `terminated`, `truncated`, `done`, `action_prob`, `action_logp`, `action_mask` and `next_obs`.
        categories: For a table: all the values of `action` or of an observation column, in the order that
            numbers them.
        policy_id: For a multi-agent RLlib log: whose episodes to read.
        agent: For a log of several agents: the one whose own log to read. RLlib's JSON logs number them.
        normalize_actions: Whether continuous actions are in units of [-1, 1], to be rescaled to the env's
            bounds. By default they are only in RLlib's formats.
        normalized_observations: Whether observations have been through the policy's normalization
            statistics. By default the log is tested for it.
        since: For a table with a `time` column: keep only the episodes that start at this time or later,
            and keep them whole. A date, a time such as `2026-03-01T08:00+01:00`, or a time ago such as `7d`.
            A time with no zone is in UTC.
        until: Likewise, keep only the episodes that start before this time.

    Returns:
        The dataset. Its `origin` has the format and the checks that failed.

    Raises:
        InputError: The log is missing, damaged, ambiguous or in no known format.

    Example:
        >>> import pandas as pd, rleval
        >>> rows = pd.DataFrame({"episode": [0, 0, 1], "obs": 0.0, "action": [1, 0, 1], "click": [1, 1, 0]})
        >>> rows.to_csv("log.csv", index=False)
        >>> rleval.read_dataset("log.csv", columns={"reward": "click"})
        Dataset(2 episodes, 3 steps, 0 fragments)
    """
    options: dict[str, Any] = {
        "format": format,
        "columns": columns,
        "categories": categories,
        "policy_id": policy_id,
        "agent": agent,
        "normalize_actions": normalize_actions,
        "normalized_observations": normalized_observations,
        "since": since,
        "until": until,
    }
    if not isinstance(path, pd.DataFrame):
        return read(DatasetConfig.parse({"path": path} | options))
    reading = Reading.parse(options).at(datetime.now(UTC))
    _check_options(reading, {"table": []}, "a DataFrame")
    is_indexed = any(name is not None and name not in path.columns for name in path.index.names)
    frame = path.reset_index() if is_indexed and not set(path.index.names) & set(path.columns) else path
    sheets = sheets_of(with_mappings_expanded(frame), "The table")
    dataset = _checked(table.read(Table(sheets, reading.columns, "The table"), reading), "DataFrame")
    return _as_stated(dataset, reading)


def as_dataset(source: Dataset | DatasetSource) -> Dataset:
    return source if isinstance(source, Dataset) else read_dataset(source)


def read(config: DatasetConfig, now: datetime | None = None) -> Dataset:
    """A window such as `since: 7d` counts back from `now`."""
    config = config.at(now or datetime.now(UTC))
    with mirror.naming_urls():
        return _as_stated(_naming_urls(_read(config)), config)


def _naming_urls(dataset: Dataset) -> Dataset:
    origin = dataset.origin
    failures = tuple(replace(each, detail=masking.renamed(each.detail)) for each in origin.failures)
    facts = {"source": origin.source and masking.renamed(origin.source), "failures": failures}
    return (
        dataset
        if facts == {name: getattr(origin, name) for name in facts}
        else _with_origin(dataset, **facts)
    )


def _as_stated(dataset: Dataset, reading: Reading) -> Dataset:
    if reading.agent is not None:
        dataset = of_one_agent(dataset, reading.agent)
    names = {"normalize_actions", "normalized_observations", "since", "until"}
    stated = reading.model_dump(include=names, exclude_none=True)
    return _with_origin(dataset, **stated) if stated else dataset


def _read(config: DatasetConfig) -> Dataset:
    sources = config.path if isinstance(config.path, list) else [config.path]
    name = ", ".join(map(urls.shown, sources))
    try:
        if callable(config.format) or references.is_reference(config.format):
            _refuse_window(config, f"{name} has a reader of your own")
            return joining.joined(
                [(urls.shown(each), _read_with(config.format, _local(each))) for each in sources]
            )
        found: detection.Found = {}
        for source in sources:
            for kind, paths in detection.find(
                files.matching(_local(source)), config, urls.shown(source)
            ).items():
                found.setdefault(kind, []).extend(paths)
        _check_options(config, found, name)
        parts = [(str(paths[0]), _read_as(kind, paths, config, name)) for kind, paths in found.items()]
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error}") from error
    except MemoryError:
        raise InputError(f"{name} is too large for this machine's memory. Read a part of it.") from None
    dataset = joining.joined(parts)
    return dataset if sum(map(len, found.values())) == 1 else _with_origin(dataset, source=name)


def _read_as(kind: str, paths: list[Path], reading: Reading, name: str) -> Dataset:
    distinct = list({path.resolve(): path for path in paths}.values())
    dataset: Dataset = detection.reader_of(kind).read(distinct, reading)
    return dataset if kind == "rleval" else _checked(_with_origin(dataset, format=kind), name)


def _local(source: str) -> Path:
    return remote.downloader(source)(source) if is_of_run(source) else Path(fetching.downloaded(source))


def _check_options(reading: Reading, found: detection.Found, name: str) -> None:
    if others := [kind for kind in found if kind != "table"]:
        _refuse_window(reading, f"{name} holds a log of the format {others[0]}, which has no times")
    for option in ("columns", "categories", "policy_id", "normalize_actions"):
        takers = [kind for kind in FORMATS if option in getattr(detection.reader_of(kind), "OPTIONS", ())]
        if getattr(reading, option) is not None and not set(takers) & set(found):
            raise InputError(
                f"`{option}` is for the format {' or '.join(takers)}, but {name} is {' and '.join(found)}."
            )


def _refuse_window(reading: Reading, cause: str) -> None:
    if reading.since or reading.until:
        raise InputError(
            f"`since` and `until` are for tables with a `time` column, but {cause}. Choose its files with a "
            "glob."
        )


def _read_with(reader: Any, path: Path) -> Dataset:
    name = references.name_of(reader)
    try:
        found = references.resolve(reader)(path)
        if isinstance(found, Dataset):
            return listing.checked(found, needs_arrays=False)
        return _checked(Dataset(found, origin=Origin(format=name)), str(path))
    except RlevalError:
        raise
    except Exception as error:
        raise InputError(f"{path}: the reader {name} failed: {explain(error)}") from error


def _checked(dataset: Dataset, source: str) -> Dataset:
    """Note where a foreign log came from, and warn of each check that it fails."""
    dataset = listing.checked(dataset, needs_arrays=False)
    for failure in dataset.origin.failures:
        notices.warn(failure.detail)
    return _with_origin(dataset, source=source)


def _with_origin(dataset: Dataset, **facts: Any) -> Dataset:
    return dataset.changed(origin=dataset.origin.model_copy(update=facts))
