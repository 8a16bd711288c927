"""Trains a linear policy by two searches on two tasks, once for each seed given. It wrote `runs/`."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np

TASKS = {"cartpole": ("CartPole-v1", [2.4, 2, 0.2, 2]), "mountaincar": ("MountainCar-v0", [1.2, 0.07])}
"""With the size of each observation's features."""
POPULATION, ELITE, ROUNDS, SAVED = 12, 3, 8, (1, 4, 8)


def episode_return(env, weights, seed):
    (observation, _), total, is_over = env.reset(seed=seed), 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(int(np.argmax(observation @ weights)))
        total, is_over = total + reward, terminated or truncated
    return total


def train(method, task, seed):
    """Both keep the best weights of a round. `cem` also draws the next round from around the best few."""
    env_id, sizes = TASKS[task]
    env, rng = gymnasium.make(env_id, max_episode_steps=200), np.random.default_rng(seed)
    shape, scale = (len(sizes), env.action_space.n), 1 / np.array(sizes)[:, None]
    mean, spread = np.zeros(shape), np.ones(shape)
    folder = Path(__file__).parent / "runs" / method / task / f"seed_{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    best = (-np.inf, mean)
    for number in range(1, ROUNDS + 1):
        drawn = rng.normal(mean, spread, (POPULATION, *shape))
        returns = [episode_return(env, each * scale, int(rng.integers(2**31))) for each in drawn]
        elite = drawn[np.argsort(returns)[-ELITE:]]
        if max(returns) >= best[0]:
            best = (max(returns), elite[-1])
        if method == "cem":
            mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.3
        if number in SAVED:
            weights = (best[1] * scale).round(3).tolist()
            (folder / f"step_{number * POPULATION}.json").write_text(json.dumps(weights) + "\n")


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        for method in ("cem", "random"):
            for task in TASKS:
                train(method, task, seed)
