"""Two workers against one, by the clock, on a job that takes one worker 60 seconds. Starting them counts.

They take turns, since a shared machine's speed drifts from one minute to the next.
"""

import argparse
import resource
import time
from statistics import median

import cartpoles
import torch

import rleval


def processor_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(model, episodes, workers):
    """By the clock, and the processor time of all its processes."""
    start, used = time.perf_counter(), processor_seconds()
    dataset = rleval.evaluate(model, "CartPole-v1", duration=episodes, workers=workers).dataset
    return time.perf_counter() - start, processor_seconds() - used, dataset.digest


def main(seconds, rounds):
    torch.set_num_threads(1)
    model = cartpoles.trained_model()
    timed(model, 512, 1)  # The first call also imports.
    episodes = max(round(512 * seconds / timed(model, 512, 1)[1]), 1)
    ratios, digests = [], set()
    for _ in range(rounds):
        one, alone, digest = timed(model, episodes, 1)
        two, together, other_digest = timed(model, episodes, 2)
        print(
            f"{episodes:,} CartPole episodes: {one:.1f} s on one worker, {two:.1f} s on two. "
            f"Processor time: {alone:.1f} s and {together:.1f} s, which allows {2 * alone / together:.2f}x"
        )
        ratios.append(one / two)
        digests |= {digest, other_digest}
    print(
        f"  {median(ratios):.2f}x at the median (target: 1.85), from {min(ratios):.2f}x "
        f"to {max(ratios):.2f}x, with {'the same' if len(digests) == 1 else 'OTHER'} episodes"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="About how long one worker is to play.")
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
