"""The share of `rleval run` that Prefect and MLflow take, on a run of 20 checkpoints.

The library's own work is timed inside the command: importing it, loading policies, playing, measuring,
storing episodes and drawing the report. All else in the life of the process counts as overhead.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import wraps
from pathlib import Path

CHECKPOINTS = 20


def timed_command(config, ledger):
    """Runs in the process that is measured."""
    start = time.perf_counter()
    import stable_baselines3  # noqa: F401

    import rleval.rollout.evaluation
    from rleval.cli.app import main
    from rleval.datasets import Dataset
    from rleval.policies import loading
    from rleval.report import page

    spent, depth = {"imports": time.perf_counter() - start}, 0

    def timed(name, function):
        @wraps(function)
        def call(*arguments, **keywords):
            nonlocal depth
            start, depth = time.perf_counter(), depth + 1
            try:
                return function(*arguments, **keywords)
            finally:
                depth -= 1
                spent[name] = spent.get(name, 0) + (depth == 0) * (time.perf_counter() - start)

        return call

    rleval.rollout.evaluation.evaluated = timed("playing", rleval.rollout.evaluation.evaluated)
    loading.load = timed("loading", loading.load)
    Dataset.save = timed("storing", Dataset.save)
    page.render = timed("report", page.render)
    sys.argv[1:] = ["run", config]
    try:
        main()
    finally:
        Path(ledger).write_text(json.dumps(spent))


def night(folder, episodes):
    """The seconds in all, and those of the library's work."""
    config, ledger = folder / "night.yaml", folder / "ledger.json"
    policies = [{"source": "ppo_*_steps.zip"}]
    config.write_text(
        json.dumps({"env": "CartPole-v1", "policies": policies, "evaluate": {"duration": episodes}})
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))}
    start = time.perf_counter()
    command = [sys.executable, __file__, "--inside", config, ledger]
    done = subprocess.run(
        command, env=env | {"RLEVAL_HOME": str(folder / "home")}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, json.loads(ledger.read_text())


def main(seconds):
    from stable_baselines3 import PPO

    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), PPO("MlpPolicy", "CartPole-v1", n_steps=128, seed=0)
        for _ in range(CHECKPOINTS):
            model.learn(128, reset_num_timesteps=False).save(folder / f"ppo_{model.num_timesteps}_steps")
        trial = 1024
        total, work = night(folder, trial)
        print(f"A first run, which creates both stores: {total - sum(work.values()):.1f} s of overhead")
        episodes = max(int(trial * seconds / (work["playing"] + work["storing"])), 1)
        total, work = night(folder, episodes)
    overhead = total - sum(work.values())
    print(f"{CHECKPOINTS} checkpoints of {episodes:,} episodes: {total:.0f} s", end=", of which ")
    print(", ".join(f"{name} {spent:.1f}" for name, spent in work.items()))
    print(f"Prefect, MLflow and all else: {overhead:.1f} s, or {overhead / total:.1%} of this run")
    print(f"That is {overhead / 300:.1%} of five minutes. The target is at most 4%.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="About how long the run is to play.")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    timed_command(*options.inside) if options.inside else main(options.seconds)
