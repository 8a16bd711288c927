"""A Gymnasium vector env, made to look the same under each autoreset mode."""

from collections.abc import Mapping
from typing import Any, NamedTuple, assert_never

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space

from rleval import spaces
from rleval.datasets import infos
from rleval.datasets.episode import Info
from rleval.envs.batched import as_numpy
from rleval.envs.making import VectorEnv
from rleval.envs.masks import flat_mask
from rleval.errors import InputError, RlevalError, brief
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

_FINAL = ("final_obs", "_final_obs", "final_info", "_final_info")


class Outcome(NamedTuple):
    """What one step gave the rows that were asked about. Nothing in it belongs to a following episode."""

    observations: Tree
    rewards: Array
    terminated: Array
    truncated: Array
    infos: list[Info] | None


class Vector:
    """`rows` are the sub-envs whose episodes count. The others go on playing, unwatched."""

    masks: Array | None
    """For each sub-env, the actions that the next step allows."""

    def __init__(self, env: VectorEnv, obeys_masks: bool) -> None:
        self._env, self.count = env, env.num_envs
        # ale-py writes its mode into the base class's metadata, where it would pass for any other env's.
        is_inherited = env.metadata is gymnasium.vector.VectorEnv.metadata
        try:
            self._mode = AutoresetMode(
                (vars(env.unwrapped) if is_inherited else env.metadata).get("autoreset_mode")
            )
        except ValueError:
            raise InputError(
                f"The vector env {type(env.unwrapped).__name__} must say when it resets, or an episode's end "
                "cannot be told from the next one's start. Set its metadata['autoreset_mode'] to a "
                "gymnasium.vector.AutoresetMode."
            ) from None
        self._copy_batch = spaces.copier(batch_space(env.single_observation_space, self.count))
        self._layout = spaces.layout(env.single_observation_space)
        self._copy_one = spaces.copier(env.single_observation_space)
        self._reads_masks = obeys_masks and not isinstance(env.single_action_space, Box)

    def reset(self, seed: int) -> tuple[Tree, list[Info] | None]:
        returned = self._env.reset(seed=seed)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise RlevalError(f"reset returned {brief(returned)}, not Gymnasium's (observation, info)")
        observations, inner = self._copy(returned[0]), self._env.unwrapped
        self._asks_sub_envs = isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
            inner.call("has_wrapper_attr", "action_masks")
        )
        self.masks = self._read_masks(observations, returned[1])
        return observations, self._split(returned[1], np.arange(self.count))

    def step(self, actions: Array, rows: Array) -> Outcome:
        returned, rewards, terminated, truncated, info = self._env.step(actions.copy())
        observations = self._copy(returned)
        terminated, truncated = (
            self._column(terminated, "terminated", bool),
            self._column(truncated, "truncated", bool),
        )
        self.masks = self._read_masks(observations, info)
        outcome = Outcome(
            trees.take(observations, rows),
            self._column(rewards, "reward", float)[rows],
            terminated[rows],
            truncated[rows],
            self._split(info, rows),
        )
        match self._mode:
            case AutoresetMode.NEXT_STEP:
                return outcome
            case AutoresetMode.SAME_STEP:
                return self._with_finals(outcome, info, rows)
            case AutoresetMode.DISABLED:
                self._reset_some(terminated | truncated, observations, rows)
                return outcome
            case _:
                assert_never(self._mode)

    def _copy(self, observations: Tree) -> Tree:
        """With a Dict's keys in the order of the single space. The batched space sorts them."""
        return trees.apply(lambda _, batch: batch, self._layout, self._copy_batch(observations))

    def _column(self, values: Any, what: str, dtype: type) -> Array:
        column: Array = np.asarray(values, dtype)
        if column.size != self.count:
            raise RlevalError(
                f"`{what}` has shape {column.shape}, but must have one entry for each of {self.count} envs"
            )
        return column.reshape(-1)

    def _with_finals(self, outcome: Outcome, info: Mapping[Any, Any], rows: Array) -> Outcome:
        """Where an episode has ended, the step's own observation and info are those of the next reset."""
        ended = np.flatnonzero(outcome.terminated | outcome.truncated)
        if not ended.size:
            return outcome
        for key in ("final_obs", "final_info") if outcome.infos else ("final_obs",):
            if key not in info:
                raise InputError(f"the env resets in the same step, so its info must have `{key}`")
        final = info["final_obs"]
        for place, row in zip(ended.tolist(), rows[ended].tolist(), strict=True):
            last = self._copy_one(trees.take(final, row))
            for batch, value in zip(trees.leaves(outcome.observations), trees.leaves(last), strict=True):
                batch[place] = value
        last_infos = self._values(info.get("final_info", {}), rows[ended])
        if outcome.infos is None and not any(last_infos):
            return outcome
        step_infos = outcome.infos or [{} for _ in rows]
        for place, last_info in zip(ended.tolist(), last_infos, strict=True):
            step_infos[place] = last_info
        return outcome._replace(infos=step_infos)

    def _reset_some(self, ended: Array, observations: Tree, rows: Array) -> None:
        """An env that does not reset by itself may refuse to step on after an end."""
        if not ended.any():
            return
        returned, info = self._env.reset(options={"reset_mask": ended.copy()})
        after, others = self._copy(returned), rows[~ended[rows]]
        if not trees.equal(trees.take(observations, others), trees.take(after, others)):
            raise InputError("reset(options={'reset_mask': ...}) also changed envs that the mask leaves out")
        if (masks := self._read_masks(after, info)) is not None:
            self.masks = np.where(ended[:, None], masks, True if self.masks is None else self.masks)

    def _split(self, info: Any, rows: Array) -> list[Info] | None:
        if not isinstance(info, Mapping):
            raise RlevalError(
                f"the info is {brief(info)}, not a dict with an entry for each env under each key"
            )
        own = {key: value for key, value in info.items() if key not in _FINAL}
        return self._values(own, rows) if own else None

    def _values(self, batched: Any, rows: Array) -> list[Any]:
        """Copies of some sub-envs' parts. Beside `key`, Gymnasium has `_key` say which sub-envs have it."""
        if isinstance(batched, Mapping):
            split: list[Info] = [{} for _ in range(len(rows))]
            for key, value in batched.items():
                if (
                    isinstance(key, str)
                    and key.startswith("_")
                    and key[1:] in {str(each) for each in batched}
                ):
                    continue
                present = batched.get(f"_{key}")
                places = (
                    np.arange(len(rows)) if present is None else np.flatnonzero(np.asarray(present)[rows])
                )
                for place, part in zip(places.tolist(), self._values(value, rows[places]), strict=True):
                    split[place][key] = part
            return split
        batched = np.asarray(batched) if hasattr(batched, "__array__") else batched
        if isinstance(batched, np.ndarray) and batched.shape[:1] == (self.count,):
            return list(map(infos.snapshot, batched[rows]) if batched.dtype.hasobject else batched[rows])
        if isinstance(batched, list | tuple) and len(batched) == self.count:
            return [infos.snapshot(batched[row]) for row in rows.tolist()]
        return [infos.snapshot(batched) for _ in range(len(rows))]

    def _read_masks(self, observations: Tree, info: Mapping[Any, Any]) -> Array | None:
        if not self._reads_masks:
            return None
        inner: Any = self._env.unwrapped
        found = (
            list(inner.call("action_masks")) if self._asks_sub_envs else getattr(inner, "action_masks", None)
        )
        present = None
        if callable(found):
            found = found()
        found = as_numpy(found)
        if found is None and isinstance(info, Mapping):
            found, present = info.get("action_mask"), info.get("_action_mask")
        if found is None and isinstance(observations, dict):
            found = observations.get("action_mask")
        if found is None:
            return None
        if isinstance(found, tuple):
            masks = trees.flatten(trees.apply(np.asarray, found)).astype(bool)
        elif isinstance(found, list) or np.asarray(found).dtype.hasobject:
            width = spaces.choices(self._env.single_action_space)[0].sum()  # type: ignore[arg-type]
            masks = np.array([np.ones(width, bool) if each is None else flat_mask(each) for each in found])
        else:
            masks = np.array(found, bool).reshape(self.count, -1)
        if present is not None:
            masks[~np.asarray(present, bool)] = True
        return masks
