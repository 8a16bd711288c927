"""What one block costs its worker and the driver. The ratio is the most workers that a driver can feed.

With --ray it starts a Ray on this machine.
"""

import argparse
import os
import pickle
import tempfile
import time
from pathlib import Path

from stable_baselines3 import PPO

import rleval
from rleval.config.execution import ExecutionConfig
from rleval.rollout import shared_workers
from rleval.rollout.finished import keeping_blocks

BLOCK, BLOCKS = 256, 16


def driver_seconds(work):
    """The processor time of this process, all its threads included."""
    start = time.process_time()
    return work(), time.process_time() - start


def main(backend):
    policy = rleval.load_policy(PPO("MlpPolicy", "CartPole-v1", seed=0).learn(4096))
    options = {"duration": BLOCK * BLOCKS, "block_size": BLOCK}
    rleval.collect(policy, "CartPole-v1")
    _, alone = driver_seconds(lambda: rleval.collect(policy, "CartPole-v1", **options))
    options |= {"backend": backend, "workers": 2}
    with (
        shared_workers(ExecutionConfig(backend=backend, workers=2)) as workers,
        tempfile.TemporaryDirectory() as scratch,
    ):
        rleval.collect(policy, "CartPole-v1", **options | {"duration": 4 * BLOCK})
        _, handing = driver_seconds(lambda: list(workers.map(abs, range(500))))
        with keeping_blocks(Path(scratch, "blocks")):
            result, taking = driver_seconds(
                lambda: rleval.evaluate(policy, "CartPole-v1", mode="sample", **options)
            )
        dataset = result.dataset
        _, storing = driver_seconds(lambda: dataset.save(Path(scratch, "dataset")))
        (size,) = workers.map(
            lambda _: os.sysconf("SC_PAGE_SIZE") * int(Path("/proc/self/statm").read_text().split()[1]), [0]
        )
    megabytes = len(pickle.dumps(list(dataset))) / BLOCKS / 1e6
    print(f"A block of {BLOCK} episodes: {dataset.steps // BLOCKS:,} steps, {megabytes:.2f} MB")
    for name, seconds in {
        "playing it": alone / BLOCKS,
        f"the driver: handing out an empty piece ({backend})": handing / 500,
        "the driver: that, and taking in, keeping and measuring a block": taking / BLOCKS,
        "the driver: storing it with its digest": storing / BLOCKS,
    }.items():
        print(f"{1000 * seconds:7.1f} ms  {name}")
    print(f"The driver can feed {alone / (taking + storing):.0f} workers, each of {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true")
    main("ray" if parser.parse_args().ray else "local")
