"""What `mlflow.pyfunc.load_model` gives for a champion. Saved models name this module, so it must stay."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rleval import spaces, trees
from rleval.errors import InputError
from rleval.policies import load_policy
from rleval.policies.policy import Actor
from rleval.tracking.registry import ACTION_SPACE
from rleval.trees import Array


class GreedyActions:
    def __init__(self, folder: Path) -> None:
        self.policy = load_policy(folder)
        saved = folder / ACTION_SPACE
        self._space = (
            spaces.from_json(json.loads(saved.read_bytes())) if saved.exists() else self.policy.action_space
        )

    def predict(self, model_input: Any, params: Any = None) -> Array:
        """The most likely action for each of a batch of observations."""
        if self.policy.is_recurrent or self._space is None:
            raise InputError(
                "This policy needs a state or an action space. Use rleval.load_policy('models:/...')."
            )
        batch = trees.apply(np.asarray, model_input)
        masks = batch["action_mask"] != 0 if isinstance(batch, dict) and "action_mask" in batch else None
        return Actor(self.policy, self._space, "greedy")(batch, None, masks)[0].sample(np.empty(0))


def _load_pyfunc(path: str) -> GreedyActions:
    return GreedyActions(Path(path))
