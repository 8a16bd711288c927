"""The JSON logs of RLlib's old API stack: a batch of columns on each line."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rleval import files, notices, trees
from rleval.datasets import packed, probabilities
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode, Info
from rleval.datasets.origin import Origin
from rleval.errors import InputError, explain, not_allowed
from rleval.trees import Tree

MAX_LINE_BYTES = 2**30

_BATCH_TYPE = re.compile(rb'"type"\s*:\s*"(SampleBatch|MultiAgentBatch)"')
_REQUIRED = ("obs", "actions", "rewards")
_OPTIONAL = ("new_obs", "eps_id", "agent_index", "t", "terminateds", "truncateds", "dones")
_PROBABILITIES = ("action_prob", "action_logp")

Columns = dict[str, Tree]


@dataclass
class _Line:
    place: str
    columns: Columns


def logs_in(path: Path) -> list[Path]:
    """The log files at a path. Other JSON files that lie in a folder beside them are left alone."""
    if path.is_file():
        return [path] if _is_log(path) else []
    found = (each for each in path.rglob("*.json*") if each.is_file())
    return sorted((each for each in found if _is_log(each)), key=files.natural_order)


def _is_log(path: Path) -> bool:
    if re.fullmatch(r"output-.*\.json", path.name):
        return True
    with path.open("rb") as file:
        return _BATCH_TYPE.search(file.read(2**24)) is not None


def read(paths: Sequence[Path], policy_id: str | None) -> Dataset:
    by_policy: dict[str, list[_Line]] = defaultdict(list)
    for path in paths:
        for name, line in _lines(path):
            by_policy[name].append(line)
    if not by_policy:
        raise InputError(f"{paths[0]} holds no steps.")
    if policy_id is None and len(by_policy) > 1:
        raise InputError(
            f"The log holds several policies. Choose one as `policy_id`: {', '.join(by_policy)}."
        )
    if policy_id is not None and policy_id not in by_policy:
        raise InputError(f"policy_id: {not_allowed(policy_id, by_policy)}")
    lines = by_policy[policy_id or next(iter(by_policy))]
    columns = _joined(lines)
    places = np.repeat([line.place for line in lines], [len(line.columns["rewards"]) for line in lines])
    logp, doubts = probabilities.log_probabilities(
        columns.get("action_prob"),
        columns.get("action_logp"),
        columns["actions"],
        lambda row: str(places[row]),
    )
    if logp is not None:
        columns["action_logp"] = logp
    complete: list[Episode] = []
    unfinished: list[Episode] = []
    for rows in _runs(columns, places):
        episode = _episode(trees.take(columns, rows))
        has_start = "t" not in columns or columns["t"][rows[0]] == 0
        (complete if has_start and episode.ended else unfinished).append(episode)
    origin = Origin(
        format="rllib_json",
        final_infos=not _has_reset_infos(columns),
        final_observations="new_obs" in columns,
        bare_done="terminateds" not in columns,
        preprocessed=True,
        doubts=doubts,
    )
    return Dataset(complete, unfinished=unfinished, origin=origin)


def _lines(path: Path) -> Iterator[tuple[str, _Line]]:
    with path.open("rb") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), start=1):
            place = f"{path}, line {number}"
            if len(text) > MAX_LINE_BYTES:
                raise InputError(f"{place}: a line may have at most {MAX_LINE_BYTES:,} bytes.")
            if not text.strip():
                continue
            try:
                record = json.loads(text)
            except (ValueError, RecursionError) as error:
                if number > 1 and not text.endswith(b"\n"):
                    notices.warn(f"{place} is cut off, as by a killed writer, and was left out.")
                    continue
                raise InputError(f"{place}: expected a whole JSON batch on each line ({error}).") from error
            try:
                for name, batch in record.get("policy_batches", {"default_policy": record}).items():
                    if (columns := _columns(batch))["rewards"].size:
                        yield name, _Line(place, columns)
            except (InputError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
                raise InputError(f"{place}: {explain(error)}.") from error


def _columns(batch: dict[str, Any]) -> Columns:
    if missing := [name for name in _REQUIRED if name not in batch]:
        raise InputError(f"the batch has no column {missing[0]!r}")
    if "terminateds" not in batch and "dones" not in batch:
        raise InputError("the batch has no column 'terminateds'")
    columns = {
        name: _values(name, batch[name])
        for name in (*_REQUIRED, *_OPTIONAL, *_PROBABILITIES)
        if name in batch
    }
    steps = len(columns["rewards"])
    logged_infos = batch.get("infos") or [{} for _ in range(steps)]
    if not all(isinstance(info, dict | None) for info in logged_infos):
        raise InputError("'infos' is not a list of mappings")
    columns["infos"] = np.fromiter((info or {} for info in logged_infos), dtype=object)
    for name, column in columns.items():
        if any(len(leaf) != steps for leaf in trees.leaves(column)):
            raise InputError(f"{name!r} has {trees.count(column)} rows, but 'rewards' has {steps}")
        if name not in ("obs", "new_obs", "actions") and column.ndim != 1:
            raise InputError(f"{name!r} should have one value per step")
    if not isinstance(columns["actions"], np.ndarray):
        raise InputError("Dict and Tuple actions are not supported")
    return columns


def _values(name: str, column: Any) -> Tree:
    if name == "eps_id" and isinstance(column, list):
        return np.array(list(map(str, column)))  # The ids exceed what a float holds exactly.
    if isinstance(column, str):
        values = packed.unpack(column)
    elif isinstance(column, dict):
        values = {key: _values(name, part) for key, part in column.items()}
    elif column and isinstance(column[0], str) and name in ("obs", "new_obs"):
        values = trees.stack([packed.unpack(row) for row in column])
    else:
        values = np.array(column)
    for leaf in trees.leaves(values):
        if leaf.dtype.kind not in "biuf":
            raise InputError(f"{name!r} holds something other than numbers")
        if name not in _PROBABILITIES and not (~np.isnan(leaf) if "obs" in name else np.isfinite(leaf)).all():
            raise InputError(f"{name!r} holds NaN or infinity")
    return values


def _joined(lines: list[_Line]) -> Columns:
    def form(line: _Line) -> Any:
        return trees.apply(lambda array: array.shape[1:], line.columns)

    for before, line in pairwise(lines):
        if form(line) != form(before):
            raise InputError(
                f"{line.place}: its columns or their shapes differ from those of {before.place}."
            )
    return dict(trees.concatenate([line.columns for line in lines]))


def _runs(columns: Columns, places: Any) -> Iterator[Any]:
    """The rows of each unbroken run of steps, in order of first appearance. Repeated rows count once."""
    steps = len(places)
    ended = np.any(
        [columns[name] for name in ("terminateds", "truncateds", "dones") if name in columns], axis=0
    )
    owners = (columns.get(name, np.zeros(steps)).tolist() for name in ("eps_id", "agent_index"))
    groups: dict[Any, list[int]] = defaultdict(list)
    for row, owner in enumerate(zip(*owners, strict=True)):
        groups[owner].append(row)
    for group in groups.values():
        rows = np.array(group)
        if "t" in columns and "eps_id" in columns:
            rows = _once_each(rows[np.argsort(columns["t"][rows], kind="stable")], columns, places)
        breaks = ended[rows[:-1]]
        if "t" in columns:
            breaks = breaks | (np.diff(columns["t"][rows]) != 1)
        yield from np.split(rows, np.flatnonzero(breaks) + 1)


def _once_each(rows: Any, columns: Columns, places: Any) -> Any:
    repeats = np.flatnonzero(np.diff(columns["t"][rows]) == 0) + 1
    for first, again in zip(rows[repeats - 1], rows[repeats], strict=True):
        compared = trees.leaves({name: columns[name] for name in _REQUIRED})
        if not all(np.array_equal(leaf[first], leaf[again]) for leaf in compared):
            raise InputError(
                f"{places[again]}: step {columns['t'][again]} of episode {columns['eps_id'][again]} is "
                f"also in {places[first]}, with other values. Read logs that reuse ids one at a time."
            )
    return np.delete(rows, repeats)


def _has_reset_infos(columns: Columns) -> bool:
    """Since Gymnasium, a row holds the info that came with its observation: the previous step's."""
    return "terminateds" in columns


def _episode(columns: Columns) -> Episode:
    final = trees.take(columns.get("new_obs", columns["obs"]), slice(-1, None))
    logged = list(columns["infos"])
    reset_info, step_infos = {}, logged
    if _has_reset_infos(columns):
        agent = int(columns["agent_index"][0]) if "agent_index" in columns else 0
        reset_info, step_infos = _unwrapped(logged[0], agent), [*logged[1:], {}]
    masks = [info.get("action_mask") for info in (reset_info, *step_infos[:-1])]
    return Episode(
        observations=trees.concatenate([columns["obs"], final]),
        actions=columns["actions"],
        rewards=columns["rewards"],
        terminated=columns["terminateds" if "terminateds" in columns else "dones"][-1],
        truncated="truncateds" in columns and columns["truncateds"][-1],
        action_logp=columns.get("action_logp"),
        action_masks=None if None in masks else np.array(masks),
        infos=step_infos,
        reset_info=reset_info,
        id=str(columns["eps_id"][0]) if "eps_id" in columns else None,
    )


def _unwrapped(reset_info: Info, agent: int) -> Info:
    """After a worker's first episode, the reset info is logged under the env's index and the agent's id."""
    match list(reset_info.items()):
        case [(str(env), dict(by_agent))] if env.isdecimal():
            for name in ("agent0", str(agent)):
                if isinstance(by_agent.get(name), dict):
                    return dict(by_agent[name])
    return reset_info
