"""What `mlflow.pyfunc.load_model` gives for a champion. Saved models name this module, so it must stay."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Dict

from rleval import spaces
from rleval.datasets.recoding import comparable
from rleval.errors import InputError, brief
from rleval.policies import load_policy
from rleval.policies.category_names import translated
from rleval.policies.policy import Actor
from rleval.spaces import Space, trees
from rleval.spaces.categorical import Columns, NamedActions, NamedBox, column_order
from rleval.spaces.trees import Array, Tree
from rleval.tracking.registry import ACTION_SPACE


class GreedyActions:
    def __init__(self, folder: Path) -> None:
        policy, saved = load_policy(folder), folder / ACTION_SPACE
        self._space = (
            spaces.from_json(json.loads(saved.read_bytes())) if saved.exists() else policy.action_space
        )
        self.policy = translated(policy, None, self._space, order_is_known=True)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """The most likely action for each of a batch of observations. Categories go in and out by name.

        The input may also be `{"observations": ..., "action_masks": ..., "state": ...}`. A recurrent policy
        needs a `state`, which is None at first, and answers `{"actions": ..., "state": ...}`.
        """
        if self._space is None:
            raise InputError("This policy names no action space. Use rleval.load_policy('models:/...').")
        if not self._is_request(model_input):
            if self.policy.is_recurrent:
                raise InputError(
                    "This policy is recurrent. Pass {'observations': ..., 'state': ...}, with the state that "
                    "the last call returned, or None at the start of the episodes."
                )
            model_input = {"observations": model_input}
        batch = _batch(model_input["observations"], self.policy.observation_space)
        masks, state = model_input.get("action_masks"), model_input.get("state")
        if masks is None and isinstance(batch, dict):
            masks = batch.get("action_mask")
        actor = Actor(self.policy, self._space, "greedy")
        if state is None:
            state = actor.initial_states(trees.count(batch))
        choices, state = actor(batch, state, None if masks is None else np.asarray(masks) != 0)
        actions = choices.sample(np.empty(0))
        if isinstance(self._space, NamedActions):
            actions = np.array(self._space.names, object)[actions]
        return {"actions": actions, "state": state} if self.policy.is_recurrent else actions

    def _is_request(self, given: Any) -> bool:
        """As against a Dict observation, which may have the key `observations` too."""
        if not isinstance(given, dict) or "observations" not in given:
            return False
        space = self.policy.observation_space
        is_observation = isinstance(space, Dict) and set(given) == set(space)
        return (
            set(given) <= {"observations", "action_masks", "state"} and len(given) > 1 and not is_observation
        )


def _batch(given: Any, space: Space | None) -> Tree:
    if not isinstance(space, Columns | NamedBox):
        return trees.apply(_array, given)
    names = list(space.columns) if isinstance(space, Columns) else space.names
    if isinstance(given, dict | pd.DataFrame):
        frame = pd.DataFrame(given)
        given = frame.iloc[:, column_order(list(map(comparable, frame.columns)), names)]
    rows = np.asarray(given, object)
    if rows.shape[1:] != space.shape:
        raise InputError(f"Expected rows of {brief(list(names))}, but the input has shape {rows.shape}.")
    try:
        batch = space.encoded(rows) if isinstance(space, Columns) else rows.astype(space.dtype)
    except (ValueError, TypeError) as error:
        raise InputError(f"Expected rows of {brief(list(names))}: {error}") from error
    if (row := spaces.first_with_nan(batch)) is not None:
        raise InputError(f"Row {row} of the input has an empty cell.")
    return batch


def _array(given: Any) -> Array:
    """Numbers that stand beside text stay numbers."""
    array = np.asarray(given)
    return np.asarray(given, object) if array.dtype.kind == "U" else array


def _load_pyfunc(path: str) -> GreedyActions:
    return GreedyActions(Path(path))
