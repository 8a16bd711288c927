"""Real agents for the off-policy benchmark: the RL Zoo's, and the checkpoints of one training run.

Logs and truths take minutes to play, so they are kept in the benchmark's folder.
"""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import rleval
from rleval.runtime.threads import one_thread

HORIZON, LOG_STEPS, TRUTH_STEPS, TRAINING_STEPS = 400, 100_000, 80_000, 300_000
TRAINING_SEED = 100
ZOO = {
    "LunarLander-v2": ("LunarLander-v3", ("ppo", "a2c", "dqn", "qrdqn", "trpo")),
    "Hopper-v3": ("Hopper-v4", ("ppo", "a2c", "ars", "sac", "tqc", "trpo")),
    "Walker2d-v3": ("Walker2d-v4", ("trpo", "a2c", "ars", "sac", "tqc")),  # PPO's also observes the time.
    "HalfCheetah-v3": ("HalfCheetah-v4", ("ppo", "a2c", "ars", "sac", "tqc", "trpo")),
    "Swimmer-v3": ("Swimmer-v4", ("trpo", "a2c", "ars", "sac", "tqc")),
}


@dataclass(frozen=True)
class Agents:
    name: str
    env: str
    targets: tuple
    loggers: tuple
    folder: Path
    mode: str
    epsilon: float
    gamma = 0.99
    labels = None

    def _play(self, policy, steps, **options):
        options |= {"unit": "timesteps", "max_episode_steps": HORIZON}
        return rleval.collect(policy, self.env, duration=steps, **options)

    def log(self, seed):
        path = self.folder / f"log-of-{len(self.loggers)}-{seed}"
        if not path.exists():
            parts = [
                self._play(each, LOG_STEPS // len(self.loggers), epsilon=self.epsilon, seed=1000 * seed + at)
                for at, each in enumerate(self.loggers)
            ]
            parts[0].changed(episodes=[episode for part in parts for episode in part]).save(path)
        return rleval.read_dataset(path)

    def truths(self):
        path = self.folder / "truths.json"
        if not path.exists():
            played = (self._play(each, TRUTH_STEPS, mode=self.mode, seed=10**6) for each in self.targets)
            returns = [[np.polyval(each.rewards[::-1], self.gamma) for each in part] for part in played]
            path.write_text(
                json.dumps([(np.mean(each), np.std(each) / len(each) ** 0.5) for each in returns])
            )
        return json.loads(path.read_text())


def zoo(task, folder):
    """Greedy agents, from a log that mixes them all and from one of the first alone. The logs explore."""
    checkout, (env, algorithms) = os.environ.get("RL_TRAINED_AGENTS"), ZOO[task]
    if not checkout:
        raise SystemExit("Set RL_TRAINED_AGENTS to a checkout of DLR-RM/rl-trained-agents.")
    with warnings.catch_warnings(action="ignore"):  # Of the retired env ids.
        agents = tuple(rleval.load_policy(Path(checkout, each, f"{task}_1")) for each in algorithms)
    (kept := Path(folder, f"zoo-{env}")).mkdir(exist_ok=True)
    return [
        Agents(f"Zoo {env}, {kind}", env, agents, loggers, kept, "greedy", epsilon=0.1)
        for kind, loggers in (("mixed log", agents), (f"{algorithms[0].upper()}'s log", agents[:1]))
    ]


def nightly(env, folder):
    """Ten checkpoints of PPO, from what the fifth logs as it samples its actions."""
    kept, every = Path(folder, f"nightly-{env}-{TRAINING_SEED}"), TRAINING_STEPS // 10
    paths = [kept / f"ppo_{steps}_steps.zip" for steps in range(every, TRAINING_STEPS + 1, every)]
    if not paths[-1].exists():
        from stable_baselines3 import PPO
        from stable_baselines3.common.callbacks import CheckpointCallback
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.vec_env import VecNormalize

        envs = VecNormalize(make_vec_env(env, 8, TRAINING_SEED))
        saver = CheckpointCallback(every // 8, str(kept), "ppo", save_vecnormalize=True)
        with one_thread():
            agent = PPO("MlpPolicy", envs, n_steps=512, batch_size=256, seed=TRAINING_SEED, device="cpu")
            agent.learn(TRAINING_STEPS, saver)
    targets = tuple(map(rleval.load_policy, paths))
    return [Agents(f"Nightly {env}", env, targets, targets[4:5], kept, "sample", epsilon=0.0)]


FAMILIES = {
    "zoo-lander": lambda folder: zoo("LunarLander-v2", folder),
    "zoo-hopper": lambda folder: zoo("Hopper-v3", folder),
    "zoo-cheetah": lambda folder: zoo("HalfCheetah-v3", folder),
    "zoo-walker": lambda folder: zoo("Walker2d-v3", folder),
    "zoo-swimmer": lambda folder: zoo("Swimmer-v3", folder),
    "nightly-lander": lambda folder: nightly("LunarLander-v3", folder),
    "nightly-hopper": lambda folder: nightly("Hopper-v4", folder),
}
