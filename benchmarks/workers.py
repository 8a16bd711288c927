"""Two workers against one, by the clock, on a job that takes one worker 60 seconds. Starting them counts.

They take turns, since a shared machine's speed drifts from one minute to the next.
"""

import time
from statistics import median

import cartpoles
import torch

import rleval

SECONDS, ROUNDS = 60, 3


def timed(model, episodes, workers):
    start = time.perf_counter()
    dataset = rleval.evaluate(model, "CartPole-v1", duration=episodes, workers=workers).dataset
    return time.perf_counter() - start, dataset.digest


def main():
    torch.set_num_threads(1)
    model = cartpoles.trained_model()
    episodes = round(2048 * SECONDS / timed(model, 2048, 1)[0])
    ratios, digests = [], set()
    for _ in range(ROUNDS):
        (one, digest), (two, other_digest) = timed(model, episodes, 1), timed(model, episodes, 2)
        print(f"{episodes:,} CartPole episodes: {one:.1f} s on one worker, {two:.1f} s on two")
        ratios.append(one / two)
        digests |= {digest, other_digest}
    print(
        f"  {median(ratios):.2f}x at the median (target: 1.6), from {min(ratios):.2f}x "
        f"to {max(ratios):.2f}x, with {'the same' if len(digests) == 1 else 'OTHER'} episodes"
    )


if __name__ == "__main__":
    main()
