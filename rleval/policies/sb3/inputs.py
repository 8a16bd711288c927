"""Models that normalise observations, and then stack or flatten them as the VecEnv did in training."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from rleval.config.fields import Mode
from rleval.policies.normalization import Statistics
from rleval.policies.policy import takes_masks
from rleval.spaces import Space
from rleval.spaces.frames import Frames
from rleval.spaces.trees import Array, Tree


def frame_of(stacked: Space, count: int) -> Space:
    """The space of one normalised frame. Such frames are floats, so they are joined on the last axis."""
    if isinstance(stacked, Dict):
        return Dict([(key, frame_of(part, count)) for key, part in stacked.items()])
    *others, last = stacked.shape or (0,)
    return Box(-np.inf, np.inf, (*others, last // count), np.float32)


class NormalizedModel:
    """Normalises the observations for a model that does not do so itself."""

    def __init__(self, model: Any, statistics: Statistics | None) -> None:
        self.model, self.statistics, self._takes_masks = model, statistics, takes_masks(model)

    def __call__(self, observations: Tree, *state: Tree, masks: Array | None = None) -> Any:
        if self.statistics is not None:
            observations = self.statistics.normalize_obs(observations)
        return self.model(observations, *state, **({"masks": masks} if self._takes_masks else {}))

    def ready_to_act(self, mode: Mode) -> "NormalizedModel":
        ready = copy.copy(self)
        if hasattr(self.model, "ready_to_act"):
            ready.model = self.model.ready_to_act(mode)
        return ready


class RecurrentNormalizedModel(NormalizedModel):
    def initial_state(self) -> Tree:
        return self.model.initial_state()


class StackedModel:
    """Normalises, then stacks frames. No env wrapper can do this, as the padding is 0 after normalising.

    Its state is the stack, and then the state of the network, if that has one.
    """

    def __init__(self, model: Any, statistics: Statistics, frame: Space, count: int) -> None:
        self.model, self.statistics, self._frames = model, statistics, Frames(frame, count)
        self.sampling_note = getattr(model, "sampling_note", None)

    def initial_state(self) -> Tree:
        own = [self.model.initial_state()] if hasattr(self.model, "initial_state") else []
        return self._frames.empty(), *own

    def __call__(self, observations: Tree, state: Tree) -> tuple[Any, Tree]:
        stack = self._frames.pushed(state[0], self.statistics.normalize_obs(observations))
        if len(state) == 1:
            return self.model(stack), (stack,)
        outputs, own = self.model(stack, state[1])
        return outputs, (stack, own)


class GoalModel:
    """The HER class of release 1.0 showed its network the observation and the goal as one vector."""

    def __init__(self, model: Any, statistics: Statistics | None) -> None:
        self.model, self.statistics = model, statistics

    def __call__(self, observations: Tree) -> Any:
        if self.statistics is not None:
            observations = self.statistics.normalize_obs(observations)
        return self.model(np.concatenate([observations["observation"], observations["desired_goal"]], -1))

    def unmet_need(self, what: str, space: Space) -> str | None:
        has_goal = isinstance(space, Dict) and {"observation", "desired_goal"} <= set(space)
        return None if has_goal else "in a Dict with `observation` and `desired_goal`"
