"""The Parquet logs of RLlib's new API stack, with a row per episode: its state, in msgpack."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rleval import spaces
from rleval.config.dataset import Reading
from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import errors_at
from rleval.datasets.fitting import fitted
from rleval.datasets.formats import arrow
from rleval.datasets.formats.rllib import episodes, steps
from rleval.datasets.formats.rllib.arrays import from_msgpack, from_text
from rleval.datasets.formats.rllib.steps import PROBABILITIES, Batch, Columns
from rleval.errors import InputError
from rleval.spaces import Space, trees
from rleval.spaces.trees import Tree

_SPACES = ("_observation_space", "_action_space")

Stated = dict[str, tuple[str, list[Any]]]
"""For each policy: the place of its first row, and the two spaces as that row describes them."""


def episode_id(episode: object, agent: object) -> str:
    return str(episode) if agent is None else f"{episode}/{agent}"


def read(paths: Sequence[Path], reading: Reading) -> Dataset:
    stated: Stated = {}
    choice = steps.Choice(reading, paths[0])
    batches = choice.of(_batches(paths, stated))
    first = next(batches)
    dataset = choice.noted_in(episodes.dataset(chain([first], batches), reading))
    place, described = stated[first.policy]
    with errors_at(place):
        observation_space, action_space = map(_space, described)
        # A connector may have reshaped the observations, and the space is then not theirs.
        shapes = trees.row_shapes(first.columns["obs"])
        if (
            observation_space is not None
            and trees.apply(np.shape, spaces.layout(observation_space)) != shapes
        ):
            observation_space = None
        return fitted(dataset, observation_space, action_space)


def _batches(paths: Sequence[Path], stated: Stated) -> Iterator[Batch]:
    seen: set[bytes] = set()
    for path in paths:
        cells = chain.from_iterable(each["item"].to_pylist() for each in arrow.pieces(path))
        for row, cell in enumerate(cells):
            place = f"{path}, row {row}"
            with errors_at(place):
                state = _state(cell)
                if (content := hashlib.blake2b(cell, digest_size=16).digest()) in seen:
                    continue
                seen.add(content)
                policy = str(state.get("module_id") or steps.DEFAULT_POLICY)
                described = [state.get(name) for name in _SPACES]
                if stated.setdefault(policy, (place, described))[1] != described:
                    raise InputError(f"its spaces differ from those of {stated[policy][0]}")
                columns = _columns(state)
            if columns:
                agent = state.get("agent_id")
                agents = None if agent is None else np.full(len(columns["rewards"]), str(agent))
                yield Batch(path, place, policy, columns, agents)


def _state(cell: bytes) -> Any:
    try:
        return from_msgpack(cell)
    except (msgpack.UnpackException, ValueError) as error:
        raise InputError(f"it is not an episode in msgpack ({error!r})") from error


def _columns(state: dict[str, Any]) -> Columns | None:
    def items(buffer: dict[str, Any]) -> Any:
        if buffer.get("finalized") and not isinstance(buffer["data"], list):
            return trees.take(buffer["data"], slice(buffer["lookback"], None))
        return buffer["data"][buffer["lookback"] :]

    def stacked(buffer: dict[str, Any]) -> Tree:
        found = items(buffer)
        return _stacked(found, buffer.get("space")) if isinstance(found, list) else found

    rewards = stacked(state["rewards"])
    if not len(rewards):
        return None
    observed, logged = stacked(state["observations"]), steps.info_column(items(state["infos"]))
    last = np.arange(len(rewards)) == len(rewards) - 1
    outputs = state.get("extra_model_outputs") or {}
    return steps.checked(
        {
            "eps_id": np.full(len(rewards), episode_id(state["id_"], state.get("agent_id")), object),
            "t": state["t_started"] + np.arange(len(rewards)),
            "obs": trees.take(observed, slice(-1)),
            "new_obs": trees.take(observed, slice(1, None)),
            "actions": stacked(state["actions"]),
            "rewards": rewards,
            "terminateds": last & bool(state["is_terminated"]),
            "truncateds": last & bool(state["is_truncated"]),
            "infos": logged[:-1],
            "new_infos": logged[1:],
        }
        | {name: stacked(outputs[name]) for name in PROBABILITIES if name in outputs}
    )


def _stacked(members: list[Any], described: Any) -> Tree:
    """Only the space tells a tuple from an array, since msgpack may write either as a list."""
    parts = (described or {}).get("spaces")
    if members and isinstance(members[0], dict):
        return {key: _stacked([each[key] for each in members], parts and parts[key]) for key in members[0]}
    if members and isinstance(members[0], list) and isinstance(parts, list):
        return tuple(_stacked([each[place] for each in members], part) for place, part in enumerate(parts))
    return np.array(members)


def _space(described: Any) -> Space | None:
    """None for a kind that only RLlib has."""
    match described:
        case {"space": "box", "low": low, "high": high, "dtype": dtype}:
            return Box(from_text(low), from_text(high), dtype=np.dtype(dtype).type)
        case {"space": "discrete", "n": int(size)} if size > 0:
            return Discrete(size, start=int(described.get("start", 0)))
        case {"space": "multi-discrete", "nvec": sizes}:
            return MultiDiscrete(from_text(sizes))
        case {"space": "multi-binary", "n": size}:
            return MultiBinary(size)
        case {"space": "dict", "spaces": dict(parts)}:
            found: dict[str, Any] = {key: _space(part) for key, part in parts.items()}
            return None if any(part is None for part in found.values()) else Dict(list(found.items()))
        case {"space": "tuple", "spaces": list(parts)}:
            members: list[Any] = list(map(_space, parts))
            return None if any(part is None for part in members) else Tuple(members)
    return None
