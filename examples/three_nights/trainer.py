"""Stands for a team's trainer. Each day it goes on from its last checkpoint, and drops new ones."""

import sys
from pathlib import Path

import gymnasium
import torch
from stable_baselines3 import PPO

FOLDER = Path(__file__).parent / "checkpoints"
STEPS_PER_CHECKPOINT = 2048


def train(day):
    torch.set_num_threads(1)
    env, steps = gymnasium.make("CartPole-v1"), (day - 1) * 3 * STEPS_PER_CHECKPOINT
    if day == 2:
        model = PPO.load(FOLDER / f"ppo_{steps}_steps.zip", env)
    else:  # On day 3 this is a bug: the count of steps goes on, but the weights start anew.
        model = PPO("MlpPolicy", env, seed=day)
        model.num_timesteps = steps
    for _ in range(3):
        model.learn(STEPS_PER_CHECKPOINT, reset_num_timesteps=False)
        model.save(FOLDER / f"ppo_{model.num_timesteps}_steps.zip")


if __name__ == "__main__":
    train(int(sys.argv[1]))
