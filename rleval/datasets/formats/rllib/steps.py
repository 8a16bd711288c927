"""What RLlib's formats share: batches of steps in columns, from which episodes are put together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rleval.config.dataset import Reading
from rleval.datasets import infos, joining
from rleval.datasets.checks.row_order import MAX_BROKEN, RowOrder, Span, grouped
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode, Info
from rleval.datasets.failures import CheckError, Failure, errors_at, of_probabilities
from rleval.datasets.formats import probabilities
from rleval.datasets.origin import Origin
from rleval.errors import InputError, not_allowed
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

OPTIONS = ("policy_id", "normalize_actions")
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
    return columns if scores is None else columns | {"outranked": _outranked(columns["actions"], scores)}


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


def dataset(batches: list[Batch], reading: Reading) -> Dataset:
    """Files with the same columns are one log, whose episodes may run from one file into another."""
    logs: dict[frozenset[str], list[Batch]] = defaultdict(list)
    names_by_file: dict[Path, frozenset[str]] = {}
    for batch in batches:
        logs[names_by_file.setdefault(batch.path, frozenset(batch.columns))].append(batch)
    return joining.joined([(str(log[0].path), _log(log, reading)) for log in logs.values()])


def _log(batches: list[Batch], reading: Reading) -> Dataset:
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
    logp, failures = probabilities.log_probabilities(
        columns.get("action_prob"),
        columns.get("action_logp"),
        columns["actions"],
        lambda row: str(places[row]),
    )
    if logp is not None:
        columns["action_logp"] = logp
        failures += _false_certainty(logp, columns.get("outranked", np.False_), places)
    complete: list[Episode] = []
    unfinished: list[Episode] = []
    spans, of_order = _spans(columns, places)
    for span in spans:
        with errors_at(places[span.rows[0]]):
            episode = _episode(trees.take(columns, span.rows))
        episode.truncated |= span.timed_out
        (complete if span.has_start and episode.ended else unfinished).append(episode)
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


def _false_certainty(logp: Array, outranked: Array, places: Array) -> tuple[Failure, ...]:
    wrong = np.flatnonzero(outranked & (np.abs(logp) < 1e-9))
    if not wrong.size:
        return ()
    return (
        of_probabilities(
            f"The logged probabilities cannot be right: {wrong.size} of {len(logp)} actions have "
            f"probability 1, though the policy ranked another higher (first at {places[wrong[0]]}). RLlib's "
            "DQN logs its random actions so."
        ),
    )


def _spans(columns: Columns, places: Array) -> tuple[list[Span], list[Failure]]:
    """The unbroken spans of steps, in order of first appearance. Repeated rows count once."""
    ends, time = ended(columns), columns.get("t")
    order = RowOrder(
        columns["obs"], columns.get("new_obs"), ends, places.__getitem__, "eps_id" in columns, time
    )
    order.outcomes = (columns["actions"], columns["rewards"])
    owners = (columns.get(name, np.zeros(len(places))).tolist() for name in ("eps_id", "agent_index"))
    groups = [Span("", rows) for rows in grouped(zip(*owners, strict=True)).values()]
    spans, with_gaps = [], 0
    for group in order.in_order(groups):
        rows = group.rows
        if time is not None and order.has_ids:
            rows = _once_each(rows[np.argsort(time[rows], kind="stable")], columns, places)
        gaps = (
            np.zeros(len(rows) - 1, bool) if time is None else (np.diff(time[rows]) != 1) & ~ends[rows[:-1]]
        )
        with_gaps += int(gaps.any() if order.has_ids else gaps.sum())
        pieces = np.split(rows, np.flatnonzero(ends[rows[:-1]] | gaps) + 1)
        spans += [Span("", piece, has_start=time is None or time[piece[0]] == 0) for piece in pieces]
    if with_gaps > max(2, MAX_BROKEN * len(spans)):
        detail = (
            f"The rows do not follow each other: steps are missing or out of order in {with_gaps} episodes, "
            "which count as unfinished. Read the whole log, in the order that it was written."
        )
        order.failures.append(Failure("rows_follow", "episodes", detail))
    return order.unbroken(spans), order.failures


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
        raise CheckError(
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
