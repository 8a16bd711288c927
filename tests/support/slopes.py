"""An env whose start decides which policy loses, and which can be filmed."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

STEPS = 4


class Slope(gymnasium.Env):
    """Observes its steepness, the step, and how far it has come. Action 1 moves it, and pays 1."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = Box(0, STEPS, (3,)), Discrete(2)

    def __init__(self, render_mode=None, camera="works"):
        self.render_mode, self.camera = render_mode, camera

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.random(), 0, 0], np.float32)
        return self.state.copy(), {"ground": "<b>ice$</b>" if self.state[0] < 0.1 else "rock"}

    def step(self, action):
        self.state[1:] += 1, action
        return self.state.copy(), float(action), self.state[1] == STEPS, False, {}

    def render(self):
        if self.camera == "crashes":
            os._exit(1)
        picture = np.zeros((20, 10 * (STEPS + 1), 3), np.uint8)
        picture[:, 10 * int(self.state[2]) :][:, :10] = 255
        return picture


def climbs(observations):
    return np.ones(len(observations), int)


def stalls(observations):
    """Stops at step 2 where it is steep, and at step 3 on ice."""
    steepness, step = observations[:, 0], observations[:, 1]
    return 1 - ((steepness > 0.8) & (step >= 2) | (steepness < 0.1) & (step >= 3))
