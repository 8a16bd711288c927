"""A slippery corridor that pays 10 at its far end and nothing before, and two policies for it."""

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    def __init__(self, length=8, slip=0.2):
        self.length, self.slip = length, slip
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (1,))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self._observation(), {}

    def step(self, action):
        slipped = self.np_random.random() < self.slip
        self.position = max(self.position + (1 if bool(action) != slipped else -1), 0)
        arrived = self.position == self.length
        return self._observation(), 10.0 if arrived else 0.0, arrived, False, {"slipped": slipped}

    def _observation(self):
        return np.array([self.position / self.length], np.float32)


def hesitant(observations):
    return np.tile([0.4, 0.6], (len(observations), 1))


def eager(observations):
    return np.tile([0.1, 0.9], (len(observations), 1))
