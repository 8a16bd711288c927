"""What RLlib's formats share: batches of steps in columns, from which episodes are put together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rleval import trees
from rleval.datasets import infos, joining, probabilities
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode, Info
from rleval.datasets.grouping import grouped
from rleval.datasets.origin import Origin
from rleval.errors import InputError, explain, not_allowed
from rleval.trees import Array, Tree

DEFAULT_POLICY = "default_policy"
REQUIRED = ("obs", "actions", "rewards")
PROBABILITIES = ("action_prob", "action_logp", "action_dist_inputs")
FLAGS = ("terminateds", "truncateds", "dones")

Columns = dict[str, Tree]
"""Under RLlib's names. A row's `infos` came with its `obs` and, if logged, its `new_infos` with `new_obs`."""


@dataclass
class Batch:
    path: Path
    place: str
    policy: str
    columns: Columns


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Whatever data of the wrong form raises inside becomes an error that names the place."""
    try:
        yield
    except (
        InputError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        AssertionError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{place}: {explain(error)}.") from error


def info_column(logged: Iterable[Any]) -> Array:
    column = np.fromiter(({} if info is None else info for info in logged), dtype=object)
    for info in column:
        if not isinstance(info, dict):
            raise InputError("'infos' is not a list of mappings")
        infos.check_nesting(info)
    return column


def checked(columns: Columns) -> Columns:
    if missing := [name for name in REQUIRED if name not in columns]:
        raise InputError(f"the batch has no column {missing[0]!r}")
    if "terminateds" not in columns and "dones" not in columns:
        raise InputError("the batch has no column 'terminateds'")
    if not isinstance(columns["actions"], np.ndarray):
        raise InputError("Dict and Tuple actions are not supported")
    steps, scores = len(columns["rewards"]), columns.pop("action_dist_inputs", None)
    for name, column in columns.items():
        if not list(trees.leaves(column)) or any(len(leaf) != steps for leaf in trees.leaves(column)):
            rows = min(map(len, trees.leaves(column)), default=0)
            raise InputError(f"{name!r} has {rows} rows, but 'rewards' has {steps}")
        if name not in ("obs", "new_obs", "actions") and column.ndim != 1:
            raise InputError(f"{name!r} should have one value per step")
        if name not in ("eps_id", "infos", "new_infos"):
            _check_numbers(name, column)
    if "new_obs" in columns and trees.row_shapes(columns["new_obs"]) != trees.row_shapes(columns["obs"]):
        raise InputError("'new_obs' differs in shape from 'obs'")
    return columns | {"outranked": _outranked(columns["actions"], scores)}


def _check_numbers(name: str, column: Tree) -> None:
    for leaf in trees.leaves(column):
        if leaf.dtype.kind not in "biuf":
            raise InputError(f"{name!r} holds something other than numbers")
        if name not in PROBABILITIES and not (~np.isnan(leaf) if "obs" in name else np.isfinite(leaf)).all():
            raise InputError(f"{name!r} holds NaN or infinity")


def _outranked(actions: Array, scores: Tree) -> Array:
    """For each discrete action, whether the policy's logits or Q-values put another above it."""
    if (
        isinstance(scores, np.ndarray)
        and (scores.ndim, scores.dtype.kind) == (2, "f")
        and (actions.shape, actions.dtype.kind) == (scores.shape[:1], "i")
        and ((actions >= 0) & (actions < scores.shape[1])).all()
    ):
        return np.asarray((scores > scores[np.arange(len(actions)), actions][:, None]).any(axis=1))
    return np.zeros(len(actions), bool)


def of_policy(batches: Iterable[Batch], policy_id: str | None, source: Path) -> list[Batch]:
    names: dict[str, None] = {}
    kept = []
    for batch in batches:
        names[batch.policy] = None
        if policy_id in (None, batch.policy):
            kept.append(batch)
    if not names:
        raise InputError(f"{source} holds no steps: it is empty, or line 1 is cut off.")
    if policy_id is None and len(names) > 1:
        raise InputError(f"The log holds several policies. Choose one as `policy_id`: {', '.join(names)}.")
    if not kept:
        raise InputError(f"policy_id: {not_allowed(policy_id, names)}")
    return kept


def dataset(batches: list[Batch], format: str) -> Dataset:
    """Files with the same columns are one log, whose episodes may run from one file into another."""
    logs: dict[frozenset[str], list[Batch]] = defaultdict(list)
    names_by_file: dict[Path, frozenset[str]] = {}
    for batch in batches:
        logs[names_by_file.setdefault(batch.path, frozenset(batch.columns))].append(batch)
    return joining.joined([(str(log[0].path), _log(log, format)) for log in logs.values()])


def _log(batches: list[Batch], format: str) -> Dataset:
    for before, batch in pairwise(batches):
        if trees.row_shapes(batch.columns) != trees.row_shapes(before.columns):
            raise InputError(
                f"{batch.place}: its columns or their shapes differ from those of {before.place}."
            )
    columns = dict(trees.concatenate([batch.columns for batch in batches]))
    places = np.repeat(
        np.array([batch.place for batch in batches], object),
        [len(batch.columns["rewards"]) for batch in batches],
    )
    logp, doubts = probabilities.log_probabilities(
        columns.get("action_prob"),
        columns.get("action_logp"),
        columns["actions"],
        lambda row: str(places[row]),
    )
    if logp is not None:
        columns["action_logp"] = logp
        doubts += _false_certainty(logp, columns["outranked"], places)
    complete: list[Episode] = []
    unfinished: list[Episode] = []
    for rows in _runs(columns, places):
        with blamed_on(places[rows[0]]):
            episode = _episode(trees.take(columns, rows))
        has_start = "t" not in columns or columns["t"][rows[0]] == 0
        (complete if has_start and episode.ended else unfinished).append(episode)
    origin = Origin(
        format=format,
        final_infos="new_infos" in columns or not _has_reset_infos(columns),
        final_observations="new_obs" in columns,
        bare_done="terminateds" not in columns,
        preprocessed=True,
        doubts=doubts,
    )
    return Dataset(complete, unfinished=unfinished, origin=origin)


def _false_certainty(logp: Array, outranked: Array, places: Array) -> tuple[str, ...]:
    wrong = np.flatnonzero(outranked & (np.abs(logp) < 1e-9))
    if not wrong.size:
        return ()
    return (
        f"The logged probabilities cannot be right: {wrong.size} of {len(logp)} actions have probability 1, "
        f"though the policy ranked another higher (first at {places[wrong[0]]}). RLlib's DQN logs its random "
        "actions so.",
    )


def _runs(columns: Columns, places: Array) -> Iterator[Array]:
    """The rows of each unbroken run of steps, in order of first appearance. Repeated rows count once."""
    ends = ended(columns)
    owners = (columns.get(name, np.zeros(len(places))).tolist() for name in ("eps_id", "agent_index"))
    for rows in grouped(zip(*owners, strict=True)).values():
        if "t" in columns and "eps_id" in columns:
            rows = _once_each(rows[np.argsort(columns["t"][rows], kind="stable")], columns, places)
        breaks = ends[rows[:-1]]
        if "t" in columns:
            breaks = breaks | (np.diff(columns["t"][rows]) != 1)
        yield from np.split(rows, np.flatnonzero(breaks) + 1)


def ended(columns: Columns) -> Array:
    return np.asarray(np.any([columns[name] for name in FLAGS if name in columns], axis=0))


def differing(one: Tree, other: Tree) -> Array:
    """For each row of two batches of one form, whether they differ in it."""
    unequal = trees.leaves(trees.apply(np.not_equal, one, other))
    return np.asarray(np.any([leaf.any(axis=tuple(range(1, leaf.ndim))) for leaf in unequal], axis=0))


def _once_each(rows: Array, columns: Columns, places: Array) -> Array:
    repeats = np.flatnonzero(np.diff(columns["t"][rows]) == 0) + 1
    if not repeats.size:
        return rows
    compared = {name: columns[name] for name in REQUIRED}
    wrong = repeats[differing(trees.take(compared, rows[repeats - 1]), trees.take(compared, rows[repeats]))]
    if wrong.size:
        first, again = rows[wrong[0] - 1], rows[wrong[0]]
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
    logged = list(columns.get("infos", [{} for _ in columns["rewards"]]))
    reset_info, step_infos = {}, logged
    if _has_reset_infos(columns):
        agent = int(columns["agent_index"][0]) if "agent_index" in columns else 0
        reset_info = _unwrapped(logged[0], agent)
        step_infos = [*logged[1:], columns["new_infos"][-1] if "new_infos" in columns else {}]
    return Episode(
        observations=trees.concatenate([columns["obs"], final]),
        actions=columns["actions"],
        rewards=columns["rewards"],
        terminated=columns["terminateds" if "terminateds" in columns else "dones"][-1],
        truncated="truncateds" in columns and columns["truncateds"][-1],
        action_logp=columns.get("action_logp"),
        action_masks=infos.masks([reset_info, *step_infos[:-1]]),
        infos=step_infos,
        reset_info=reset_info,
        id=str(columns["eps_id"][0]) if "eps_id" in columns else None,
    )


def _unwrapped(reset_info: Info, agent: int) -> Info:
    """After a worker's first episode, the reset info is logged under the env's index and the agent's id."""
    match list(reset_info.items()):
        case [(str() | int() as env, dict(by_agent))] if str(env).isdecimal():
            for name in ("agent0", str(agent), agent, f"agent_{agent}", f"agent{agent}"):
                if isinstance(by_agent.get(name), dict):
                    return dict(by_agent[name])
    return reset_info
