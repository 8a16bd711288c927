"""What `mlflow.pyfunc.load_model` gives for a champion. Saved models name this module, so it must stay."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Dict

from rleval import spaces
from rleval.datasets.failures import no_such_agent
from rleval.datasets.recoding import comparable
from rleval.errors import InputError, brief
from rleval.policies import Policy, Team, load_policy
from rleval.policies.category_names import translated
from rleval.policies.policy import Actor
from rleval.spaces import Space, trees
from rleval.spaces.categorical import Columns, NamedActions, NamedBox, column_order
from rleval.spaces.trees import Array, Tree
from rleval.tracking.model_files import ACTION_SPACE


class GreedyActions:
    """The champion of an env with several agents has a Dict of action spaces, by agent."""

    def __init__(self, folder: Path) -> None:
        self.policy, saved = load_policy(folder), folder / ACTION_SPACE
        space = spaces.from_json(json.loads(saved.read_bytes())) if saved.exists() else None
        self._spaces = dict(space.items()) if isinstance(space, Dict) else {}
        self._players: dict[str, _Player] = {}
        self._shared = None
        if not isinstance(self.policy, Team):
            first = next(iter(self._spaces.values()), space)
            if all(each == first for each in self._spaces.values()):
                self._shared = _Player(self.policy, first)
                self.policy = self._shared.policy

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """The most likely action for each of a batch of observations. Categories go in and out by name.

        The input may also be `{"observations": ..., "action_masks": ..., "state": ...}`. A recurrent policy
        needs a `state`, which is None at first, and answers `{"actions": ..., "state": ...}`. With several
        agents the input is a dict of these by agent, and so is the answer.
        """
        is_dict = isinstance(model_input, dict)
        if self._shared and not (is_dict and any(str(agent) in self._spaces for agent in model_input)):
            return self._shared.act(model_input)
        if not is_dict:
            agents = ", ".join(self._spaces or getattr(self.policy, "members", ()))
            raise InputError(f"This model plays several agents. Pass a dict of batches by agent. ({agents})")
        return {agent: self._player(str(agent)).act(own) for agent, own in model_input.items()}

    def _player(self, agent: str) -> "_Player":
        if self._spaces and agent not in self._spaces:
            raise InputError(no_such_agent(agent, self._spaces))
        if agent not in self._players:
            policy = self.policy.member(agent) if isinstance(self.policy, Team) else self.policy
            self._players[agent] = _Player(policy, self._spaces.get(agent))
        return self._players[agent]


class _Player:
    def __init__(self, policy: Policy, space: Space | None) -> None:
        self._space = policy.action_space if space is None else space
        self.policy = translated(policy, None, self._space, order_is_known=True)

    def act(self, model_input: Any) -> Any:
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
