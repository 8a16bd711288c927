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
    env = gymnasium.make("CartPole-v1")
    if day == 3:  # A change to the training env swaps left and right.
        env = gymnasium.wrappers.TransformAction(env, lambda action: 1 - action, env.action_space)
    latest = FOLDER / f"ppo_{(day - 1) * 3 * STEPS_PER_CHECKPOINT}_steps.zip"
    model = PPO("MlpPolicy", env, seed=0) if day == 1 else PPO.load(latest, env)
    for _ in range(3):
        model.learn(STEPS_PER_CHECKPOINT, reset_num_timesteps=False)
        model.save(FOLDER / f"ppo_{model.num_timesteps}_steps.zip")


if __name__ == "__main__":
    train(int(sys.argv[1]))
