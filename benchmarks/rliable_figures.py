"""rliable's side of benchmarks/methods.py. It runs in a venv that has rliable: python THIS IN.npz OUT.npz"""

import sys

import numpy as np
from rliable import library, metrics
from scipy import stats

RESAMPLES = 1000


def points(one, other, thresholds):
    aggregates = [
        getattr(metrics, f"aggregate_{name}")(one) for name in ("iqm", "mean", "median", "optimality_gap")
    ]
    profile = library.score_distributions(one, thresholds)
    return np.array([*aggregates, metrics.probability_of_improvement(one, other), *profile])


def iqms(stack):
    return stats.trim_mean(stack.reshape(-1, stack.shape[-1]), 0.25)


def excludes_zero(one, other):
    """For runs x tasks x experiments. rliable resamples each experiment on its own, as it does frames."""
    assert np.isclose(iqms(one)[0], metrics.aggregate_iqm(one[..., 0]))
    _, found = library.get_interval_estimates(
        {"gain": (one, other)}, lambda a, b: iqms(a) - iqms(b), reps=RESAMPLES
    )
    low, high = found["gain"]
    return (low > 0) | (high < 0)


if __name__ == "__main__":
    np.random.seed(0)  # noqa: NPY002 (rliable draws from the global generator.)
    given = np.load(sys.argv[1])
    pair = given["one"], given["other"]
    np.savez(
        sys.argv[2], points(*pair, given["thresholds"]) if "thresholds" in given else excludes_zero(*pair)
    )
