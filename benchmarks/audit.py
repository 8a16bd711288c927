"""The log checks: false alarms on clean logs, planted faults that are caught, and their share of an estimate.

Give it paths of real logs, such as `tests/data/rllib_json/*`, to see what they fail. Files in a folder
`open_bandit` are read with the columns of the Open Bandit Dataset.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import rleval
from rleval.ope import estimation

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import made_logs

OPEN_BANDIT = {"action": "item_id", "reward": "click", "action_prob": "propensity_score", "obs": ["position"]}


def failed(log, **options):
    table = rleval.audit(log, **options)
    return dict(table.loc[~table["passed"], ["check", "detail"]].to_numpy())


def false_alarms(seeds):
    alarms = 0
    for seed in seeds:
        table, name = made_logs.clean(seed)
        make_env = (made_logs.DISCRETE | made_logs.CONTINUOUS)[name.partition(",")[0]]
        if found := failed(table, env=make_env):
            alarms += 1
            print(f"  seed {seed} ({name}): {found}")
    print(f"False alarms: {alarms} of {len(seeds)} clean logs (target: 1 in 100)")


def caught(seeds):
    total = 0
    for name in made_logs.FAULTS:
        logs = (made_logs.faulty(name, seed) for seed in seeds)
        count = sum(bool(set(checks) & set(failed(table))) for table, checks in logs)
        total += count
        print(f"  {name:<40}{count} of {len(seeds)}")
    print(
        f"Caught and named: {total} of {len(seeds) * len(made_logs.FAULTS)} planted faults, in logs of "
        "3,000 steps"
    )


def cost():
    """Both times come from one call of `estimate`. The checks' includes fitting the log to the policy."""
    prepared, spent = estimation.prepared, []

    def timed(*arguments):
        start = time.process_time()
        try:
            return prepared(*arguments)
        finally:
            spent.append(time.process_time() - start)

    estimation.prepared = timed
    envs = made_logs.DISCRETE | made_logs.CONTINUOUS
    for env, steps in [
        ("cartpole", 500),
        ("cartpole", 10_000),
        ("cartpole", 100_000),
        ("pendulum", 20_000),
        ("lake", 20_000),
        ("bandit", 20_000),
    ]:
        if env in made_logs.CONTINUOUS:
            logger, output, answer = (
                "gaussian",
                "gaussian",
                lambda seen: (seen[:, :1] / 5, np.full((len(seen), 1), 0.3)),
            )
        else:
            width = envs[env]().action_space.n
            logger, output, answer = (
                "softmax",
                "logits",
                lambda seen, width=width: np.zeros((len(seen), width)),
            )
        policy, shares = rleval.load_policy(answer, output=output), []
        log = rleval.read_dataset(made_logs.played(envs[env], logger, steps, 0))
        for seed in range(3):  # Another seed fits the model anew.
            start = time.process_time()
            rleval.estimate(policy, log, seed=seed)
            whole = time.process_time() - start
            shares.append((spent[-1] / whole, whole))
        share, whole = sorted(shares)[1]
        print(f"  {env}, {steps:,} steps: {share:.1%} of {whole:.2f} s (target: 5%)")
    estimation.prepared = prepared


def real(paths):
    for path in paths:
        is_bandit = "open_bandit" in path.parts
        try:
            found = failed(rleval.read_dataset(path, columns=OPEN_BANDIT) if is_bandit else path)
        except rleval.InputError as error:
            found = f"not read: {error}"
        print(f"  {path.parent.name}/{path.name}: {found or 'passes'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--clean", type=int, default=500, help="how many clean logs")
    parser.add_argument("--planted", type=int, default=6, help="how many logs of each fault")
    parser.add_argument(
        "--first-seed", type=int, default=10_000, help="the checks were developed on lower seeds"
    )
    parser.add_argument("--no-cost", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    real(options.logs)
    if options.clean:
        false_alarms(range(options.first_seed, options.first_seed + options.clean))
    if options.planted:
        caught(range(options.first_seed, options.first_seed + options.planted))
    if not options.no_cost:
        cost()


if __name__ == "__main__":
    main()
