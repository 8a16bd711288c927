"""Peak memory and CPU time to collect, save, read and estimate 1 and 10 million steps, and images.

Each job has a process of its own, which holds the collected and the reread dataset at once.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cartpoles  # noqa: F401
import numpy as np

import rleval

CASES = {
    "native": ("CartPole on its vector env", {"id": "CartPole-v1", "vectorized": "native"}),
    "lockstep": ("CartPole in lock-step", "CartPole-v1"),
    "rich": ("CartPole with rich infos", "RichCartPole-v1"),
}
IMAGE_EPISODES = 200


def leaning(gain):
    def logits(observations):
        return np.outer(4 * observations[:, 2] + 0.75 * observations[:, 3], [0, gain])

    return rleval.load_policy(logits, output="logits")


def job(case, steps):
    # What is imported on first use would weigh on the smaller job, and flatter the ratio.
    rleval.estimate(leaning(1.0), rleval.collect(leaning(1.0), "CartPole-v1"))
    stages, start = {}, time.process_time()

    def done(stage):
        nonlocal start
        peak = max(
            resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        peak *= 1 if sys.platform == "darwin" else 1024
        stages[stage], start = (time.process_time() - start, peak / 1e9), time.process_time()

    with tempfile.TemporaryDirectory() as folder:
        if case == "images":
            policy = rleval.load_policy(lambda batch: batch[:, 0, 0, 0] % 2, output="actions")
            played = rleval.collect(policy, "Camera-v0", duration=IMAGE_EPISODES, workers=2)
        else:
            played = rleval.collect(leaning(1.0), CASES[case][1], duration=steps, unit="timesteps")
        done("collect")
        path = played.save(Path(folder) / "dataset")
        done("save")
        stored = rleval.read_dataset(path)
        done("read")
        if case != "images":
            rleval.estimate(leaning(1.1), stored)
            done("estimate")
    print(json.dumps({"steps": stored.steps, "episodes": len(stored), "stages": stages}))


def measured(case, steps=0):
    command = [sys.executable, __file__, "--job", str(steps), case]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    stages = result["stages"]
    print(
        f"  {result['steps']:,} steps in {result['episodes']:,} episodes: "
        + ", ".join(f"{stage} {seconds:.1f} s ({peak:.2f} GB)" for stage, (seconds, peak) in stages.items())
    )
    return sum(seconds for seconds, _ in stages.values()), max(peak for _, peak in stages.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["native", "images"], help=f"of {[*CASES, 'images']}")
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job is not None:
        return job(options.cases[0], options.job)
    print("After each stage: its CPU time, and the peak memory so far.")
    for case in options.cases:
        if case == "images":
            size = IMAGE_EPISODES * 501 * 84 * 84 * 4 / 1e9
            print(f"{size:.1f} GB of frames that do not compress, from two workers")
            peak = measured(case)[1]
        else:
            print(CASES[case][0])
            (small, _), (large, peak) = measured(case, 1_000_000), measured(case, 10_000_000)
            print(f"  {large / small:.1f}x the time (target: at most 12)")
        print(f"  {peak:.2f} GB at the peak (target: under 2)")
    return None


if __name__ == "__main__":
    main()
