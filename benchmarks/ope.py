"""The accuracy of off-policy estimates at their default settings, and whether `trusted` deserves its name."""

import argparse
import tempfile
import time

import numpy as np
import ope_agents
import ope_exact
import ope_problems
import pandas as pd

import rleval
from rleval.ope.backtest import scores

FAMILIES = ope_problems.FAMILIES | ope_exact.FAMILIES | ope_agents.FAMILIES


def estimates(problem, logs, model):
    truths = problem.truths()
    spread = np.ptp([truth for truth, _ in truths])
    for seed in range(1, logs + 1):
        log = problem.log(seed)
        for target, (policy, (truth, error)) in enumerate(zip(problem.targets, truths, strict=True)):
            began = time.perf_counter()
            table = rleval.estimate(policy, log, gamma=problem.gamma, mode=problem.mode, model=model)
            counts = table["recommended"] if table["recommended"].any() else table.index == "fqe"
            name = problem.name + (f", target {problem.labels[target]}" if problem.labels else "")
            yield table.reset_index().assign(
                counts=np.asarray(counts),
                problem=name,
                log=seed,
                truth=truth,
                truth_error=error,
                spread=spread,
                seconds=time.perf_counter() - began,
            )


def judged(rows):
    """An interval may miss by as much as the truth's own error adds to it."""
    reach = np.where(rows["truth"] > rows["value"], rows["high"] - rows["value"], rows["value"] - rows["low"])
    return rows.assign(
        error=(rows["value"] / rows["truth"] - 1).abs(),
        far_off=(rows["value"] - rows["truth"]).abs() > rows["spread"] / 4,
        holds=(rows["value"] - rows["truth"]).abs() <= np.hypot(reach, 1.96 * rows["truth_error"]) + 1e-9,
    )


def accuracy(rows):
    def of_log(part):
        found = scores(part["value"].to_numpy(), part["truth"].to_numpy(), sign=1)
        return pd.Series(
            {
                "absolute error": found["absolute_error"],
                "mean error %": 100 * found["error"],
                "worst %": 100 * part["error"].max(),
                "rank correlation": found["rank_correlation"],
                "regret % of range": 100 * found["regret"] * abs(part["truth"].max()) / part["spread"].max(),
                "seconds": part["seconds"].sum(),
            }
        )

    medians = rows.groupby(["problem", "log"]).apply(of_log).groupby("problem").median()
    by_problem = rows.groupby("problem")
    return medians.assign(
        **{"trusted %": 100 * by_problem["trusted"].mean()},
        **{"of those, holding %": 100 * rows[rows["trusted"]].groupby("problem")["holds"].mean()},
        model=by_problem["model"].agg(lambda names: names.max()),
    )


def calibration(rows):
    def share(flags):
        return f"{flags.mean():.1%} of {len(flags)}" if len(flags) else "none"

    return {
        "trusted intervals that hold the truth": share(rows[rows["trusted"]]["holds"]),
        "trusted, and off by a quarter of the range": share(rows[rows["trusted"]]["far_off"]),
        "off by over 25%, and not trusted": share(~rows[rows["error"] > 0.25]["trusted"]),
        "within 5%, and trusted": share(rows[rows["error"] <= 0.05]["trusted"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "families",
        nargs="*",
        default=[each for each in FAMILIES if "zoo" not in each],
        help=", ".join(FAMILIES),
    )
    parser.add_argument("--logs", type=int, default=5)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--keep", help="a folder in which trained policies and the estimates are kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, tables = options.keep or scratch, []
        for family in options.families:
            found = [
                each
                for problem in FAMILIES[family](folder)
                for each in estimates(problem, options.logs, options.model)
            ]
            tables.append(judged(pd.concat(found, ignore_index=True)))
            tables[-1].to_csv(f"{folder}/{family}-{options.model}.csv")
    show(pd.concat(tables, ignore_index=True))


def show(rows):
    print("The recommended estimate, or else FQE's. Errors and ranks are medians over the logs.")
    print(accuracy(rows[rows["counts"]]).round(2).to_string(), end="\n\n")
    parts = {"recommended, or else fqe": rows[rows["counts"]], "all estimators": rows}
    parts |= dict(list(rows.groupby("estimator", sort=False)))
    print(pd.DataFrame({name: calibration(part) for name, part in parts.items()}).T.to_string())


if __name__ == "__main__":
    main()
