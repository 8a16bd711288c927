"""Suites whose scores are known: a model is a text file with a number, which is the return that it earns."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from toys import PaysAmount

PAYS = "toys:PaysAmount"


def load(path):
    amount = float(path.read_text())
    return lambda observations: np.full((len(observations), 1), amount)


_WEIGHTS = np.zeros(1)


def _play_weights(observations):
    return np.tile(_WEIGHTS, (len(observations), 1))


def load_into_one(path):
    _WEIGHTS[:] = float(path.read_text())
    return _play_weights


def write_runs(folder, scores):
    """`scores[method][task]` lists the runs, which are numbered from 1."""
    for method, tasks in scores.items():
        for task, amounts in tasks.items():
            for run, amount in enumerate(amounts, start=1):
                (place := folder / "runs" / method / task / f"seed_{run}").mkdir(parents=True, exist_ok=True)
                (place / "model.txt").write_text(str(amount))


def suite_of(folder, pattern="runs/{method}/{task}/seed_{run}/model.txt", **settings):
    return {
        "name": folder.name,
        "suite": {"a": PAYS, "b": PAYS},
        "policies": [{"source": str(folder / pattern), "loader": "suites:load", "output": "actions"}],
        "evaluate": {"duration": 2},
    } | settings


class Fatal(PaysAmount):
    """With the variable KILLED_BY set, that action kills the process."""

    def reward(self, action):
        if os.environ.get("KILLED_BY") == f"{action[0]:g}":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().reward(action)


class Meeting(PaysAmount):
    """Pays only once two different actions are being played. It leaves a file for each in the folder."""

    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)

    def reward(self, action):
        (self.folder / f"{action[0]:g}").touch()
        deadline = time.monotonic() + 120
        while len(list(self.folder.iterdir())) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return super().reward(action)
