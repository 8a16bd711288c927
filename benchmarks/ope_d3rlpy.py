"""d3rlpy's FQE on the logs that `ope.py` makes of the RL Zoo's agents."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from ope_agents import FAMILIES

from rleval.ope.backtest import scores
from rleval.policies.policy import Actor

PYTHON = Path(os.environ.get("D3RLPY_VENV", ".venv-d3rlpy"), "bin", "python")


def save(problem, log, path):
    space = log.action_space
    states = np.concatenate([each.observations[: len(each)] for each in log])
    last = np.concatenate([np.arange(len(each)) == len(each) - 1 for each in log])
    terminals = last & np.repeat([each.terminated for each in log], list(map(len, log)))

    def played(actions):
        return np.clip(actions, space.low, space.high).astype("f") if isinstance(space, Box) else actions

    np.savez(
        path,
        states=states,
        actions=played(np.concatenate([each.actions for each in log])),
        rewards=np.concatenate([each.rewards for each in log]),
        terminals=terminals,
        timeouts=last & ~terminals,
        wanted=[
            played(Actor(each, space, "greedy")(states, None, None)[0].actions) for each in problem.targets
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=[each for each in FAMILIES if each.startswith("zoo")])
    parser.add_argument("--keep", help="the folder that `ope.py` kept its logs in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for problem in (
            each for name in options.families for each in FAMILIES[name](options.keep or scratch)
        ):
            save(problem, problem.log(1), path := Path(scratch, "log.npz"))
            command = [PYTHON, Path(__file__).with_name("d3rlpy_fqe.py"), path]
            printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            values = np.array(printed.splitlines()[-1].split(), float)
            found = scores(values, np.array(problem.truths())[:, 0], sign=1)
            print(
                problem.name,
                values.round(1),
                {name: round(each, 2) for name, each in found.items()},
                flush=True,
            )


if __name__ == "__main__":
    main()
