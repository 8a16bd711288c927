"""What one block costs its worker and the driver. The ratio is the most workers that a driver can feed.

The driver does all that a run's evaluation does: it keeps each block for a resume, measures the episodes and
stores them. With --ray it starts a Ray on this machine.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import cartpoles

import rleval
from rleval.config.execution import ExecutionConfig
from rleval.rollout import shared_workers
from rleval.rollout.finished import keeping_blocks
from rleval.rollout.reducing import for_storage
from rleval.stages.storing import store_evaluation

BLOCK = 256


def seconds(work):
    """The processor time of this process, all its threads included."""
    start = time.process_time()
    return work(), time.process_time() - start


def evaluation(policy, **options):
    """Its digest, its steps, and this process's seconds for playing and for storing."""
    with tempfile.TemporaryDirectory() as scratch, keeping_blocks(Path(scratch, "blocks")), for_storage(None):
        result, playing = seconds(lambda: rleval.evaluate(policy, "CartPole-v1", block_size=BLOCK, **options))
        stored, storing = seconds(lambda: store_evaluation(result, Path(scratch, "dataset"), None))
    return stored.digest, stored.steps, playing, storing


def resident(_):
    return os.sysconf("SC_PAGE_SIZE") * int(Path("/proc/self/statm").read_text().split()[1])


def main(backend, blocks):
    policy, place = rleval.load_policy(cartpoles.trained_model()), {"backend": backend, "workers": 2}
    with shared_workers(ExecutionConfig(**place)) as workers:
        evaluation(policy, mode="sample", duration=4 * BLOCK, **place)
        for mode, count in (("sample", blocks), ("greedy", blocks // 4)):
            options = {"mode": mode, "duration": count * BLOCK}
            digest, steps, *alone = evaluation(policy, **options)
            other_digest, _, taking, storing = evaluation(policy, **options, **place)
            print(f"{count} blocks of {BLOCK} episodes of {steps / count / BLOCK:.0f} steps, mode {mode}")
            for name, spent in {
                "one process alone: playing, measuring and storing": sum(alone),
                "the driver: handing out, taking in, keeping and summarising": taking,
                "the driver: storing": storing,
                "the driver in all (target: 0.5 µs)": taking + storing,
            }.items():
                print(f"{1e3 * spent / count:8.1f} ms a block, {1e6 * spent / steps:5.2f} µs a step  {name}")
            same = "the same" if digest == other_digest else "OTHER"
            print(f"  It can feed {sum(alone) / (taking + storing):.0f} workers, which gave {same} episodes.")
        _, handing = seconds(lambda: list(workers.map(abs, range(500))))
        (size,) = workers.map(resident, [0])
    print(f"Handing out an empty piece takes {handing * 2:.1f} ms ({backend}).")
    print(f"A worker holds {size / 1e6:.0f} MB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", action="store_true")
    parser.add_argument("--blocks", type=int, default=48)
    options = parser.parse_args()
    main("ray" if options.ray else "local", options.blocks)
