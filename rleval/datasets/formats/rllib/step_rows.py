"""The Parquet logs of RLlib's new API stack, with a row per step.

They have no step numbers. The order is that of the paths, and each observation must follow from the last.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rleval.config.dataset import Reading
from rleval.datasets import joining
from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import CheckError, errors_at
from rleval.datasets.formats import arrow
from rleval.datasets.formats.rllib import episode_rows, episodes, packed, steps
from rleval.datasets.formats.rllib.steps import Batch, Columns, differing, ended
from rleval.datasets.paging.spool import Spooled
from rleval.datasets.spans import Spans
from rleval.errors import InputError
from rleval.runtime import files, notices
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

OPTIONS = steps.OPTIONS
_USED = (*steps.REQUIRED, *steps.FLAGS, *steps.PROBABILITIES, "new_obs")
_BLOCK = re.compile(r"(?P<write>.+)_(?P<number>\d{6})(_\d{6})?(-\d+)?")
_RUN = re.compile(r"(?P<worker>run-\d+)-\d+")

Write = list[Spooled]
"""The batches that one call of a worker wrote. They wait on disk, since a later write may replace them."""


def recognises(path: Path) -> bool:
    if path.suffix.lower() != ".parquet" or not path.is_file():
        return False
    names = arrow.column_names(path)
    return names == ["item"] or {"eps_id", "new_obs", *steps.REQUIRED} <= set(names)


def read(paths: Sequence[Path], reading: Reading) -> Dataset:
    ordered = sorted(paths, key=files.natural_order)
    whole = {path for path in ordered if arrow.column_names(path) == ["item"]}
    forms = (
        (episode_rows.read, [path for path in ordered if path in whole]),
        (_read_steps, [path for path in ordered if path not in whole]),
    )
    return joining.joined([(str(some[0]), read_form(some, reading)) for read_form, some in forms if some])


def _read_steps(paths: Sequence[Path], reading: Reading) -> Dataset:
    found = (batch for path in paths for batch in _batches(path))
    writes: dict[tuple[Path, str], Write] = {}
    choice = steps.Choice(reading, paths[0])
    for batch in choice.of(found):
        block = _BLOCK.fullmatch(batch.path.stem)
        name = (batch.path.parent, block["write"] if block else batch.path.stem)
        writes.setdefault(name, []).append(Spooled(batch))
    batches = (batch.load() for write in _without_repeats(list(writes.values())) for batch in write)
    return choice.noted_in(episodes.dataset(_numbered(batches, _after_gaps(paths)), reading))


def _batches(path: Path) -> Iterator[Batch]:
    start = 0
    for table in arrow.pieces(path):
        yield from _batches_in(table, path, f"{path}, counting from row {start}" if start else str(path))
        start += len(table)


def _grouped(keys: Iterable[Any]) -> Iterator[tuple[Any, Array]]:
    """The rows that have each key, in order of first appearance."""
    names = np.fromiter(keys, object)
    spans = Spans.by_key(pd.factorize(names)[0])
    return ((names[spans[span][0]], spans[span]) for span in range(len(spans)))


def _batches_in(table: Any, path: Path, place: str) -> Iterator[Batch]:
    with errors_at(place):
        for name in ("eps_id", "new_obs"):
            if name not in table.column_names:
                raise InputError(f"RLlib's column {name!r} is missing")
        unpacked: dict[Any, Tree] = {}  # An observation is in two cells.
        columns = {
            field.name: _unpacked(_arrays(field, table[field.name].combine_chunks()), unpacked)
            for field in table.schema
            if field.name in _USED
        }
        ids, agents, policies = (
            table[name].to_pylist() if name in table.column_names else [None] * len(table)
            for name in ("eps_id", "agent_id", "module_id")
        )
        if None in ids:
            raise InputError(f"'eps_id' is empty in row {ids.index(None)}")
        columns["eps_id"] = np.fromiter(map(episode_rows.episode_id, ids, agents), object)
        columns["new_infos"] = steps.info_column([None] * len(table))
        columns = steps.checked(columns)
        by_policy = _grouped(policies)
        names = None if None in agents else np.array(agents, str)
    for policy, rows in by_policy:
        own = trees.take(columns, rows), None if names is None else names[rows]
        yield Batch(path, str(path), str(policy or steps.DEFAULT_POLICY), *own)


def _arrays(field: Any, column: Any) -> Any:
    """A column as an array with a row per cell, or a dict of them."""
    if column.null_count:
        raise InputError(f"{field.name!r} is empty in row {column.is_null().to_pylist().index(True)}")
    kind, notes = field.type, field.metadata or {}
    if pa.types.is_struct(kind):
        return {part.name: _arrays(part, values) for part, values in zip(kind, column.flatten(), strict=True)}
    if notes.get(b"ARROW:extension:name") == b"ray.data.arrow_pickled_object":
        return trees.stack([packed.unpickle(cell) for cell in column.to_pylist()])
    if not hasattr(kind, "value_field"):
        return column.to_numpy(zero_copy_only=False)
    if len(np.unique(pc.list_value_length(column))) > 1:
        raise InputError(f"the cells of {field.name!r} differ in shape")
    values = _arrays(kind.value_field.with_name(field.name), column.flatten())
    shape = (-1, *values.shape[1:])
    if notes.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor"):
        stated = notes[b"ARROW:extension:metadata"]  # Some releases of Ray pickle it.
        shape = json.loads(stated) if stated.startswith(b"[") else packed.plain_data(stated)
    return values.reshape(len(column), *shape)


def _unpacked(cells: Tree, known: dict[Any, Tree]) -> Tree:
    if not isinstance(cells, np.ndarray) or not isinstance(cells[0], str | bytes):
        return cells
    for row, cell in enumerate(cells):
        if cell not in known:
            try:
                known[cell] = packed.unpack(cell)
            except InputError as error:
                raise InputError(f"in row {row}, {error}") from error
    return trees.stack([known[cell] for cell in cells])


def _without_repeats(writes: list[Write]) -> list[Write]:
    """By default each write of a worker starts with all the rows of the one before, and so replaces it."""
    kept: list[Write] = []
    by_first_episode: dict[str, int] = {}
    for write in writes:
        head = write[0].load()
        first = head.columns["eps_id"][0]
        with errors_at(head.place):
            repeats = first in by_first_episode and _repeats(
                _rows(kept[by_first_episode[first]]), _rows(write)
            )
        if not repeats:
            by_first_episode[first] = len(kept)
            kept.append(write)
        elif len(_rows(write)["rewards"]) > len(_rows(kept[by_first_episode[first]])["rewards"]):
            kept[by_first_episode[first]] = write
    return kept


def _rows(write: Write) -> Columns:
    return dict(trees.concatenate([batch.load().columns for batch in write]))


def _repeats(earlier: Columns, later: Columns) -> bool:
    shared = slice(min(len(earlier["rewards"]), len(later["rewards"])))
    if differing(trees.take(earlier, shared), trees.take(later, shared)).any():
        return False
    # In an env that stands still, the next steps of one long episode may look like those before.
    may_go_on = len(set(earlier["eps_id"])) == 1 and _continues(earlier, later)
    return len(later["rewards"]) > len(earlier["rewards"]) or not may_go_on


def _continues(earlier: Columns, later: Columns) -> bool:
    last, first = trees.take(earlier, slice(-1, None)), trees.take(later, slice(1))
    return not (ended(last) | differing(last["new_obs"], first["obs"]))[0]


def _after_gaps(paths: Sequence[Path]) -> set[Path]:
    """The files whose names show that the one before them is not being read."""
    blocks = {
        path: (path.parent, block["write"], int(block["number"]))
        for path in paths
        if (block := _BLOCK.fullmatch(path.stem)) and _RUN.fullmatch(path.parent.name)
    }
    present, folders = set(blocks.values()), {path.parent for path in blocks}
    found = [
        path for path, (*write, number) in blocks.items() if number and (*write, number - 1) not in present
    ]
    for parent, worker in {(folder.parent, folder.name.rpartition("-")[0]) for folder in folders}:
        runs = sorted(parent.glob(f"{worker}-*"))
        starts = {after for before, after in pairwise(runs) if before not in folders}
        found += [path for path, (folder, _, number) in blocks.items() if folder in starts and not number]
    if found:
        notices.warn(
            f"The rows before {found[0]} are not among the files. An episode may have begun in them, so the "
            "first after such a gap counts as unfinished. Read the whole of RLlib's output folder."
        )
    return set(found)


def _numbered(batches: Iterable[Batch], after_gaps: set[Path]) -> Iterator[Batch]:
    """With a column `t`, which skips a number wherever rows are missing."""
    latest: dict[str, tuple[Columns, int]] = {}
    finished: set[str] = set()
    path = None
    for batch in batches:
        follows_gap, path = batch.path in after_gaps and batch.path != path, batch.path
        numbers = np.empty(len(batch.columns["rewards"]), np.int64)
        compared = {name: batch.columns[name] for name in ("obs", "new_obs")}
        compared["dones"] = ended(batch.columns)
        for name, rows in _grouped(batch.columns["eps_id"]):
            own, start = trees.take(compared, rows), int(follows_gap and rows[0] == 0)
            with errors_at(batch.place):
                if name in latest:
                    before, number = latest.pop(name)
                    start += number + (1 if _continues(before, own) else 2)
                if own["dones"][:-1].any() or name in finished:
                    raise CheckError(
                        f"episode {name} has steps after its end, so the rows do not follow each other"
                    )
            jumps = differing(trees.take(own["new_obs"], slice(-1)), trees.take(own["obs"], slice(1, None)))
            numbers[rows] = start + np.cumsum(np.append(0, 1 + jumps))
            if own["dones"][-1]:
                finished.add(name)
            else:
                latest[name] = trees.take(own, np.array([-1])), int(numbers[rows[-1]])
        yield replace(batch, columns=batch.columns | {"t": numbers})
