"""What RLlib's formats share: batches of steps in columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rleval.config.dataset import Reading
from rleval.datasets import infos
from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import no_such_agent
from rleval.errors import InputError, not_allowed
from rleval.runtime import files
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
    agents: Array | None = None
    """The name or the number of each row's agent, where the log has them."""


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


class Choice:
    """The rows of the policy and the agent that `reading` asks for."""

    def __init__(self, reading: Reading, source: Path) -> None:
        self._policy_id, self._agent, self._source = reading.policy_id, reading.agent, source
        self._agents: dict[str, set[str]] = {}
        """By policy, the agents that it plays."""

    def of(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        policies: dict[str, None] = {}
        for batch in batches:
            present = [] if batch.agents is None else list(map(str, np.unique(batch.agents)))
            self._agents.setdefault(batch.policy, set()).update(present)
            if self._agent is not None:
                if self._agent not in present:
                    continue
                rows = np.flatnonzero(np.asarray(batch.agents, str) == self._agent)
                batch = replace(batch, columns=trees.take(batch.columns, rows), agents=None)
            policies[batch.policy] = None
            if self._policy_id == batch.policy or (self._policy_id is None and len(policies) == 1):
                yield batch
        self._check(list(policies))

    def noted_in(self, dataset: Dataset) -> Dataset:
        """Once all the batches are read."""
        chosen = self._agents[self._policy_id] if self._policy_id else self._everyone
        names = sorted(chosen if self._agent is None else [self._agent], key=files.natural_order)
        if self._agent is None and len(self._everyone) < 2:
            return dataset
        whose = {"agent": names[0]} if len(names) == 1 else {"pooled_agents": tuple(names)}
        return dataset.changed(origin=dataset.origin.model_copy(update=whose))

    @property
    def _everyone(self) -> set[str]:
        return {agent for agents in self._agents.values() for agent in agents}

    def _check(self, policies: list[str]) -> None:
        if not self._agents:
            raise InputError(f"{self._source} holds no steps: it is empty, or line 1 is cut off.")
        if self._agent is not None and not policies:
            raise InputError(no_such_agent(self._agent, sorted(self._everyone) or ["one, with no name"]))
        if self._policy_id is None and len(policies) > 1:
            agents = ", ".join(sorted(self._everyone)) if self._agent is None else ""
            raise InputError(
                f"The log holds several policies. Choose one as `policy_id`: {', '.join(policies)}."
                + f" Or choose one of its agents as `agent`: {agents}." * bool(agents)
            )
        if self._policy_id is not None and self._policy_id not in policies:
            played = "" if self._agent is None else f" Only those play the agent {self._agent!r}."
            raise InputError(f"policy_id: {not_allowed(self._policy_id, policies)}{played}")


def ended(columns: Columns) -> Array:
    return np.asarray(np.any([columns[name][:] for name in FLAGS if name in columns], axis=0))


def differing(one: Tree, other: Tree) -> Array:
    """For each row of two batches of one form, whether they differ in it."""
    unequal = trees.leaves(trees.apply(np.not_equal, one, other))
    return np.asarray(np.any([leaf.any(axis=tuple(range(1, leaf.ndim))) for leaf in unequal], axis=0))
