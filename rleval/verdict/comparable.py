"""Which two sets of episodes can be compared, and which of their episodes are pairs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rleval import spaces
from rleval.config.gate import Term
from rleval.config.playing import stated_mode
from rleval.config.scenarios import NOISE_COLUMNS
from rleval.datasets import Dataset
from rleval.errors import InputError, brief, not_allowed
from rleval.metrics.result import EvaluationResult, column_for
from rleval.rollout.envs import DEFAULT_CAP
from rleval.trees import Array

_Difference = tuple[Term, str, object, object]
"""What would allow it, what it is called, and the candidate's and the baseline's."""


@dataclass(frozen=True)
class Side:
    """The candidate or the baseline: its scores, and what is known of how they came about."""

    scores: Array
    table: pd.DataFrame | None = None
    result: EvaluationResult | None = None

    @classmethod
    def of(cls, source: Any, metric: str, who: str) -> "Side":
        result = source if isinstance(source, EvaluationResult) else None
        table = result.episodes if result else source if isinstance(source, pd.DataFrame) else None
        if table is not None:
            known = result.summary.index if result else table.columns
            if (column := column_for(metric, known)) not in known:
                raise InputError(f"metric: {not_allowed(metric, map(str, known))}")
            source = table[column]
        try:
            scores = np.asarray(source, dtype=float)
        except (TypeError, ValueError):
            raise InputError(
                f"The {who} is {brief(source)}, not an evaluation result or an array of scores."
            ) from None
        if scores.ndim != 1 or not scores.size:
            raise InputError(
                f"The {who} needs one score per episode, but has an array of shape {scores.shape}."
            )
        if undefined := int((~np.isfinite(scores)).sum()):
            raise InputError(
                f"The {who} has no finite {metric} in {undefined} of {scores.size} episodes, and leaving "
                "those out could flatter it. Give the metric a `default`."
            )
        return cls(scores, table, result)


def require_comparable(mine: Side, theirs: Side, metric: str, allowed: Collection[Term]) -> None:
    """Only what both sides record is held against them."""
    for term, what, one, other in _differences(mine, theirs, metric):
        if term not in allowed and one is not None and other is not None and one != other:
            raise InputError(
                f"The two differ in their {what}: the candidate has {brief(one)} and the baseline "
                f"{brief(other)}, so the verdict would not be about the policies. If you mean to compare "
                f"them, pass allow_different=[{term!r}], or --allow-different {term} to the command."
            )


def _differences(mine: Side, theirs: Side, metric: str) -> Iterator[_Difference]:
    if mine.result and theirs.result:
        yield from _of_datasets(mine.result.dataset, theirs.result.dataset)
        one, other = mine.result.measuring, theirs.result.measuring
        if one and other and metric == "discounted_return":
            yield "gamma", "gamma", one.gamma, other.gamma
        if one and other:
            ours, others = (
                next((each.model_dump(mode="json") for each in side.metrics if each.name == metric), {})
                for side in (one, other)
            )
            for key in sorted(ours.keys() & others.keys()):
                yield "metric", f"`{key}` of the metric {metric!r}", [ours[key]], [others[key]]
    yield "env", "env", _env_id(mine), _env_id(theirs)


def _env_id(side: Side) -> str | None:
    """A log from another tool may name its env and no more."""
    if side.result:
        origin = side.result.dataset.origin
        name = (origin.env_made or origin.env or {}).get("id")
        return None if origin.env_made is None and ":" in str(name) else name
    return None if side.table is None else side.table.attrs.get("env")


def _of_datasets(mine: Dataset, theirs: Dataset) -> Iterator[_Difference]:
    one, other = mine.origin, theirs.origin
    if one.env_made and other.env_made:
        yield "env", "env", one.env_made["id"], other.env_made["id"]
        yield "env", "env's kwargs", _kwargs(one.env_made), _kwargs(other.env_made)
    if one.env and other.env:
        ids = f"{one.env['id']}{other.env['id']}"
        if "<" not in ids and not (one.env_made and other.env_made):
            yield "env", "env", one.env["id"], other.env["id"]
        if one.env["id"] == other.env["id"]:
            yield "env", "env's kwargs", _kwargs(one.env), _kwargs(other.env)
        for key in ("wrappers", "action_masks"):
            yield "env", f"env's {key}", one.env.get(key), other.env.get(key)
    for name in ("observation_space", "action_space"):
        ours, others = getattr(mine, name), getattr(theirs, name)
        if one.behaviour and other.behaviour and not spaces.same_layout(ours, others):
            yield "env", name.replace("_", " "), ours, others
    if one.behaviour and other.behaviour:
        modes = (stated_mode(each.mode, each.epsilon) for each in (one.behaviour, other.behaviour))
        yield "mode", "mode", next(modes), next(modes)
    limits = (each.max_episode_steps or (DEFAULT_CAP if each.behaviour else None) for each in (one, other))
    yield "limit", "time limit", next(limits), next(limits)


def _kwargs(env: dict[str, Any]) -> dict[str, Any]:
    """How an env is drawn makes no other env."""
    return {key: value for key, value in env.get("kwargs", {}).items() if key != "render_mode"}


def pairs_of(mine: Side, theirs: Side) -> tuple[Array, Array]:
    """The places of the pairs on each side: the same reset seed and action noise, or else the same place."""
    if len(mine.scores) != len(theirs.scores):
        raise InputError(
            f"{len(mine.scores)} scores cannot be paired with {len(theirs.scores)}. Compare them unpaired, "
            "or pass just the rows of `episodes` that both have."
        )
    if mine.table is None or theirs.table is None or not ("seed" in mine.table and "seed" in theirs.table):
        return np.arange(len(mine.scores)), np.arange(len(theirs.scores))
    noise = [name for name in NOISE_COLUMNS if name in mine.table and name in theirs.table]
    one, other = (
        side[["seed", *noise]].reset_index(drop=True).sort_values(["seed", *noise], kind="stable")
        for side in (mine.table, theirs.table)
    )
    if one["seed"].hasnans or other["seed"].hasnans or list(one["seed"]) != list(other["seed"]):
        raise InputError(
            "The two do not have the same seeds, so their episodes cannot be paired. Evaluate both with one "
            "seed, or compare them unpaired."
        )
    if not np.array_equal(one[noise].fillna(-1), other[noise].fillna(-1)):
        raise InputError(
            "The two have the same reset seeds, but drew their actions with other random numbers, so their "
            "episodes are no pairs. Play the same episodes with `scenarios=`, or compare them unpaired."
        )
    return one.index.to_numpy(), other.index.to_numpy()
