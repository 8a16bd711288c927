"""What `mlflow.pyfunc.load_model` gives for a champion. Saved models name this module, so it must stay."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from rleval import spaces, trees
from rleval.errors import InputError
from rleval.policies import load_policy
from rleval.policies.policy import Actor
from rleval.tracking.registry import ACTION_SPACE


class GreedyActions:
    def __init__(self, folder: Path) -> None:
        self.policy = load_policy(folder)
        saved = folder / ACTION_SPACE
        self._space = (
            spaces.from_json(json.loads(saved.read_bytes())) if saved.exists() else self.policy.action_space
        )

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """The most likely action for each of a batch of observations.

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
        batch = trees.apply(np.asarray, model_input["observations"])
        masks, state = model_input.get("action_masks"), model_input.get("state")
        if masks is None and isinstance(batch, dict):
            masks = batch.get("action_mask")
        actor = Actor(self.policy, self._space, "greedy")
        if self.policy.is_recurrent and state is None:
            state = trees.stack([actor.initial_state()] * trees.count(batch))
        choices, state = actor(batch, state, None if masks is None else np.asarray(masks) != 0)
        actions = choices.sample(np.empty(0))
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


def _load_pyfunc(path: str) -> GreedyActions:
    return GreedyActions(Path(path))
