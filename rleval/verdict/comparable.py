"""Which two sets of episodes can be compared, and which of their episodes are pairs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rleval import spaces
from rleval.config.checks import Term
from rleval.config.perturb import recorded_levels
from rleval.config.playing import stated_mode
from rleval.config.scenarios import NOISE_COLUMNS
from rleval.datasets import Dataset, Origin
from rleval.envs.making import DEFAULT_CAP
from rleval.errors import InputError, brief, not_allowed
from rleval.metrics.result import EvaluationResult, column_for
from rleval.metrics.units import GAME_COLUMNS, require_one_side, units_of
from rleval.runtime import notices
from rleval.spaces.trees import Array

_ONLY_WATCH = ("Monitor", "RecordEpisodeStatistics", "RecordVideo")

_Difference = tuple[Term, str, object, object]
"""What would allow it, what it is called, and the candidate's and the baseline's."""


@dataclass(frozen=True)
class Side:
    """The candidate or the baseline: its scores, and what is known of how they came about."""

    scores: Array
    table: pd.DataFrame | None = None
    dataset: Dataset | None = None

    @property
    def attrs(self) -> dict[Any, Any]:
        return {} if self.table is None else self.table.attrs

    @cached_property
    def origin(self) -> Origin:
        return Origin.model_validate(self.attrs.get("origin", {}))

    @property
    def mode(self) -> str | None:
        played = self.origin.behaviour
        return stated_mode(played.mode, played.epsilon) if played else None

    @property
    def draws_actions(self) -> bool | None:
        """A table from a file shows this by its columns."""
        if self.table is not None and NOISE_COLUMNS[0] in self.table:
            return True
        return self.mode != "greedy" if self.mode else None

    @property
    def is_one_episode(self) -> bool:
        return self.attrs.get("independent") == 1

    @cached_property
    def units(self) -> Array | None:
        """Against opponents, which of the games share a seed."""
        return None if self.table is None else units_of(self.table)

    @property
    def size(self) -> int:
        return len(self.scores if self.units is None else np.unique(self.units))

    def met(self, column: str) -> list[str] | None:
        """The seats or the opponents of its games."""
        if self.table is not None and self.units is not None:
            return sorted(set(map(str, self.table[column])))
        if (seating := self.origin.agents) is None:
            return None
        return ["+".join(seat) for seat in seating.seats] if column == "seat" else []

    @classmethod
    def of(cls, source: Any, metric: str, who: str) -> "Side":
        result = source if isinstance(source, EvaluationResult) else None
        table = result.episodes if result else source if isinstance(source, pd.DataFrame) else None
        if table is not None and table.attrs.get("has_scenarios"):
            raise InputError(
                f"The {who}'s episodes are named scenarios. They were selected, so no interval or verdict "
                f"holds for them. Compare them one by one: `episodes.set_index('scenario')[{metric!r}]`."
            )
        if table is not None:
            known = result.summary.index if result else table.columns
            if (column := column_for(metric, known)) not in known:
                raise InputError(f"metric: {not_allowed(metric, map(str, known))}")
            require_one_side(metric, table)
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
        return cls(scores, table, result.dataset if result else None)


def require_comparable(mine: Side, theirs: Side, metric: str, allowed: Collection[Term]) -> None:
    """Only what both sides record is held against them."""
    for term, what, one, other in _differences(mine, theirs, metric):
        is_allowed = term in allowed or (term == "wrappers" and "env" in allowed)
        if not is_allowed and one is not None and other is not None and one != other:
            raise InputError(
                f"The two differ in their {what}: the candidate has {brief(one)} and the baseline "
                f"{brief(other)}, so the verdict would not be about the policies. If you mean to compare "
                f"them, pass allow_different=[{term!r}], or --allow-different {term} to the command."
            )
    ours, others = mine.origin.opponents, theirs.origin.opponents
    if "env" not in allowed and (
        changed := [name for name in ours if others.get(name, ours[name]) != ours[name]]
    ):
        notices.warn(  # One that holds a random generator changes as it plays, so this is no refusal.
            f"The two met opponents of the same name, but with other weights, code or state: "
            f"{', '.join(changed)}. If those are other policies, the verdict is about them too."
        )


def _differences(mine: Side, theirs: Side, metric: str) -> Iterator[_Difference]:
    one, other = mine.origin, theirs.origin
    both_made = bool(one.env_made and other.env_made)
    ours, others = (each.env_made if both_made else each.env for each in (one, other))
    if ours and others and (both_made or "<" not in f"{ours['id']}{others['id']}"):
        yield "env", "env", ours["id"], others["id"]
        yield "env", "env's kwargs", _kwargs(ours), _kwargs(others)
    if one.env and other.env:
        yield "env", "use of masks", one.env.get("action_masks"), other.env.get("action_masks")
        yield "env", "env's `perturb`", recorded_levels(one.env), recorded_levels(other.env)
        yield "wrappers", "wrappers", _wrappers(one.env), _wrappers(other.env)
    if mine.dataset and theirs.dataset and one.behaviour and other.behaviour:
        for name in ("observation_space", "action_space"):
            pair = getattr(mine.dataset, name), getattr(theirs.dataset, name)
            if None not in pair and not spaces.same_layout(*pair):
                yield "wrappers", name.replace("_", " "), *pair
    for column in GAME_COLUMNS:
        yield "env", f"{column}s", mine.met(column), theirs.met(column)
    yield "env", "agent", one.agent, other.agent
    yield "mode", "mode", mine.mode, theirs.mode
    yield "mode", "drawing of actions", mine.draws_actions, theirs.draws_actions
    if one.agents and other.agents:
        yield "mode", "opponents' mode", one.agents.opponent_mode, other.agents.opponent_mode
    limits = (each.max_episode_steps or (DEFAULT_CAP if each.behaviour else None) for each in (one, other))
    yield "limit", "time limit", next(limits), next(limits)
    if metric == "discounted_return":
        yield "gamma", "gamma", mine.attrs.get("gamma"), theirs.attrs.get("gamma")
    ours, others = (each.attrs.get("metrics", {}).get(metric, {}) for each in (mine, theirs))
    for key in sorted(ours.keys() & others.keys()):
        yield "metric", f"`{key}` of the metric {metric!r}", [ours[key]], [others[key]]


def _kwargs(env: dict[str, Any]) -> dict[str, Any] | None:
    """How an env is drawn makes no other env."""
    return (
        {key: each for key, each in env["kwargs"].items() if key != "render_mode"}
        if "kwargs" in env
        else None
    )


def _wrappers(env: dict[str, Any]) -> list[Any] | None:
    if "wrappers" not in env:
        return None
    return [each for each in env["wrappers"] if each["id"].rpartition(":")[2] not in _ONLY_WATCH]


def independent(mine: Side, theirs: Side) -> tuple[int, int]:
    """Each side's episodes that count. Under an env that repeats its luck, copies count as one."""
    repeats = "repeated" in (mine.origin.luck, theirs.origin.luck)
    one, other = (
        min(each.size, (repeats and each.attrs.get("independent")) or each.size) for each in (mine, theirs)
    )
    return one, other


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
    # Where other seats or opponents are allowed, games are paired within a seed in the order of playing.
    games = [name for name in GAME_COLUMNS if mine.units is not None and theirs.units is not None]
    games = games if all(mine.met(name) == theirs.met(name) for name in games) else []
    keys = ["seed", *noise, *games]
    one, other = (
        side[keys].reset_index(drop=True).sort_values(keys, kind="stable")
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
    if not np.array_equal(one[games].astype(str), other[games].astype(str)):
        raise InputError(
            "The two have the same seeds, but not in the same seats against the same opponents, so their "
            "games are no pairs. Pass just the rows of `episodes` that both have, or compare them unpaired."
        )
    return one.index.to_numpy(), other.index.to_numpy()
