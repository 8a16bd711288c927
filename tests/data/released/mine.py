"""A user's envs and policies. A copy lies beside each config in the sample."""

import gymnasium
import numpy as np


class Walk(gymnasium.Env):
    """Ten noisy steps, each of which pays the action."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), action + 0.1 * self.np_random.normal(), self.steps == 10, False, {}

    def observe(self):
        return self.np_random.normal(size=2).astype(np.float32)


class Noise(gymnasium.Env):
    """Three random observations from any space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1.0, self.steps == 3, False, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


def lean(observations):
    right = 1 / (1 + np.exp(-4 * observations[:, 2] - observations[:, 3]))
    return np.stack([1 - right, right], axis=1)


class Leaner:
    output = "logits"

    def __init__(self):
        self.weights = np.array([[0, 0], [0, 0], [-3, 3], [-1, 1]])

    def __call__(self, observations):
        return observations @ self.weights


def __getattr__(name):
    """The live models, made only when they are named."""
    if name == "network":
        import torch

        layer = torch.nn.Linear(4, 2, bias=False)
        layer.weight.data = torch.tensor(Leaner().weights.T, dtype=torch.float32)
        return layer
    if name == "agent":
        from stable_baselines3 import PPO

        return PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}, seed=1)
    raise AttributeError(name)
