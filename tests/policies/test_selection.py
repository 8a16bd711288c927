import shutil
import subprocess
import sys

import numpy as np
import pytest
from toys import DATA, reference

import rleval
from rleval.config import PolicySelection
from rleval.policies import loading
from rleval.policies.selection import Selector
from rleval.runtime import files

PPO, DQN = (DATA / "sb3" / name / "model.zip" for name in ("ppo_cartpole", "dqn_cartpole"))


@pytest.fixture
def select(tmp_path, tmp_path_factory):
    def selected(how, seen=()):
        selector = Selector(tmp_path_factory.mktemp("copies"), seen, freezes_code=True)
        return list(selector.select([PolicySelection(source=tmp_path / "*.zip", select=how)]))

    return selected


def test_new_goes_by_content_so_a_file_that_is_written_over_is_new(select, tmp_path):
    assert select("new") == []
    shutil.copy(PPO, tmp_path / "model.zip")
    (first,) = select("new")
    shutil.copy(PPO, tmp_path / "renamed.zip")
    assert select("new", {first.digest}) == []
    shutil.copy(DQN, tmp_path / "model.zip")
    assert [each.name for each in select("new", {first.digest})] == ["model"]
    assert rleval.load_policy(first.policy.source).output == "logits"


@pytest.mark.parametrize("size", [0, 5000])
def test_a_half_written_file_is_skipped_and_the_latest_is_the_one_before(select, tmp_path, size):
    for step in (900, 1000):
        shutil.copy(PPO, tmp_path / f"ppo_{step}_steps.zip")
    (tmp_path / "ppo_10000_steps.zip").write_bytes(PPO.read_bytes()[:size])
    with pytest.warns(rleval.RlevalWarning, match="ppo_10000_steps.zip is half-written"):
        assert [[each.step for each in select(how)] for how in ("all", "latest")] == [[900, 1000], [1000]]


def test_a_copy_takes_its_statistics_along(select, tmp_path):
    shutil.copytree(DATA / "sb3/ppo_cartpole_vecnormalize", tmp_path, dirs_exist_ok=True)
    (checkpoint,) = select("all")
    shutil.rmtree(tmp_path)
    returns = rleval.evaluate(checkpoint.bundle, "CartPole-v1", seeds=range(3)).episodes["return"]
    assert list(returns) == reference("sb3/ppo_cartpole_vecnormalize/probe.json")["deterministic_returns"][:3]


def test_frozen_policy_format_version_1_keeps_opening():
    policy = rleval.load_policy(DATA / "formats/frozen_v1")
    assert (policy.temperature, policy.model(np.float32([[5]])).tolist()) == (0.5, [[10, 3]])


@pytest.mark.slow
def test_a_network_made_of_code_has_the_same_digest_in_every_process(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ntorch.manual_seed(0)\n"
        "class Net(torch.nn.Linear):\n    output = 'logits'\nnet = Net(4, 2)"
    )
    script = (
        "import pathlib, sys, rleval\nfrom rleval.policies import bundle, selection\n"
        "config = rleval.config.PolicyConfig(source='mine:net')\n"
        "frozen = selection.freeze(config, pathlib.Path(sys.argv[1]))\n"
        "print(bundle.digest(frozen))\n"
        "print(rleval.evaluate(frozen.source, 'CartPole-v1', duration=2).dataset.steps)"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, name], cwd=tmp_path) for name in "ab"
    )
    assert first == second


class LacksItsWeights:
    output = "logits"

    def __init__(self):
        self.weights = np.load("no_such_weights.npy")


def test_code_that_misses_a_file_is_kept_so_that_its_checkpoint_fails(tmp_path):
    selector = Selector(tmp_path, (), freezes_code=True)
    (checkpoint,) = selector.select([PolicySelection(source=LacksItsWeights)])
    with pytest.raises(FileNotFoundError, match="no_such_weights"):
        loading.load(checkpoint.policy)


def test_a_new_checkpoint_is_hashed_once(select, tmp_path, monkeypatch):
    shutil.copy(PPO, tmp_path / "model.zip")
    (expected,) = select("all")
    hashed, checksum = [], files.checksum
    monkeypatch.setattr(files, "checksum", lambda path: hashed.append(path) or checksum(path))
    assert [each.digest for each in select("new")] == [expected.digest]
    assert len(hashed) == 1


def test_a_file_that_changes_between_hash_and_copy_gets_the_digest_of_the_copy(select, tmp_path, monkeypatch):
    shutil.copy(DQN, tmp_path / "model.zip")
    (expected,) = select("all")
    shutil.copy(PPO, tmp_path / "model.zip")
    checksum = files.checksum
    monkeypatch.setattr(
        files, "checksum", lambda path: [checksum(path), shutil.copy(DQN, tmp_path / "model.zip")][0]
    )
    assert [each.digest for each in select("new")] == [expected.digest]


def test_frozen_copies_under_a_glob_keep_their_settings(tmp_path):
    shutil.copytree(DATA / "formats/frozen_v1", tmp_path / "kept/monday")
    assert rleval.load_policy(tmp_path / "kept/*").temperature == 0.5
