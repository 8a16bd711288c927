"""Envs that obey reset options."""

import numpy as np
from gymnasium.spaces import Box
from toys import Scripted


class Toll(Scripted):
    """Pays `scale` * (the action - the toll) once. The toll is an option, or else the seed's last digit.

    It keeps a toll for later episodes, and takes it out of the options that it is given.
    """

    def __init__(self, scale=1):
        super().__init__([0], action_space=Box(0, 10, (1,)))
        self.scale, self.toll = scale, None

    def reset(self, *, seed=None, options=None):
        self.toll = (options or {}).pop("toll", self.toll)
        return super().reset(seed=seed)

    def reward(self, action):
        toll = self.seed % 10 if self.toll is None else self.toll
        return self.scale * (float(action[0]) - float(np.sum(toll)))


class Luck(Scripted):
    """Pays the action times (the seed's last digit - 6), so a larger action loses on digits up to 5."""

    def __init__(self, scale=1):
        super().__init__([0], action_space=Box(0, 10, (1,)))
        self.scale = scale

    def reward(self, action):
        return self.scale * float(action[0]) * (self.seed % 10 - 6)
