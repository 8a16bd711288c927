"""`compare_methods` beside rliable: equal figures, false verdicts, power, and how well intervals cover.

python benchmarks/methods.py [PART ...]. RLIABLE_VENV names a venv with rliable, which `make bench` makes.
"""

import argparse
import os
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import rleval
from rleval.verdict.methods import aggregates, intervals, judging
from rleval.verdict.methods.settings import MethodSettings

RLIABLE = Path(os.environ.get("RLIABLE_VENV", ".venv-rliable")) / "bin" / "python"
EXPERIMENTS, SPREAD = 1000, 0.15
SIZES = list(product((1, 5, 26), (3, 5, 10)))
SHIFTS = {1: 2.0, 5: 1.0, 26: 0.5}
"""By the number of tasks: the true gain in the test of power, in standard deviations of a run."""
CASES = {  # The luck of runs, and what else sets the two methods apart.
    "normal": ("normal", None),
    "log-normal": ("skewed", None),
    "half the runs fail": ("half fail", None),
    "seeds shared across tasks": ("shared", None),
    "a bad seed fails on every task": ("bad seeds", None),
    "one spread is 4 times the other": ("normal", "spread"),
    "unequal runs, and 4 times the spread": ("normal", "runs and spread"),
    "unequal runs, log-normal": ("skewed", "runs"),
    "unequal runs, 30% fail": ("some fail", "runs"),
}


def luck(kind, rng, runs, tasks, experiments=EXPERIMENTS):
    own, of_seed = (rng.standard_normal((experiments, runs, each)) for each in (tasks, 1))
    match kind:
        case "normal":
            return own
        case "skewed":
            return np.exp(own) / 2
        case "shared":
            return 0.6 * own + 0.8 * of_seed
        case "bad seeds":
            return 0.1 * own - 4 * (rng.random(of_seed.shape) < 0.3)
        case "half fail" | "some fail":
            return 0.1 * own - 4 * (rng.random(own.shape) < (0.5 if kind == "half fail" else 0.3))


def levels(tasks):
    return np.linspace(0.2, 1, tasks)


def experiments(case, tasks, runs, shift=0.0):
    """The candidate's scores and the baseline's, each as experiments x runs x tasks."""
    kind, apart = CASES[case]
    rng = np.random.default_rng([list(CASES).index(case), tasks, runs])
    other_runs = {3: 10, 5: 10, 10: 5}[runs] if "runs" in (apart or "") else runs
    one = luck(kind, rng, runs, tasks) * (4 if "spread" in (apart or "") else 1) + shift
    return levels(tasks) + SPREAD * one, levels(tasks) + SPREAD * luck(kind, rng, other_runs, tasks)


def compared(one, other, **options):
    rows = [
        (name, f"{task:02}", run, score)
        for name, each in (("new", one), ("old", other))
        for (run, task), score in np.ndenumerate(each)
    ]
    table = pd.DataFrame(rows, columns=["method", "task", "run", "score"])
    return rleval.compare_methods(table, candidate="new", baseline="old", **options)


def verdicts(ones, others, **options):
    """How often one is called better or worse. This skips the table, whose reading takes most of the time."""
    settings = MethodSettings(**options)
    found = [judging.Judgement.of(*pair, settings) for pair in zip(ones, others, strict=True)]
    public = compared(ones[0], others[0], **options)
    assert public.outcome == found[0].outcome
    assert np.isclose(public.low, found[0].gain.low)
    return np.mean([each.outcome in ("better", "regressed") for each in found])


def rliable(**arrays):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npz")
        np.savez(given, **arrays)
        subprocess.run([RLIABLE, Path(__file__).with_name("rliable_figures.py"), given, found], check=True)
        return np.load(found)["arr_0"]


def rliables_verdicts(ones, others):
    return rliable(one=np.moveaxis(ones, 0, -1), other=np.moveaxis(others, 0, -1)).mean()


def heading(title):
    print(f"\n| {title} | " + " | ".join(f"{tasks} x {runs}" for tasks, runs in SIZES) + " |")
    print("|---" * (len(SIZES) + 1) + "|")


def row(label, rate):
    print(f"| {label} | " + " | ".join(f"{100 * rate(*size):.1f}" for size in SIZES) + " |", flush=True)


def equality():
    rng, worst = np.random.default_rng(0), 0.0
    for tasks, runs, other_runs in (1, 3, 3), (1, 10, 7), (4, 3, 5), (5, 5, 5), (26, 3, 3), (26, 10, 10):
        one, other = (
            rng.lognormal(-0.5, 1, (each, tasks)).round(1) for each in (runs, other_runs)
        )  # With ties.
        found = compared(one, other)
        profile = found.profiles.loc["new", "value"]
        ours = [*found.aggregates.xs("new")["value"], found.probability_of_improvement, *profile]
        worst = max(
            worst, np.abs(ours - rliable(one=one, other=other, thresholds=profile.index.to_numpy())).max()
        )
    print(f"Aggregates, probability of improvement and profiles differ from rliable's by at most {worst:.1e}")


def false_verdicts(statistic):
    heading(f"False verdicts on the {statistic}, %")
    for case, (_, apart) in CASES.items():
        if statistic == "optimality_gap" and "spread" in (apart or ""):
            continue  # A wider spread makes a wider gap, so these methods are not equal in it.
        row(case, lambda *size, case=case: verdicts(*experiments(case, *size), statistic=statistic))


def beside_rliable():
    heading("rliable's false verdicts on the iqm, %")
    for case in "normal", "seeds shared across tasks":
        row(case, lambda *size, case=case: rliables_verdicts(*experiments(case, *size)))


def power():
    def shifted(tasks, runs):
        return experiments("normal", tasks, runs, SHIFTS[tasks])

    heading("A true gain is found, %")
    row("iqm", lambda *size: verdicts(*shifted(*size)))
    row("iqm, shared_seeds=False", lambda *size: verdicts(*shifted(*size), shared_seeds=False))
    row("mean", lambda *size: verdicts(*shifted(*size), statistic="mean"))
    row("rliable, iqm", lambda *size: rliables_verdicts(*shifted(*size)))


def coverage():
    def covered(case, tasks, runs):
        many = levels(tasks) + SPREAD * luck(CASES[case][0], np.random.default_rng(0), 40_000, tasks, 1)[0]
        truth, settings = aggregates.aggregate("iqm", many, "max"), MethodSettings()
        found = (intervals.of_aggregate(each, settings) for each in experiments(case, tasks, runs)[0])
        return np.mean([each.low <= truth <= each.high for each in found])

    heading("One method's interval holds its true iqm, %")
    for case in "normal", "log-normal", "seeds shared across tasks", "half the runs fail":
        row(case, lambda *size, case=case: covered(case, *size))


def hidden_failures():
    """30% of the candidate's runs fail, and none of the baseline's. The true statistic is the same."""

    def rate(statistic, tasks, runs):
        def methods(rng, runs, experiments):
            risky, steady = (luck(each, rng, runs, tasks, experiments) for each in ("some fail", "normal"))
            return levels(tasks) + SPREAD * risky, levels(tasks) + SPREAD * 0.1 * steady

        many = methods(np.random.default_rng(0), 40_000, 1)
        gain = np.subtract(*(aggregates.aggregate(statistic, each[0], "max") for each in many))
        risky, steady = methods(np.random.default_rng([tasks, runs]), runs, EXPERIMENTS)
        return verdicts(risky, steady + gain, statistic=statistic)

    heading("Equal statistics, unequal methods, %")
    for statistic in "mean", "iqm":
        row(statistic, lambda *size, statistic=statistic: rate(statistic, *size))


def regressed_tasks():
    """On the first 300 experiments, since each takes a verdict for every task."""

    def rate(case, tasks, runs, loss=0.0):
        ones, others = (each[:300] for each in experiments(case, tasks, runs))
        ones[..., 0] -= loss * SPREAD
        found = [
            judging.by_task(*pair, range(tasks), MethodSettings()) for pair in zip(ones, others, strict=True)
        ]
        if loss:
            return np.mean([each["outcome"][0] == "regressed" or each["suspected"][0] for each in found])
        return np.mean([(each["outcome"] == "regressed").any() for each in found])

    heading("By task, %")
    for case in "normal", "half the runs fail":
        row(f"any task falsely regressed: {case}", lambda *size, case=case: rate(case, *size))
    row("a loss of 4 standard deviations is named", lambda *size: rate("normal", *size, loss=4))


def more_runs():
    """Train the runs that an open verdict asks for, in a world whose gain is the one that it saw."""
    rng, settings, settled = np.random.default_rng(0), MethodSettings(), []
    for pair in zip(*experiments("normal", 5, 5, 0.6), strict=True):
        first = judging.Judgement.of(*pair, settings)
        if more := first.more_runs(settings.confidence):
            one, other = levels(5) + SPREAD * luck("normal", rng, 5 + more, 5, 2)
            settled.append(
                judging.Judgement.of(one + first.gain.value, other, settings).outcome != "inconclusive"
            )
    print(f"\nOf {len(settled)} open verdicts, the runs that they asked for settled {np.mean(settled):.0%}")


PARTS = {
    "equality": equality,
    **{each: lambda each=each: false_verdicts(each) for each in ("iqm", "mean", "median", "optimality_gap")},
    "rliable": beside_rliable,
    "power": power,
    "coverage": coverage,
    "hidden": hidden_failures,
    "tasks": regressed_tasks,
    "more": more_runs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    for part in parser.parse_args().parts or PARTS:
        PARTS[part]()
