"""Putting RLlib's batches together into episodes. Only a few batches are in memory at a time."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from rleval.config.dataset import Reading
from rleval.datasets import infos, joining
from rleval.datasets.checks.row_order import MAX_BROKEN, RowOrder
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Info
from rleval.datasets.failures import CheckError, Failure, errors_at, of_probabilities
from rleval.datasets.formats import probabilities
from rleval.datasets.formats.rllib.steps import REQUIRED, Batch, Columns, differing, ended
from rleval.datasets.origin import Origin
from rleval.datasets.paging import arrays, coded, packed
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.spans import Spans
from rleval.errors import InputError
from rleval.spaces import trees
from rleval.spaces.trees import Array

_OBJECTS = ("eps_id", "infos", "new_infos")

Place = Callable[[int], str]


def dataset(batches: Iterable[Batch], reading: Reading) -> Dataset:
    """Files with the same columns are one log, whose episodes may run from one file into another."""
    logs: dict[frozenset[str], _Log] = {}
    names_by_file: dict[Path, frozenset[str]] = {}
    for batch in batches:
        if (names := names_by_file.setdefault(batch.path, frozenset(batch.columns))) not in logs:
            logs[names] = _Log(batch)
        logs[names].append(batch)
    return joining.joined([(str(log.path), _dataset(log, reading)) for log in logs.values()])


class _Log:
    def __init__(self, first: Batch) -> None:
        self.path, self._shapes = first.path, trees.row_shapes(first.columns)
        self._numbers = {
            name: trees.apply(lambda _: arrays.Builder(), column)
            for name, column in first.columns.items()
            if name not in _OBJECTS
        }
        self._objects = {name: coded.CodedBuilder() for name in _OBJECTS if name in first.columns}
        self._places: list[str] = []
        self._starts, self.keys, self.has_masks = [0], arrays.Builder(), False

    def append(self, batch: Batch) -> None:
        columns, count = batch.columns, len(batch.columns["rewards"])
        if trees.row_shapes(columns) != self._shapes:
            raise InputError(
                f"{batch.place}: its columns or their shapes differ from those of {self._places[-1]}."
            )
        self._places.append(batch.place)
        self._starts.append(self._starts[-1] + count)
        trees.apply(arrays.Builder.append, self._numbers, columns)
        keys = columns.get("agent_index", np.zeros(count)).astype(np.int64)
        for name, built in self._objects.items():
            if name == "eps_id":
                codes, values = pd.factorize(columns[name])
                keys += coded.hashes(codes, values.tolist())
            else:
                is_filled = columns[name].astype(bool)
                codes = np.where(is_filled, np.cumsum(is_filled) - 1, coded.EMPTY)
                values = columns[name][is_filled]
                self.has_masks = self.has_masks or any("action_mask" in info for info in values)
            built.append(codes, values.tolist())
        self.keys.append(keys)

    def place(self, row: int) -> str:
        return self._places[bisect_right(self._starts, row) - 1]

    def columns(self) -> Columns:
        found = dict(trees.apply(arrays.Builder.finished, self._numbers))
        return found | {name: built.finished() for name, built in self._objects.items()}


def _dataset(log: _Log, reading: Reading) -> Dataset:
    columns = log.columns()
    logp, failures = _log_probabilities(columns, log.place)
    spans, of_order = _spans(columns, Spans.by_key(log.keys.finished()[:]), log.place)
    logged = _Logged(columns, arrays.stored(spans.first_rows))
    steps = {"actions": columns["actions"], "rewards": columns["rewards"], "action_logp": logp}
    if log.has_masks:
        steps["action_masks"] = _masks(logged, spans, log.place)
    source = packed.Source.of(spans, columns["obs"], columns.get("new_obs"), steps, logged.ids, logged.infos)
    lasts = spans.last_rows
    complete, unfinished = packed.episodes(
        source,
        terminated=columns["terminateds" if "terminateds" in columns else "dones"][lasts].astype(bool),
        truncated=spans.timed_out | ("truncateds" in columns and columns["truncateds"][lasts].astype(bool)),
        has_start=spans.has_start,
    )
    normalize_actions = reading.normalize_actions
    if normalize_actions is None and "outranked" in columns:  # RLlib wrote it, most likely by its default.
        normalize_actions = True
    origin = Origin(
        final_infos="new_infos" in columns or not _has_reset_infos(columns),
        final_observations="new_obs" in columns,
        bare_done="terminateds" not in columns,
        preprocessed=True,
        normalize_actions=normalize_actions,
        failures=(*of_order, *failures),
    )
    return Dataset(complete, unfinished=unfinished, origin=origin)


def _log_probabilities(columns: Columns, place: Place) -> tuple[Rows | None, tuple[Failure, ...]]:
    prob, logp = (columns[name][:] if name in columns else None for name in ("action_prob", "action_logp"))
    logp, failures = probabilities.log_probabilities(prob, logp, columns["actions"], place)
    if logp is not None and "outranked" in columns:
        failures += _false_certainty(logp, columns["outranked"][:], place)
    return arrays.stored(logp), failures


def _false_certainty(logp: Array, outranked: Array, place: Place) -> tuple[Failure, ...]:
    wrong = np.flatnonzero(outranked & (np.abs(logp) < 1e-9))
    if not wrong.size:
        return ()
    return (
        of_probabilities(
            f"The logged probabilities cannot be right: {wrong.size} of {len(logp)} actions have "
            f"probability 1, though the policy ranked another higher (first at {place(wrong[0])}). RLlib's "
            "DQN logs its random actions so."
        ),
    )


def _spans(columns: Columns, groups: Spans, place: Place) -> tuple[Spans, list[Failure]]:
    """The unbroken spans of steps, in order of first appearance. Repeated rows count once."""
    ends, time = ended(columns), columns["t"][:] if "t" in columns else None
    order = RowOrder(columns["obs"], columns.get("new_obs"), ends, place, "eps_id" in columns, time)
    order.outcomes = (columns["actions"], columns["rewards"])
    groups = order.in_order(groups)
    if time is not None and order.has_ids:
        groups = _once_each(groups.sorted_by(time), time, columns, place)
    gaps = np.zeros(len(groups.rows), bool)
    if time is not None:
        gaps[:-1] = (np.diff(time[groups.rows]) != 1) & (groups.has_next & ~ends[groups.rows])[:-1]
    with_gaps = int((groups.totals(gaps) > 0 if order.has_ids else gaps).sum())
    spans = groups.split(ends[groups.rows] | gaps)[0]
    if time is not None:
        spans = replace(spans, has_start=time[spans.first_rows] == 0)
    if with_gaps > max(2, MAX_BROKEN * len(spans)):
        detail = (
            f"The rows do not follow each other: steps are missing or out of order in {with_gaps} episodes, "
            "which count as unfinished. Read the whole log, in the order that it was written."
        )
        order.failures.append(Failure("rows_follow", "episodes", detail))
    return order.unbroken(spans), order.failures


def _once_each(groups: Spans, time: Array, columns: Columns, place: Place) -> Spans:
    rows = groups.rows
    repeats = np.flatnonzero((np.diff(time[rows]) == 0) & groups.has_next[:-1]) + 1
    if not repeats.size:
        return groups
    compared = {name: columns[name] for name in REQUIRED}
    for some in np.array_split(repeats, len(repeats) // 4096 + 1):
        wrong = some[differing(trees.take(compared, rows[some - 1]), trees.take(compared, rows[some]))]
        if wrong.size:
            first, again = rows[wrong[0] - 1], rows[wrong[0]]
            raise CheckError(
                f"{place(again)}: step {time[again]} of episode {columns['eps_id'][rows[wrong[:1]]][0]} is "
                f"also in {place(first)}, with other values. Read logs that reuse ids one at a time."
            )
    removed = np.bincount(groups.episode[repeats], minlength=len(groups))
    return Spans.of(np.delete(rows, repeats), groups.lengths - removed)


def _has_reset_infos(columns: Columns) -> bool:
    """Since Gymnasium, a row holds the info that came with its observation: the previous step's."""
    return "terminateds" in columns


@dataclass(frozen=True)
class _Logged:
    """What is read only for the episodes that are asked for."""

    columns: Columns
    first_rows: Rows

    def ids(self, spans: Array) -> list[str | None]:
        if "eps_id" not in self.columns:
            return [None] * len(spans)
        return list(map(str, self.columns["eps_id"][self.first_rows[spans]]))

    def infos(self, rows: Array, lengths: Array) -> packed.Infos:
        logged, stops = self._infos("infos", rows), np.cumsum(lengths)
        if not _has_reset_infos(self.columns):
            return [{} for _ in lengths], logged
        starts = stops - lengths
        agents = self.columns["agent_index"][rows[starts]] if "agent_index" in self.columns else 0 * starts
        resets = [_unwrapped(logged[start], int(agent)) for start, agent in zip(starts, agents, strict=True)]
        steps = [*logged[1:], {}]
        for stop, last in zip(stops.tolist(), self._infos("new_infos", rows[stops - 1]), strict=True):
            steps[stop - 1] = last
        return resets, steps

    def _infos(self, name: str, rows: Array) -> list[Info]:
        if name not in self.columns:
            return [{} for _ in range(len(rows))]
        return [info or {} for info in self.columns[name][rows]]


def _masks(logged: _Logged, spans: Spans, place: Place) -> Array | None:
    """By row. An episode whose infos lack one allows everything."""

    def of_episodes() -> Iterator[tuple[Array, Array | None]]:
        for start, stop in pairwise([*range(0, len(spans), 64), len(spans)]):
            each = [spans[span] for span in range(start, stop)]
            resets, steps = logged.infos(np.concatenate(each), spans.lengths[start:stop])
            ends = pairwise([0, *np.cumsum(spans.lengths[start:stop])])
            for rows, reset, (first, last) in zip(each, resets, ends, strict=True):
                with errors_at(place(rows[0])):
                    masks = infos.masks([reset, *steps[first : last - 1]])
                yield rows, masks

    found = None
    for rows, masks in of_episodes():
        if masks is not None:
            found = np.ones((spans.rows.max() + 1, *masks.shape[1:]), bool) if found is None else found
            if masks.shape[1:] != found.shape[1:]:
                raise InputError(f"{place(rows[0])}: its action_mask differs in shape from those before.")
            found[rows] = masks
    return found


def _unwrapped(reset_info: Info, agent: int) -> Info:
    """After a worker's first episode, the reset info is logged under the env's index and the agent's id."""
    match list(reset_info.items()):
        case [(str() | int() as env, dict(by_agent))] if str(env).isdecimal():
            for name in ("agent0", str(agent), agent, f"agent_{agent}", f"agent{agent}"):
                if isinstance(by_agent.get(name), dict):
                    return dict(by_agent[name])
    return reset_info
