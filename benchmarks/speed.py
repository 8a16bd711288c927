"""Steps per second of online evaluation, as ratios to Stable-Baselines3 and to the bare env, in one run."""

import time
from functools import partial

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import rleval

ENV, EPISODES = "CartPole-v1", 512


def speed(play):
    """The best of three."""
    rates = []
    for _ in range(3):
        start = time.perf_counter()
        rates.append(play() / (time.perf_counter() - start))
    return max(rates)


def bare(steps=50_000):
    env = gymnasium.make(ENV)
    env.reset(seed=0)
    for step in range(steps):
        if any(env.step(step % 2)[2:4]):
            env.reset()
    return steps


def main():
    torch.set_num_threads(1)
    model = PPO("MlpPolicy", ENV, seed=0).learn(4096)

    def peer(envs):
        lengths = evaluate_policy(
            model, make_vec_env(ENV, envs, seed=0), EPISODES, return_episode_rewards=True
        )[1]
        return sum(lengths)

    ours = speed(lambda: rleval.evaluate(model, ENV, duration=EPISODES).dataset.steps)
    print(f"rleval, default settings, keeping every step: {ours:,.0f} steps/s")
    for envs in (16, 64):
        ratio = ours / speed(partial(peer, envs))
        print(f"{ratio:.2f}x Stable-Baselines3's evaluate_policy on {envs} envs")
    print(f"{ours / speed(bare):.2f}x a bare env.step loop")


if __name__ == "__main__":
    main()
