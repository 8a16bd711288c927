"""Steps per second of online evaluation on one core, as ratios to the peers and the bare env in the same run.

Times are CPU time. The contestants take turns, and each is given its best round.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import cartpoles
import gymnasium
import rllib_venv
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

import rleval

EPISODES, ROUNDS = 512, 3
PEER_ENVS = (32, 64, 128, 256)
NATIVE = {"next step": "CartPole-v1", "same step": "SameStepCartPole-v1", "disabled": "DisabledCartPole-v1"}


class Own(torch.nn.Sequential):
    """rleval cannot know what a subclass computes, so it leaves that to torch."""


def rates(contestants, rounds=ROUNDS):
    """Each contestant plays, and returns its number of steps."""
    best = dict.fromkeys(contestants, 0.0)
    for _ in range(rounds):
        for name, play in contestants.items():
            start = time.process_time()
            best[name] = max(best[name], play() / (time.process_time() - start))
    return best


def bare(env_id, steps=100_000):
    env = gymnasium.make(env_id)
    env.reset(seed=0)
    for step in range(steps):
        _, _, terminated, truncated, _ = env.step(step % 2)
        if terminated or truncated:
            env.reset()
    return steps


def ours(model, env, **options):
    return rleval.evaluate(model, env, **{"duration": EPISODES} | options).dataset.steps


def stable_baselines(model, envs, episodes=EPISODES, deterministic=True):
    """At its best: the envs are made beforehand, and have no Monitor."""
    envs.seed(0)
    options = {"deterministic": deterministic, "return_episode_rewards": True, "warn": False}
    return sum(evaluate_policy(model, envs, episodes, **options)[1])


def show(title, contestants, model, env_id, **options):
    made = {count: DummyVecEnv([partial(gymnasium.make, env_id)] * count) for count in PEER_ENVS}
    peers = {count: partial(stable_baselines, model, envs, **options) for count, envs in made.items()}
    trial = rates(peers, rounds=1)
    envs = max(trial, key=trial.get)
    measured = rates(contestants | {envs: peers[envs], "bare": partial(bare, env_id)})
    measured[envs] = max(measured[envs], trial[envs])
    print(f"{title}\n  bare env.step loop: {measured['bare']:,.0f} steps/s")
    print(f"  Stable-Baselines3 at its best, on {envs} envs: {measured[envs]:,.0f} steps/s")
    for name in contestants:
        rate = measured[name]
        print(
            f"  rleval, {name}: {rate:,.0f} steps/s, {rate / measured[envs]:.2f}x Stable-Baselines3, "
            f"{rate / measured['bare']:.2f}x the bare loop"
        )
    return measured


def show_short(model, mode, episodes, target):
    """Here the cost of each episode counts, beside that of each step."""
    length = ours(model, "CartPole-v1", mode=mode) / EPISODES
    contestants = {
        name: partial(ours, model, {"id": "CartPole-v1", "vectorized": way}, mode=mode, duration=episodes)
        for name, way in (("lock-step", "lockstep"), ("native", "native"))
    }
    title = f"Mode {mode}, {episodes:,} episodes of {length:.0f} steps (target: {target})"
    show(title, contestants, model, "CartPole-v1", episodes=episodes, deterministic=mode == "greedy")


def show_rllib(model, our_rate):
    if rllib_venv.python() is None:
        print("RLlib: not measured, since its venv is missing. `make bench` creates it.")
        return
    with tempfile.TemporaryDirectory() as folder:
        cartpoles.save_weights(model, weights := Path(folder) / "weights.npz")
        theirs = rllib_venv.run("rllib_evaluation.py", weights, 128)
    print(
        f"RLlib, greedy, at its best on {theirs['envs']} envs (mean length {theirs['length']:.0f}): "
        f"{theirs['rate']:,.0f} steps/s. rleval in lock-step is {our_rate / theirs['rate']:.1f}x that"
    )


def show_both_short(model):
    show_short(model, "sample", 2048, "0.6x the bare loop")
    show_short(cartpoles.falling_model(), "greedy", 4096, "1.2x Stable-Baselines3")


def main(model):
    length = ours(model, "CartPole-v1") / EPISODES
    network = torch.nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net)
    contestants = {
        name: partial(ours, policy, "CartPole-v1")
        for name, policy in {
            "lock-step": model,
            "lock-step, as a torch Sequential": rleval.load_policy(network, output="logits"),
            "lock-step, as a module of one's own": rleval.load_policy(Own(network), output="logits"),
        }.items()
    } | {
        f"native, autoreset {mode}": partial(ours, model, {"id": env_id, "vectorized": "native"})
        for mode, env_id in NATIVE.items()
    }
    title = f"CartPole, {EPISODES} greedy episodes of {length:.0f} steps (targets: 1.7x and 0.5x; native 10x)"
    greedy = show(title, contestants, model, "CartPole-v1")
    show(
        "With rich infos",
        {"lock-step": partial(ours, model, "RichCartPole-v1")},
        model,
        "RichCartPole-v1",
    )
    show_both_short(model)
    show_rllib(model, greedy["lock-step"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="Only the short episodes.")
    torch.set_num_threads(1)
    (show_both_short if parser.parse_args().short else main)(cartpoles.trained_model())
