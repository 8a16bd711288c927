"""How often trusted 95% off-policy intervals hold the truth, over many CartPole logs."""

import numpy as np
import pandas as pd

import rleval

ENV = {"id": "CartPole-v1", "max_episode_steps": 100}
LOGS, EPISODES, TRUTH_EPISODES = 100, 300, 20_000


def leaning(gain):
    def logits(observations):
        return np.outer(4 * observations[:, 2] + 0.75 * observations[:, 3], [0, gain])

    return rleval.load_policy(logits, output="logits")


def main():
    targets = {gain: leaning(gain) for gain in (0.5, 1.0, 1.5, 2.0)}
    truths = {
        gain: rleval.evaluate(policy, ENV, duration=TRUTH_EPISODES, mode="sample")
        .episodes["discounted_return"]
        .mean()
        for gain, policy in targets.items()
    }
    tables = []
    for seed in range(1, LOGS + 1):
        log = rleval.collect(leaning(1.0), ENV, duration=EPISODES, epsilon=0.1, seed=seed)
        tables += [
            rleval.estimate(policy, log, estimators=["is", "wis", "pdis", "wpdis"], seed=seed).assign(
                truth=truths[gain]
            )
            for gain, policy in targets.items()
        ]
    rows = pd.concat(tables)
    rows["covered"] = (rows["low"] <= rows["truth"]) & (rows["truth"] <= rows["high"])
    rows["error"] = (rows["value"] / rows["truth"] - 1).abs()
    print(
        rows.groupby(["trusted", "estimator"]).agg(
            n=("error", "size"), covered=("covered", "mean"), median_error=("error", "median")
        )
    )


if __name__ == "__main__":
    main()
