"""The CPU time of off-policy estimates, as ratios to RLlib's on the same network and log."""

import tempfile
import time
from pathlib import Path

import cartpoles
import numpy as np
import rllib_venv
import torch

import rleval


def ours(model, log, estimators):
    start = time.process_time()
    table = rleval.estimate(model, log, estimators=estimators)
    return time.process_time() - start, table["value"]


def theirs(method, model, log):
    rows = [
        {
            "obs": each.observations[:-1],
            "new_obs": each.observations[1:],
            "actions": each.actions,
            "rewards": each.rewards.astype(np.float32),
            "action_prob": np.exp(each.action_logp),
            "terminateds": (np.arange(len(each)) == len(each) - 1) & each.terminated,
            "truncateds": (np.arange(len(each)) == len(each) - 1) & each.truncated,
            "eps_id": np.full(len(each), number),
        }
        for number, each in enumerate(log)
    ]
    with tempfile.TemporaryDirectory() as folder:
        weights, steps = Path(folder) / "weights.npz", Path(folder) / "log.npz"
        cartpoles.save_weights(model, weights)
        np.savez(steps, **{name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
        return rllib_venv.run("rllib_estimates.py", method, weights, steps)


def main():
    if rllib_venv.python() is None:
        raise SystemExit("RLlib's venv is missing. `make bench` creates it.")
    torch.set_num_threads(1)
    model = cartpoles.trained_model()
    log = rleval.collect(model, "CartPole-v1", duration=3000, epsilon=0.3)
    ours(model, log[:50], ["fqe"])  # Imports are not timed, on either side.
    seconds, values = min(
        (ours(model, log, ["is", "wis", "pdis", "wpdis"]) for _ in range(3)), key=lambda each: each[0]
    )
    peer = min((theirs("is", model, log) for _ in range(3)), key=lambda each: each["seconds"])
    print(
        f"{log.steps:,} steps in {len(log):,} episodes: four estimators with intervals {seconds:.2f} s, "
        f"RLlib's one without {peer['seconds']:.2f} s: {peer['seconds'] / seconds:.1f}x (target: 10x). "
        f"pdis is {values['pdis']:.4f}, and RLlib's {peer['value']:.4f}"
    )
    log = rleval.collect(model, "CartPole-v1", duration=60_000, unit="timesteps", epsilon=0.3)
    truth = (
        rleval.evaluate(model, "CartPole-v1", duration=5000, mode="sample")
        .episodes["discounted_return"]
        .mean()
    )
    (seconds, values), peer = ours(model, log, ["fqe"]), theirs("dm", model, log)
    print(
        f"{log.steps:,} steps: FQE with its interval {seconds:.1f} s ({values['fqe'] / truth - 1:+.1%}), "
        f"RLlib's tuned direct method {peer['seconds']:.1f} s ({peer['value'] / truth - 1:+.1%}): "
        f"{peer['seconds'] / seconds:.1f}x (target: 5x)"
    )


if __name__ == "__main__":
    main()
