"""The problems of the off-policy benchmark: target policies, logs, and true values."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import rleval
from rleval.runtime.threads import one_thread

TRUTH_EPISODES = 1000


@dataclass(frozen=True)
class Problem:
    name: str
    env: Any
    targets: tuple
    behaviour: Any
    gamma: float = 0.99
    mode: str = "sample"
    epsilon: float = 0.0
    episodes: int = 300
    exact: tuple | None = None
    labels: tuple | None = None
    """Where given, each target is reported by itself."""

    def log(self, seed):
        return _log(self.behaviour, self.env, self.episodes, self.epsilon, seed)

    def truths(self):
        """The value of each target, and the standard error of that."""
        if self.exact:
            return [(value, 0.00005) for value in self.exact]  # They are rounded.
        returns = [
            [np.polyval(rewards[::-1], self.gamma) for rewards in _rewards(target, self.env, self.mode)]
            for target in self.targets
        ]
        return [(np.mean(each), np.std(each, ddof=1) / np.sqrt(len(each))) for each in returns]


@cache
def _log(policy, env, episodes, epsilon, seed):
    return rleval.collect(policy, env, duration=episodes, epsilon=epsilon, seed=seed)


@cache
def _rewards(policy, env, mode):
    played = rleval.collect(policy, env, duration=TRUTH_EPISODES, mode=mode, seed=10**6)
    return [episode.rewards for episode in played]


def ppo_checkpoints(env, steps, count, folder):
    """Stable-Baselines3's PPO at its defaults, saved at even distances."""
    paths = [Path(folder) / f"{env}_{steps * (place + 1) // count}_steps.zip" for place in range(count)]
    if not paths[-1].exists():
        from stable_baselines3 import PPO
        from stable_baselines3.common.callbacks import CheckpointCallback

        with one_thread():
            saver = CheckpointCallback(steps // count, str(folder), env)
            PPO("MlpPolicy", env, seed=0, device="cpu").learn(steps, saver)
    return tuple(map(rleval.load_policy, paths))


def cartpole(folder):
    targets = ppo_checkpoints("CartPole-v1", 30_000, 10, folder)
    return [
        Problem(name, "CartPole-v1", targets, targets[4], gamma, mode, epsilon=0.1)
        for name, gamma, mode in [
            ("1 CartPole", 0.99, "sample"),
            ("2 CartPole, gamma 1", 1.0, "sample"),
            ("2 CartPole, greedy", 0.99, "greedy"),
            ("2 CartPole, gamma 1, greedy", 1.0, "greedy"),
        ]
    ]


class CliffWalk(gymnasium.Env):
    """A 4x12 grid whose bottom row is wall, but for the start at its left and the goal at its right."""

    observation_space, action_space = Discrete(48), Discrete(4)  # Up, right, down, left.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = 36, 0
        return self.cell, {}

    def step(self, action):
        row, column = divmod(self.cell, 12)
        row, column = row + (-1, 0, 1, 0)[action], column + (0, 1, 0, -1)[action]
        if 0 <= row < 4 and 0 <= column < 12 and not 36 < 12 * row + column < 47:
            self.cell = 12 * row + column
        self.steps += 1
        return self.cell, 10.0 if self.cell == 47 else -1.0, self.cell == 47, self.steps == 200, {}


def _cliff_policy(randomness):
    base = np.tile([0, 0.5, 0.5, 0], (48, 1))
    base[24:36], base[11::12], base[36] = [0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0]
    table = (1 - randomness) * base + randomness / 4
    return rleval.load_policy(lambda cells: table[cells], output="probs")


gymnasium.register("CliffWalk-v0", CliffWalk, max_episode_steps=200)


def cliff_walk(folder):
    exact = {0.2: -6.3439, 0.5: -17.5239, 0.8: -48.2867}
    targets = tuple(map(_cliff_policy, exact))
    return [
        Problem(
            f"3 Cliff walk, log {share}",
            "CliffWalk-v0",
            targets,
            log,
            episodes=64,
            exact=(*exact.values(),),
            labels=(*exact,),
        )
        for share, log in zip(exact, targets, strict=True)
    ]


def _swing_up(skill, noise):
    """Pumps energy until the pendulum can be caught. The less its skill, the less torque it uses."""

    def gaussian(observations):
        cos, sin, speed = observations.T
        energy = speed**2 / 2 + 15 * (cos - 1)
        pump, catch = -np.tanh(speed * energy / 4) * 2, -(10 * np.arctan2(sin, cos) + 2 * speed)
        return skill * np.clip(np.where(cos > 0.85, catch, pump), -2, 2)[:, None], noise

    return rleval.load_policy(gaussian, output="gaussian")


def pendulum(folder):
    targets = tuple(_swing_up(skill, 0.2) for skill in (0.05, 0.15, 0.25, 0.4, 0.6, 1.0))
    behaviour = _swing_up(0.25, 0.6)
    return [
        Problem("4 Pendulum", "Pendulum-v1", targets, behaviour),
        Problem("4 Pendulum, greedy", "Pendulum-v1", targets, behaviour, mode="greedy"),
    ]


def _swinging(gain):
    """Leans towards a torque along the elbow's motion, which adds energy."""
    return rleval.load_policy(lambda seen: gain * np.outer(np.tanh(seen[:, 5]), [-1, 0, 1]), output="logits")


def acrobot(folder):
    targets = tuple(map(_swinging, (0.3, 0.6, 1, 1.5, 2.5, 5)))
    return [Problem("5 Acrobot", "Acrobot-v1", targets, targets[2], epsilon=0.1)]


FAMILIES = {"cartpole": cartpole, "cliff": cliff_walk, "pendulum": pendulum, "acrobot": acrobot}
