"""A night for the crash tests, as a user would write it. They copy this file beside their config.

It writes a line for each episode that it starts, and fails or dies when a file tells it to.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np

import rleval

WORTH = 1.0


def _note(name):
    return Path(os.environ.get("MISHAPS_IN", ".")) / name


class Walk(gymnasium.Env):
    """Ten noisy steps, each of which pays the action."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prices=None):
        self.worth = WORTH * (float(Path(prices).read_text()) if prices else 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        with _note("resets").open("a") as file:
            file.write(f"{os.getpid()}\n")
        if _note("limit").exists() and _note("resets").read_text().count("\n") > int(
            _note("limit").read_text()
        ):
            raise ConnectionError("the simulator is away")
        with suppress(FileNotFoundError):
            if _note("resets").read_text().count("\n") >= int(_note("die").read_text()):
                _note("die").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        reward = self.worth * action + 0.1 * self.np_random.normal()
        return self.observe(), reward, self.steps == 10, False, {"step": self.steps}

    def observe(self):
        return self.np_random.normal(size=2).astype(np.float32)


def leaning(share):
    return rleval.load_policy(lambda batch: np.tile([1 - share, share], (len(batch), 1)), output="probs")


coin = leaning(0.5)


def train(context):
    with _note("trainings").open("a") as file:
        file.write(".")
    for step, share in enumerate(context.config.hyperparameters["shares"], start=1):
        yield step, leaning(share)
