"""The checks on a policy and an env: their false alarms on clean ones, and their share of an evaluation."""

import argparse
import functools
import time
from collections import Counter

import ale_py
import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.spaces import Box
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor

import rleval
from rleval import spaces
from rleval.rollout import block, engine
from rleval.rollout.checks.env_checks import EnvChecks
from rleval.rollout.checks.policy_checks import CheckedActor
from rleval.runtime import notices

gymnasium.register_envs(ale_py)
ENVS = (
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"),
    *("FrozenLake-v1", "Blackjack-v1", "Taxi-v4", "CliffWalkingSlippery-v1"),
    *("LunarLander-v3", "LunarLanderContinuous-v3", "BipedalWalker-v3"),
    *("Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5", "Reacher-v5", "Pusher-v5", "Swimmer-v5"),
    "ALE/Breakout-v5",
)
WRAPPERS = (
    lambda env: env,
    Monitor,
    wrappers.RecordEpisodeStatistics,
    wrappers.NormalizeReward,
    functools.partial(wrappers.FrameStackObservation, stack_size=2),
)
TIMED = ("CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1", "LunarLander-v3", "Hopper-v5")


def network_for(env, seed):
    """An untrained network of two layers, of a size that a small agent has."""
    observed, acted = env.observation_space, env.action_space
    is_image = len(observed.shape or ()) > 2
    width = 128 if is_image else gymnasium.spaces.flatdim(observed)
    torch.manual_seed(seed)
    layers = torch.nn.Sequential(
        torch.nn.Linear(width, 64), torch.nn.Tanh(), torch.nn.Linear(64, gymnasium.spaces.flatdim(acted))
    )

    @torch.no_grad()
    def model(batch):
        features = spaces.features(observed, batch)
        outputs = layers(torch.from_numpy(features[:, :: features.shape[1] // width][:, :width]))
        return (outputs, 0.3) if isinstance(acted, Box) else outputs

    return rleval.load_policy(model, output="gaussian" if isinstance(acted, Box) else "logits")


def false_alarms(turns):
    alarms, rng = Counter(), np.random.default_rng(0)
    for name in ENVS * turns:
        is_atari = name.startswith("ALE")
        wrap = AtariWrapper if is_atari else WRAPPERS[rng.integers(len(WRAPPERS))]

        def make(name=name, wrap=wrap):
            return wrap(gymnasium.make(name, max_episode_steps=150))

        seed, mode = int(rng.integers(2**31)), str(rng.choice(["greedy", "sample"]))
        with notices.gather() as said:
            options = {"duration": 3 if is_atari else 12, "envs_per_worker": int(rng.choice([1, 3, 12]))}
            rleval.evaluate(network_for(make(), seed), make, seed=seed, mode=mode, **options)
        alarms.update(f"{name}: {message}" for message in said[:1])
    print(f"False alarms: {alarms.total()} in {len(ENVS) * turns} evaluations of {len(ENVS)} envs")
    for message, count in alarms.items():
        print(f"  {count} x {message}")


def cost():
    spent = Counter()

    def timed(function):
        def call(*arguments, **keywords):
            start = time.process_time()
            result = function(*arguments, **keywords)
            spent["checks"] += time.process_time() - start
            return result

        return call

    for owner, name in (
        *((EnvChecks, name) for name in ("of_wrappers", "repeats", "of_fixed_starts")),
        (CheckedActor, "findings"),
        (block, "measured_limit"),
        (engine, "are_copies"),
    ):
        setattr(owner, name, timed(getattr(owner, name)))
    print("The checks' share of an evaluation of 100 sampled episodes, as the median of 5:")
    for name in TIMED:
        policy, shares = network_for(gymnasium.make(name), 0), []
        for seed in range(5):
            spent.clear()
            start = time.process_time()
            steps = rleval.evaluate(policy, name, mode="sample", seed=seed).dataset.steps
            shares.append(spent["checks"] / (time.process_time() - start))
        print(f"  {np.median(shares):5.1%}  {name}, {steps / 100:.0f} steps an episode")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=25, help="Evaluations of each env.")
    false_alarms(parser.parse_args().turns)
    cost()
