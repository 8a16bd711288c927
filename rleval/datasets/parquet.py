"""rleval's own format: a folder of Parquet files with a row per step, and a manifest.

The manifest's name starts with an underscore, so `pandas.read_parquet(folder)` passes over it.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rleval import __version__, files, notices, spaces, trees
from rleval.datasets import infos
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.origin import Origin
from rleval.errors import InputError, explain
from rleval.trees import Array, Tree

VERSION = 1
MANIFEST = "_manifest.json"
PART_BYTES = 64 * 2**20
PART_STEPS = 200_000

# Column -> the field of Episode that it holds. A column is null for an episode that lacks the field.
_STEP_COLUMNS = {
    "action": "actions",
    "reward": "rewards",
    "action_logp": "action_logp",
    "action_mask": "action_masks",
    "wrapped_reward": "wrapped_rewards",
    "point_mass": "point_mass",
}
# These are set on an episode's first row.
_EPISODE_COLUMNS = {
    "seed": pa.int64(),
    "id": pa.string(),
    "fingerprint": pa.string(),
    "complete": pa.bool_(),
    "metrics": pa.large_string(),
    "reset_info": pa.large_string(),
    "reset_info_types": pa.large_string(),
}

Layout = dict[str, Any]
"""How to rebuild a tree of arrays from columns: its nesting, and each array's column, dtype and shape."""


def recognises(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def write(dataset: Dataset, folder: Path) -> None:
    episodes = dataset.with_unfinished
    if not episodes:
        raise InputError("The dataset has no episodes to save.")
    layouts = _layouts(episodes)
    folder.mkdir()
    lost: set[str] = set()
    parts = {}
    for index, numbers in enumerate(_parts(episodes)):
        path = folder / f"part-{index:05d}.parquet"
        table = _table([episodes[number] for number in numbers], numbers, len(dataset), layouts, lost)
        pq.write_table(table, path, compression="zstd")
        parts[path.name] = files.checksum(path)
    manifest = {
        "format": "rleval-dataset",
        "version": VERSION,
        "written_by": f"rleval {__version__}",
        "episodes": len(dataset),
        "fragments": dataset.fragments,
        "steps": dataset.steps,
        "digest": dataset.digest,
        "observation_space": None
        if dataset.observation_space is None
        else spaces.to_json(dataset.observation_space),
        "action_space": None if dataset.action_space is None else spaces.to_json(dataset.action_space),
        "origin": dataset.origin.model_dump(mode="json"),
        "layouts": layouts,
        "parts": parts,
        "seeds": [episode.seed for episode in dataset],
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    if lost:
        notices.warn(
            f"Infos hold objects that cannot be stored, under {', '.join(map(repr, sorted(lost)))}. Only the "
            "names of their types were saved. A writer of your own can keep them."
        )


def read(folder: Path) -> Dataset:
    if not recognises(folder):
        raise InputError(f"{folder} is not an rleval dataset: it has no {MANIFEST}.")
    reading = folder / MANIFEST
    try:
        manifest = json.loads(reading.read_bytes())
        if manifest["version"] != VERSION:
            raise InputError(
                f"{folder} has format version {manifest['version']!r}, and rleval {__version__} reads "
                f"version {VERSION}. Upgrade rleval."
            )
        known = {
            name: spaces.from_json(manifest[name])
            for name in ("observation_space", "action_space")
            if manifest[name] is not None
        }
        origin = Origin.model_validate(manifest["origin"])
        found: dict[bool, list[Episode]] = {True: [], False: []}
        for name, checksum in manifest["parts"].items():
            reading = folder / Path(name).name
            if files.checksum(reading) != checksum:
                raise InputError(f"{reading} is damaged or was changed: its checksum is not the manifest's.")
            for episode, complete in _episodes(
                pq.read_table(reading, partitioning=None), manifest["layouts"]
            ):
                found[complete].append(episode)
        if len(found[True]) != manifest["episodes"]:
            raise InputError(
                f"{folder} holds {len(found[True])} episodes, not its manifest's {manifest['episodes']}."
            )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{reading} cannot be read: {explain(error)}") from error
    return Dataset(found[True], unfinished=found[False], origin=origin, **known)


def _parts(episodes: Sequence[Episode]) -> Iterator[range]:
    """Runs of whole episodes, each small enough to convert in one piece."""
    start = size = steps = 0
    for number, episode in enumerate(episodes, start=1):
        size += sum(leaf.nbytes for leaf in trees.leaves(episode.observations))
        steps += len(episode)
        if size >= PART_BYTES or steps >= PART_STEPS or number == len(episodes):
            yield range(start, number)
            start, size, steps = number, 0, 0


def _layouts(episodes: Sequence[Episode]) -> dict[str, Layout]:
    layouts = {}
    for column, field in ({"obs": "observations"} | _STEP_COLUMNS).items():
        present = [getattr(episode, field) for episode in episodes if getattr(episode, field) is not None]
        if present:
            try:
                sample = trees.concatenate([trees.take(tree, slice(0)) for tree in present])
                layouts[column] = _layout(sample, column, set())
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(f"The episodes' {field} are not arrays of one form: {error}") from error
    return layouts


def _layout(tree: Tree, column: str, taken: set[str]) -> Layout:
    if isinstance(tree, dict):
        return {"dict": [[key, _layout(part, f"{column}.{key}", taken)] for key, part in tree.items()]}
    if isinstance(tree, tuple):
        return {"tuple": [_layout(part, f"{column}.{place}", taken) for place, part in enumerate(tree)]}
    while column in taken:
        column += "'"
    taken.add(column)
    return {"column": column, "dtype": infos.storable_dtype(tree.dtype.str).str, "shape": tree.shape[1:]}


def _arrays(layout: Layout, tree: Tree) -> Iterator[tuple[Layout, Array]]:
    if "column" in layout:
        yield layout, tree.astype(layout["dtype"], copy=False)
    else:
        for key, part in layout["dict"] if "dict" in layout else enumerate(layout["tuple"]):
            yield from _arrays(part, tree[key])


def _column(rows: Array, present: Array | None = None) -> Any:
    """Rows of any shape as scalars or flat lists. Given `present`, the other places are null."""
    column = pa.array(rows.ravel())
    if rows.ndim > 1:
        column = pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * np.prod(rows.shape[1:]), column)
    return column if present is None else column.take(pa.array(np.cumsum(present) - 1, mask=~present))


def _table(
    episodes: list[Episode], numbers: range, complete: int, layouts: dict[str, Layout], lost: set[str]
) -> Any:
    lengths = [len(episode) for episode in episodes]
    step = np.concatenate([np.arange(length) for length in lengths])
    first, last = step == 0, np.roll(step == 0, -1)
    columns = {"episode": np.repeat(numbers, lengths), "step": step}
    observed = trees.concatenate([trees.take(episode.observations, slice(-1)) for episode in episodes])
    columns |= {leaf["column"]: _column(rows) for leaf, rows in _arrays(layouts["obs"], observed)}
    for column, field in _STEP_COLUMNS.items():
        if layout := layouts.get(column):
            values = [getattr(episode, field) for episode in episodes]
            nothing = np.empty((0, *layout["shape"]), layout["dtype"])
            rows = np.concatenate([nothing, *(each for each in values if each is not None)])
            columns[column] = _column(rows, np.repeat([each is not None for each in values], lengths))
    for flag in ("terminated", "truncated"):
        columns[flag] = last & np.repeat([getattr(episode, flag) for episode in episodes], lengths)
    encoded = [infos.encode(info, lost) for episode in episodes for info in episode.infos]
    for column, texts in zip(("info", "info_types"), zip(*encoded, strict=True), strict=True):
        columns[column] = pa.array(texts, pa.large_string())
    final = trees.concatenate([trees.take(episode.observations, slice(-1, None)) for episode in episodes])
    columns |= {
        f"final_{leaf['column']}": _column(rows, last) for leaf, rows in _arrays(layouts["obs"], final)
    }
    heads = [
        (
            each.seed,
            each.id,
            each.fingerprint,
            number < complete,
            json.dumps(each.metrics),
            *infos.encode(each.reset_info, lost),
        )
        for number, each in zip(numbers, episodes, strict=True)
    ]
    on_first_rows = pa.array(np.cumsum(first) - 1, mask=~first)
    for (column, kind), cells in zip(_EPISODE_COLUMNS.items(), zip(*heads, strict=True), strict=True):
        columns[column] = pa.array(cells, kind).take(on_first_rows)
    return pa.table(columns)


def _tree(table: Any, layout: Layout, prefix: str = "") -> Tree:
    """The rows of a tree's columns that are not null."""
    if "dict" in layout:
        return {key: _tree(table, part, prefix) for key, part in layout["dict"]}
    if "tuple" in layout:
        return tuple(_tree(table, part, prefix) for part in layout["tuple"])
    column = table[prefix + layout["column"]].drop_null().combine_chunks()
    values = (column.flatten() if layout["shape"] else column).to_numpy(zero_copy_only=False)
    return values.astype(infos.storable_dtype(layout["dtype"])).reshape(len(column), *layout["shape"])


def _episodes(table: Any, layouts: dict[str, Layout]) -> Iterator[tuple[Episode, bool]]:
    starts = np.flatnonzero(table["step"].to_numpy() == 0)
    stops = np.append(starts[1:], len(table))
    observed, final = _tree(table, layouts["obs"]), _tree(table, layouts["obs"], "final_")
    step_infos = list(map(infos.decode, table["info"].to_pylist(), table["info_types"].to_pylist()))
    heads = table.select(list(_EPISODE_COLUMNS)).take(starts).to_pylist()
    tails = table.select(["terminated", "truncated"]).take(stops - 1).to_pylist()
    fields: list[dict[str, Any]] = [{} for _ in starts]
    for column, field in _STEP_COLUMNS.items():
        if column in layouts:
            having = np.flatnonzero(table[column].is_valid().to_numpy()[starts]).tolist()
            pieces = np.split(_tree(table, layouts[column]), np.cumsum((stops - starts)[having]))
            for index, piece in zip(having, pieces[:-1], strict=True):
                fields[index][field] = piece
    for index, (start, stop, head) in enumerate(zip(starts, stops, heads, strict=True)):
        seen = [trees.take(observed, slice(start, stop)), trees.take(final, slice(index, index + 1))]
        episode = Episode(
            observations=trees.concatenate(seen),
            infos=step_infos[start:stop],
            reset_info=infos.decode(head["reset_info"], head["reset_info_types"]),
            seed=head["seed"],
            id=head["id"],
            metrics=json.loads(head["metrics"]),
            **fields[index],
            **tails[index],
        )
        episode.fingerprint = head["fingerprint"]
        yield episode, head["complete"]
