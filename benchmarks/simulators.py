"""A CNN on Atari and a Zoo agent on MuJoCo, against Stable-Baselines3 at its best, on two cores.

    python benchmarks/simulators.py atari
    python benchmarks/simulators.py mujoco --zoo rl-trained-agents

Rates go by the clock, so it needs two idle cores. rleval's time includes starting its workers and making its
envs. Stable-Baselines3's envs are made beforehand, and it gets the best of several numbers of envs, in this
process and in subprocesses.
"""

import argparse
import os
import time
import warnings
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

import rleval

ATARI_STEPS, MUJOCO_STEPS = 500, 1000
AGENT = "sac/HalfCheetah-v3_1"
TRIAL_STEPS = 2048


def pong():
    game = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1)
    return TimeLimit(FrameStackObservation(AtariPreprocessing(game), 4), ATARI_STEPS)


def limited(make_env, steps):
    return TimeLimit(make_env(), steps)


def library_rate(model, make_env, kind, count, threads, episodes):
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(threads)
    with closing(kind([make_env] * count)) as envs:
        envs.seed(0)
        start = time.perf_counter()
        lengths = evaluate_policy(model, envs, episodes, return_episode_rewards=True, warn=False)[1]
        return sum(lengths) / (time.perf_counter() - start)


def library_at_its_best(model, make_env, counts):
    """Its rate in a short trial, and the settings."""
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    rates = {}
    for kind, count, threads in product((DummyVecEnv, SubprocVecEnv), counts, (1, 2)):
        short = partial(limited, make_env, TRIAL_STEPS // count)
        made = partial(kind, start_method="fork") if kind is SubprocVecEnv else kind
        name = f"{kind.__name__} of {count}, {threads} threads"
        rates[name] = library_rate(model, short, made, count, threads, count), (made, count, threads)
    name = max(rates, key=lambda each: rates[each][0])
    return name, *rates[name]


def contest(title, model, make_env, counts, steps, seconds, contestants):
    name, trial, (kind, count, threads) = library_at_its_best(model, make_env, counts)
    episodes = max(round(seconds * trial / steps / count), 1) * count
    theirs = library_rate(model, make_env, kind, count, threads, episodes)
    print(f"{title}: {episodes} episodes of {steps} steps (target: 1.2x)")
    print(f"  Stable-Baselines3 at its best ({name}): {theirs:,.0f} steps/s, and {trial:,.0f} in the trial")
    for name, evaluate in contestants.items():
        start = time.perf_counter()
        rate = evaluate(duration=episodes, workers=2).dataset.steps / (time.perf_counter() - start)
        print(f"  rleval on two workers, {name}: {rate:,.0f} steps/s, {rate / theirs:.2f}x")


def atari(options):
    """The network is untrained, which changes no cost, as every episode is cut at the same step."""
    from stable_baselines3 import PPO

    model = PPO("CnnPolicy", pong(), n_steps=64, seed=0, device="cpu")
    native = {"id": "ALE/Pong-v5", "vectorized": "native", "kwargs": {"num_threads": 1}}
    contestants = {
        "lock-step": partial(rleval.evaluate, model, pong),
        "lock-step, with no observations kept": partial(rleval.evaluate, model, pong, keep=["infos"]),
        "ale-py's vector env": partial(rleval.evaluate, model, native, max_episode_steps=ATARI_STEPS),
    }
    contest("NatureCNN on Pong", model, pong, (8, 16), ATARI_STEPS, options.seconds, contestants)


def mujoco(options):
    from zoo import library_model

    policy = rleval.load_policy(folder := options.zoo / AGENT)
    make_env = partial(gymnasium.make, policy.env.id, **policy.env.kwargs)
    model = library_model(folder, "sac", make_env())
    contestants = {"lock-step": partial(rleval.evaluate, policy)}
    contest(f"The Zoo's {AGENT}", model, make_env, (8, 32, 64), MUJOCO_STEPS, options.seconds, contestants)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("simulator", choices=["atari", "mujoco"])
    parser.add_argument("--seconds", type=float, default=60, help="about how long each contestant plays")
    parser.add_argument(
        "--zoo",
        type=Path,
        default=os.environ.get("RL_TRAINED_AGENTS"),
        help="a checkout of rl-trained-agents",
    )
    options = parser.parse_args()
    if options.simulator == "mujoco" and not (options.zoo and (options.zoo / AGENT).is_dir()):
        parser.error(f"--zoo must name a folder that holds {AGENT}.")
    warnings.simplefilter("ignore")  # Of retired ids.
    {"atari": atari, "mujoco": mujoco}[options.simulator](options)
