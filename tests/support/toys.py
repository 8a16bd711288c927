"""Envs, policies and logs whose right answers can be worked out by hand."""

import json
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.special import softmax

import rleval

DATA = Path(__file__).parents[1] / "data"
ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent


def reference(path):
    return json.loads((DATA / path).read_text())


class Scripted(gymnasium.Env):
    """Gives these rewards and infos in turn, and then terminates. It observes the number of steps taken."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, rewards=(1, 1, 1), infos=None, reset_info=None, action_space=None):
        self.rewards, self.infos, self.reset_info = rewards, infos, reset_info or {}
        self.action_space = Discrete(2) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.seed = 0, seed
        return self.observe(), self.reset_info

    def step(self, action):
        self.t += 1
        info = self.infos[self.t - 1] if self.infos else {}
        return self.observe(), self.reward(action), self.t == len(self.rewards), False, info

    def observe(self):
        return np.array([self.t], np.float32)

    def reward(self, action):
        return self.rewards[self.t - 1]


class PaysAction(Scripted):
    def reward(self, action):
        return float(np.sum(action))


class PaysAmount(PaysAction):
    def __init__(self, rewards=(0,), infos=None):
        super().__init__(rewards, infos, action_space=Box(0, 10, (1,)))


class BySeed(Scripted):
    """The reset seed picks one of several scripts."""

    def __init__(self, rewards, infos=None):
        super().__init__()
        self.scripts = list(zip(rewards, infos or [None] * len(rewards), strict=True))

    def reset(self, *, seed=None, options=None):
        self.rewards, self.infos = self.scripts[seed % len(self.scripts)]
        return super().reset(seed=seed)


class Line(Scripted):
    def __init__(self, length, reward):
        super().__init__([reward] * length)


class Endless(Scripted):
    def step(self, action):
        return self.observe(), 1.0, False, False, {}


def fixed(values, output="probs", **options):
    """A policy that returns the same for every observation."""

    def model(observations):
        while isinstance(observations, dict | tuple):
            observations = next(
                iter(observations.values() if isinstance(observations, dict) else observations)
            )
        rows = len(observations)
        if "gaussian" in output:
            return tuple(np.tile(part, (rows, 1)) for part in values)
        return np.tile(values, (rows, 1))

    return rleval.load_policy(model, output=output, **options)


def coin(observations):
    return np.full((len(observations), 2), 0.5)


def always_one(observations):
    return np.ones(len(observations), int)


def always_zero(observations):
    return np.zeros(len(observations), int)


def stuck(observations):
    """Says which process it is in, and waits for the file `go`."""
    folder = Path(os.environ.get("STUCK_IN", "."))
    (folder / "stuck.tmp").write_text(str(os.getpid()))
    (folder / "stuck.tmp").replace(folder / "stuck")
    while not (folder / "go").exists():
        time.sleep(0.2)
    return always_one(observations)


def broken(observations):
    raise ZeroDivisionError("no luck")


def oracle_target(observations):
    target = reference("oracle/target_policy.json")
    return softmax(observations.astype(float) @ np.array(target["weights"]).T + target["bias"], axis=1)


def log_of(*episodes):
    """A dataset from (ratios, rewards) pairs. The ratios are those of the target QUARTER."""
    return rleval.Dataset(
        rleval.Episode(
            observations=np.zeros((len(rewards) + 1, 1)),
            actions=np.zeros(len(rewards), int),
            rewards=rewards,
            action_logp=np.log(0.25 / np.array(ratios)),
            terminated=True,
        )
        for ratios, rewards in episodes
    )


def heads_paying_one(observations):
    """A step in each observation, where a coin took action 1 and earned 1."""
    return rleval.Dataset(
        rleval.Episode(
            observations=np.array([seen, seen]),
            actions=np.array([1]),
            rewards=np.ones(1),
            action_logp=np.log([0.5]),
            terminated=True,
        )
        for seen in observations
    )


QUARTER = fixed([0.25, 0.75])


class ProcessId:
    def on_episode_end(self, episode):
        episode.metrics["pid"] = os.getpid()


def same(one, other):
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return same(list(one.items()), list(other.items()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, np.ndarray | np.generic | float):
        one, other = np.asarray(one), np.asarray(other)
        return one.dtype == other.dtype and np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
    return one == other
