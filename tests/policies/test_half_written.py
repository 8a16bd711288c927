"""Whatever a trainer is still writing is skipped with a warning, and whatever is whole is kept."""

import pickle
import shutil
import tarfile

import numpy as np
import onnx
import pytest
import torch
from toys import DATA

import rleval
from rleval.config import PolicySelection
from rleval.policies import half_written, pickled
from rleval.policies.selection import Selector

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def sample(name, last=""):
    def write(path):
        (shutil.copytree if (DATA / name).is_dir() else shutil.copy)(DATA / name, path)
        return next(path.rglob(last)) if last else path

    return write


def d3rlpy_file(path):
    with tarfile.open(DATA / "d3rlpy/made.tar.xz") as archive:
        member = next(each for each in archive if each.name.rpartition("/")[2] == "dqn.d3")
        path.write_bytes(archive.extractfile(member).read())
    return path


def torchscript(path):
    torch.jit.script(torch.nn.Linear(4, 2)).save(path)
    return path


def onnx_weights(path):
    model = onnx.load(DATA / "exported/ppo_cartpole/actor.onnx")
    onnx.save(model, path, save_as_external_data=True, location="weights")
    return path.with_name("weights")


def policy_file(path):
    weights = np.ones((4, 2))
    pickled.save(rleval.Policy(lambda seen: seen @ weights, "logits"), path)
    return path


def own_pickle(path):
    path.write_bytes(pickle.dumps(np.ones((4, 2))))
    return path


def own_loader(path):
    weights = pickle.loads(path.read_bytes())
    return lambda seen: seen @ weights


KINDS = {
    "sb3": (".zip", sample("sb3/ppo_cartpole/model.zip"), {}),
    "onnx": (".onnx", sample("exported/ppo_cartpole/actor.onnx"), {}),
    "onnx weights": (".onnx", onnx_weights, {}),
    "pt2": (".pt2", sample("exported/ppo_cartpole/actor.pt2"), {"output": "logits"}),
    "offline dqn": (".pt", sample("formats/q_network_v1.pt"), {}),
    "torchscript": (".pt", torchscript, {"output": "logits"}),
    "d3rlpy": (".d3", d3rlpy_file, {}),
    "policy": (".policy", policy_file, {}),
    "rllib": ("", sample("rllib_checkpoint/ppo_cartpole", "module_state.*"), {}),
    "bundle": ("", sample("formats/frozen_v1", "policy.json"), {}),
    "loader": (".weights", own_pickle, {"loader": own_loader, "output": "logits"}),
}


@pytest.fixture
def select(tmp_path, tmp_path_factory):
    def selected(**settings):
        selector = Selector(tmp_path_factory.mktemp("copies"), (), freezes_code=True)
        return list(selector.select([PolicySelection(source=tmp_path / "step_*", **settings)]))

    return selected


@pytest.mark.parametrize(("suffix", "write", "settings"), KINDS.values(), ids=KINDS)
def test_every_kind_is_skipped_until_it_is_whole(select, tmp_path, suffix, write, settings):
    file = write(tmp_path / f"step_1{suffix}")
    content = file.read_bytes().rstrip(b"\n")
    (whole,) = select(**settings)
    assert whole.bundle is not None
    after_a_dot = content.find(pickle.STOP, 0, -1) + 1  # There it ends as a whole pickle does.
    for size in (0, 7, after_a_dot, len(content) // 2, len(content) - 1):
        file.write_bytes(content[:size])
        with pytest.warns(rleval.RlevalWarning, match=f"step_1{suffix}.* is half-written"):
            assert select(**settings) == []


def test_torchscript_under_any_suffix_is_skipped_with_a_warning(select, tmp_path):
    file = torchscript(tmp_path / "step_1.jit")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.warns(rleval.RlevalWarning, match="step_1.jit is half-written"):
        assert select(output="logits") == []


@pytest.mark.parametrize("content", [b"some other file", pickled.HEADER + b"\x80\x05\xff\xff."])
def test_a_damaged_file_is_kept_so_that_its_checkpoint_fails(select, tmp_path, content):
    (tmp_path / "step_1.policy").write_bytes(content)
    (checkpoint,) = select()
    with pytest.raises(rleval.InputError, match=r"step_1\.policy"):
        rleval.load_policy(checkpoint.bundle)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_long_pickle_is_whole_only_at_its_last_byte(protocol):
    content = pickle.dumps([np.zeros(20_000), [f"{number}." for number in range(20_000)]], protocol)
    assert not half_written.is_cut_pickle(content)
    sizes = [*range(40), *range(40, len(content), 19_999), *range(len(content) - 10, len(content))]
    assert all(half_written.is_cut_pickle(content[:size]) for size in sizes)
