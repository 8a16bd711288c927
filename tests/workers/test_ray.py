"""The same bits from any number of workers, and from a real Ray that never leaves loopback."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from servers import can_unshare, environment, family, kill
from toys import SUPPORT

import rleval

pytestmark = pytest.mark.slow

WATCHERS = """
import os, sys, time
from pathlib import Path

import gymnasium
import numpy as np

PRICES = Path(__file__).parent / "prices.txt"
FACTOR = 1

class Shop(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), FACTOR * float(PRICES.read_text()), True, False, {}

class Where:
    def on_episode_end(self, episode):
        from helpers import score  # The driver has not imported it.
        episode.metrics["score"] = score.of(episode)
        if "ray" in sys.modules:
            notes = Path(os.environ["MISHAPS_IN"])
            node = sys.modules["ray"].get_runtime_context().get_node_id()
            (notes / f"node-{node}").write_text(str(Path(os.environ["DRIVER_IN"], "watchers.py").exists()))
            while len(list(notes.glob("node-*"))) < 2:
                time.sleep(0.1)

class EndsTheSpareNode:
    def on_episode_end(self, episode):
        lost = Path(os.environ["MISHAPS_IN"], "lost")
        if "SPARE" in os.environ:
            lost.touch()
            os.kill(os.getppid(), 9)
            time.sleep(600)
        while not lost.exists():
            time.sleep(0.1)

class Fatal:
    def on_episode_step(self, episode):
        if episode.index == 6:
            os._exit(1)
"""


@pytest.fixture
def project(tmp_path, tmp_path_factory, write_config, monkeypatch):
    """The user's folder, and the config in it."""
    shutil.copy(SUPPORT / "mishaps.py", tmp_path)
    (tmp_path / "watchers.py").write_text(WATCHERS)
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/score.py").write_text("def of(episode): return episode.observation[0]")
    (tmp_path / "prices.txt").write_text("3")
    monkeypatch.setenv("MISHAPS_IN", str(tmp_path_factory.mktemp("notes")))
    monkeypatch.setenv("DRIVER_IN", str(tmp_path))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield write_config(
        env={"id": "mishaps:Walk", "kwargs": {"prices": "prices.txt"}},
        collect={"policy": "mishaps:coin", "duration": 32},
        train={"algorithm": "offline_dqn", "timesteps": 20, "checkpoints": 1},
        evaluate={"duration": 32, "mode": "sample", "hooks": ["watchers:Where"]},
        ope={"estimators": ["wis", "wpdis"]},
        execution={"block_size": 4, "files": ["prices.txt"]},
    )
    for name in ("mishaps", "watchers", "helpers", "helpers.score"):
        sys.modules.pop(name, None)


def on_ray(scenario, folder, home):
    env = environment(
        home, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0, RAY_USAGE_STATS_ENABLED=0, RAY_AUTH_MODE="disabled"
    )
    env["PYTHONPATH"] = env["PYTHONPATH"].partition(":")[2]  # The nodes must not find this folder's modules.
    command = [sys.executable, SUPPORT / "on_ray.py", scenario]
    if can_unshare():
        command = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command]
    process = subprocess.Popen(command, cwd=folder, env=env)
    try:
        assert process.wait(400) == 0
    finally:
        kill(family(process) if process.poll() is None else [])
    notes = Path(env["MISHAPS_IN"])
    return json.loads((notes / "found.json").read_text()), [each.read_text() for each in notes.glob("node-*")]


def digest_here():
    env = {"id": "mishaps:Walk", "kwargs": {"prices": "prices.txt"}}
    return rleval.evaluate("mishaps:coin", env, duration=32, mode="sample", block_size=4).dataset.digest


@pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")
def test_two_nodes_that_cannot_see_the_users_files_give_the_same_bits(
    project, pipeline, store, home, monkeypatch
):
    def bits(result):
        runs = [store().get_run(each["run_id"]) for each in (result, *result["checkpoints"])]
        digests = [sorted(each.dataset.digest for each in run.inputs.dataset_inputs) for run in runs]
        return digests, result["behaviour"], [(each["online"], each["ope"]) for each in result["checkpoints"]]

    monkeypatch.chdir(project.parent)
    found, nodes = on_ray("cluster", project.parent, home)
    assert nodes == [str(not can_unshare())] * 2
    assert found["run"]["checkpoints"][0]["online"]["score"]["n"] == 32
    for workers in (1, 2, 8):
        here = pipeline(rleval.load_config(project, {"execution.workers": workers}))
        assert bits(here.to_json()) == bits(found["run"])
    for digest, (warning,) in (found["one death"], found["node lost"]):
        assert (digest, "failed once and succeeded" in warning) == (digest_here(), True)
    assert found["variables"] == [7 * 3] * 2
    assert re.match(r"Episode 6 \(seed \d+\), step 0: A worker process died", found["fatal"])


def test_with_no_address_a_ray_starts_on_loopback_and_ends(project, home, monkeypatch):
    monkeypatch.chdir(project.parent)
    found, _ = on_ray("no_address", project.parent, home)
    assert (found["evaluated"], found["mapped"]) == ([digest_here(), []], [1, 2, 3])
    assert found["dashboards"] == 0
    assert {address.removeprefix("::ffff:") for address in found["listens on"]} == {"127.0.0.1"}
