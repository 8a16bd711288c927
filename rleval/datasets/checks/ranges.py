"""Whether the values of a log that names no spaces suit the bounds of the env's or the policy's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rleval.datasets import runs
from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import Failure
from rleval.spaces import Space, choices, trees
from rleval.spaces.trees import Array, Tree

_MAX_EPISODES, _MAX_STEPS, _MAX_BYTES = 500, 5000, 2**24
_MIN_STEPS = 20
_FEW = 0.05


def some_episodes(dataset: Dataset, steps: int) -> Dataset:
    """From all over the log: at least 20 episodes, or as many as have about this many steps."""
    episodes = dataset.with_unfinished
    count = min(_MAX_EPISODES, len(episodes), steps // len(episodes[0]) + 20)
    places = np.sort(np.random.default_rng(0).choice(len(episodes), count, replace=False))
    return dataset.changed(episodes=[], unfinished=list(runs.take(episodes, places)))


def some_steps(dataset: Dataset, field: str) -> Tree:
    """The field, for the same steps whichever it is."""
    episodes = some_episodes(dataset, _MAX_STEPS).with_unfinished
    first = episodes[0].observations if episodes[0].has("observations") else ()
    most = min(_MAX_STEPS, _MAX_BYTES // (1 + sum(leaf[0].nbytes for leaf in trees.leaves(first))) + 1)
    parts = (
        trees.take(getattr(each, field), np.arange(0, len(each), len(each) * len(episodes) // most + 1))
        for each in episodes
    )
    return trees.concatenate(list(parts))


def first_outside(rows: Array, space: "Discrete[Any] | MultiDiscrete[Any] | MultiBinary") -> Array | None:
    sizes, starts = choices(space)
    wrong = ((rows % 1 != 0) | (rows < starts) | (rows >= starts + sizes)).any(axis=1)
    return rows[wrong][0].squeeze() if wrong.any() else None


def of_observations(dataset: Dataset) -> Iterator[Failure]:
    """The dataset has been fitted. Many envs overstep their bounds a little."""
    assert dataset.observation_space is not None
    for name, box, values in _boxes(dataset.observation_space, some_steps(dataset, "observations"), "obs"):
        low, high = box.low.ravel().astype(float), box.high.ravel().astype(float)
        margin = 0.1 * np.where(high - low < 1e30, high - low, 1)
        values = trees.flatten(values)
        outside = ((values < low - margin) | (values > high + margin)).mean(axis=0)
        if len(values) >= _MIN_STEPS and outside.max(initial=0) > 2 * _FEW:
            at = int(outside.argmax())
            yield Failure(
                "observation_units",
                "all",
                f"{name}[{at}] lies outside its bounds, [{low[at]:g}, {high[at]:g}], in "
                f"{outside[at]:.0%} of the steps. Are the log's columns in another order, in other units, "
                "or normalized? If the env does give such values, read the log with "
                "`normalized_observations: false`.",
            )
            return


def _boxes(space: Space, batch: Tree, name: str) -> Iterator[tuple[str, Box, Array]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from _boxes(part, batch[key], f"{name}.{key}")
    elif isinstance(space, Box):
        yield name, space, batch


def of_actions(dataset: Dataset, space: Box) -> Iterator[Failure]:
    """The actions are still as they were logged. Draws from before clipping may lie outside any bounds."""
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    actions = trees.flatten(some_steps(dataset, "actions")).astype(float)
    if not space.is_bounded() or len(actions) < _MIN_STEPS or actions.shape[1] != len(low):
        return
    origin, unit = dataset.origin, np.ones(len(low))
    is_stated, is_unit = origin.normalize_actions is not None, (low == -1).all() and (high == 1).all()
    outside, beyond_one = _outside(actions, low, high), _outside(actions, -unit, unit)
    differs = np.array([low != -1, high != 1])
    if origin.rescales_actions and not is_unit:
        fills_range = (np.logical_or(*_edges(actions, low, high)) & differs).any()
        if not outside and (fills_range or beyond_one > (0.9 if is_stated else 2 * _FEW)):
            yield _of_actions(
                "The actions are taken to be in units of [-1, 1], but they keep to the env's own range, "
                f"{space}, and {beyond_one:.0%} lie outside [-1, 1]. If they are in the env's units, read "
                "the log with `normalize_actions: false`."
            )
        return
    has_densities = dataset.with_unfinished[0].action_logp is not None
    piled, crowded = _edges(actions, -unit, unit)
    fills_unit = not is_stated and ((piled | (crowded & (not has_densities))) & differs).any()
    is_draw = (
        has_densities
        and outside < 0.5
        and not np.any(_edges(actions, actions.min(axis=0), actions.max(axis=0)))
    )
    if not is_unit and not beyond_one and (outside > (0.3 if is_stated or is_draw else _FEW) or fills_unit):
        yield _of_actions(
            f"The actions are taken to be in the env's units, {space}, but they keep to [-1, 1], as in "
            "RLlib's logs and Stable-Baselines3's replay buffers. Read the log with `normalize_actions: "
            "true` to rescale them, or with `false` if they are right."
        )
    elif outside > (0.9 if is_stated or is_draw else _FEW):
        yield _of_actions(
            f"{outside:.0%} of the logged actions lie outside {space}. Are they in other units? If they are "
            "draws from before clipping, read the log with `normalize_actions: false`, and if they are in "
            "units of [-1, 1], with `true`."
        )


def _outside(actions: Array, low: Array, high: Array) -> float:
    """The largest share in one part of the action."""
    margin = 1e-4 * (high - low)
    return float(((actions < low - margin) | (actions > high + margin)).mean(axis=0).max())


def _edges(actions: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """By side and part: whether actions pile up on the bound, and whether they crowd up to it."""
    distance = np.abs(actions - np.array([low, high])[:, None]) / np.maximum(high - low, 1e-12)
    on, near, further = ((distance < reach).sum(axis=1) for reach in (1e-6, 0.05, 0.1))
    return on >= np.maximum(3, near / 10), (near >= 15) & (near > 0.6 * (further - near))


def _of_actions(detail: str) -> Failure:
    return Failure("action_units", "all", detail)
