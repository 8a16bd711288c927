"""Two workers against one, by the clock, on a job that takes one worker 60 seconds. Starting them counts."""

import time

import cartpoles
import torch

import rleval

SECONDS = 60


def timed(model, episodes, workers):
    start = time.perf_counter()
    dataset = rleval.evaluate(model, "CartPole-v1", duration=episodes, workers=workers).dataset
    return time.perf_counter() - start, dataset.digest


def main():
    torch.set_num_threads(1)
    model = cartpoles.trained_model()
    episodes = round(2048 * SECONDS / timed(model, 2048, 1)[0])
    (one, digest), (two, other_digest) = timed(model, episodes, 1), timed(model, episodes, 2)
    print(f"{episodes:,} CartPole episodes: {one:.1f} s on one worker, {two:.1f} s on two")
    print(
        f"  {one / two:.2f}x (target: 1.6), with {'the same' if digest == other_digest else 'OTHER'} episodes"
    )


if __name__ == "__main__":
    main()
