"""Folders as the RL Zoo writes them, and Stable-Baselines3's own evaluation of them."""

from collections import OrderedDict

import gymnasium
import numpy as np
import torch
import yaml
from stable_baselines3 import A2C
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv


def write_run(parent, env_id, model, config=(), args=(), number=1):
    name = env_id.replace("/", "-")
    folder = parent / f"{name}_{number}"
    (folder / name).mkdir(parents=True)
    files = {
        "config.yml": {"n_timesteps": 1e5, "policy_kwargs": "dict(net_arch=[8])", **dict(config)},
        "args.yml": {"algo": "a2c", "env": env_id, "env_kwargs": None, "gym_packages": [], **dict(args)},
    }
    for file, settings in files.items():
        (folder / name / file).write_text(yaml.dump(OrderedDict(sorted(settings.items()))))
    model.save(folder / f"{name}.zip")
    return folder


def vector_env(env_id, wrap=lambda env: env, **kwargs):
    return DummyVecEnv([lambda: wrap(Monitor(gymnasium.make(env_id, **kwargs)))])


def agent(env, policy="MlpPolicy", seed=0, **policy_kwargs):
    """Untrained, with weights large enough for every input to matter."""
    model = A2C(policy, env, seed=seed, policy_kwargs={"net_arch": [8], "ortho_init": False} | policy_kwargs)
    with torch.no_grad():
        model.policy.action_net.weight *= 3
    return model


def library_returns(model, env, seeds):
    returns = []
    for seed in seeds:
        env.seed(seed)
        returns.append(evaluate_policy(model, env, 1)[0])
    return np.array(returns)
