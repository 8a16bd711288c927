"""RLlib's checkpoints of several agents, against what RLlib's own env runner did with them."""

import json
import pickle
import shutil
import tarfile

import cloudpickle
import numpy as np
import pytest
from toys import DATA

import rleval
from rleval.config import PolicySelection
from rleval.policies import Team
from rleval.policies.policy import Actor
from rleval.policies.selection import Selector

MODULES = "learner_group/learner/rl_module"
SIDES = {"adversary_0": "bad", "agent_*": "good"}
CASES = [("by_name", None), ("by_side", SIDES), ("shared", None), ("shared_flattened", None)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rllib_teams")
    with tarfile.open(DATA / "rllib_checkpoint/teams.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def probe_of(folder):
    return json.loads((folder / "probe.json").read_text())


def assert_acts_as_rllib_did(policy, folder, agents=None):
    probe = probe_of(folder)
    for agent in agents or probe["actions"][0]:
        own = policy.member(agent) if isinstance(policy, Team) else policy
        seen = np.array([each[agent] for each in probe["observations"][:-1]], own.observation_space.dtype)
        choices, _ = Actor(own, own.action_space, "sample")(seen, None, None)
        theirs = np.array([each[agent] for each in probe["actions"]])
        assert choices.most_likely() == pytest.approx(theirs, abs=1e-5)
        outputs = np.array(probe["action_dist_inputs"][agent])
        if own.output == "logits":
            assert choices.scores[:, 0] == pytest.approx(outputs, abs=1e-5)
        else:  # RLlib's [-1, 1] is the env's [0, 1]. Unlike the actions, these means are not clipped.
            assert own.model(seen)[0] == pytest.approx((outputs[:, :5] + 1) / 2, abs=1e-5)


@pytest.mark.parametrize(("name", "modules"), CASES)
def test_every_agent_gets_the_actions_that_rllib_gave_it(made, name, modules):
    policy = pickle.loads(cloudpickle.dumps(rleval.load_policy(made / name, modules=modules)))
    assert_acts_as_rllib_did(policy, made / name)


def test_modules_with_other_names_than_the_agents_are_not_guessed(made):
    with pytest.raises(rleval.InputError, match=r"bad, good.*adversary_0, agent_0, agent_1.*`modules: "):
        rleval.load_policy(made / "by_side")


def test_an_unknown_module_is_refused_by_name(made):
    with pytest.raises(rleval.InputError, match=r"modules: 'god' .*Did you mean 'good'"):
        rleval.load_policy(made / "by_side", modules={"agent_*": "god"})


def test_a_module_is_not_given_to_an_agent_that_it_does_not_fit(made):
    team = rleval.load_policy(made / "by_side", modules={"*": "good"})
    with pytest.raises(rleval.InputError, match=r"by_side/good has no policy for 'adversary_0'"):
        team.for_agents(["adversary_0", "agent_0", "agent_1"])


def test_modules_are_only_for_rllib():
    with pytest.raises(rleval.InputError, match=r"modules: .*RLlib"):
        rleval.load_policy(DATA / "sb3/ppo_cartpole/model.zip", modules={"a": "b"})


@pytest.mark.parametrize(
    ("name", "module", "agents"),
    [("by_name", "listener_0", ["listener_0"]), ("by_side", "good", ["agent_0", "agent_1"])],
)
def test_one_module_loads_from_its_folder_and_from_a_copy(made, tmp_path, name, module, agents):
    source = made / name / MODULES / module
    (kept,) = Selector(tmp_path, (), freezes_code=True).select([PolicySelection(source=source)])
    for each in (source, kept.bundle):
        assert_acts_as_rllib_did(rleval.load_policy(each), made / name, agents)


def test_a_copy_keeps_every_module_and_the_mapping(made, tmp_path):
    shutil.copytree(made / "by_side", trial := tmp_path / "trial/checkpoint_000000")
    entries = [PolicySelection(source=trial.parent, modules=each) for each in (SIDES, {"agent_*": "good"})]
    whole, part = Selector(tmp_path / "copies", (), freezes_code=True).select(entries)
    shutil.rmtree(trial)
    assert whole.digest != part.digest
    assert_acts_as_rllib_did(rleval.load_policy(whole.bundle), made / "by_side")


def test_a_checkpoint_with_a_half_written_module_is_skipped(made, tmp_path):
    shutil.copytree(made / "by_name", trial := tmp_path / "checkpoint")
    state = trial / MODULES / "speaker_0/module_state.pkl"
    state.write_bytes(state.read_bytes()[:200])
    with pytest.warns(rleval.RlevalWarning, match="half-written"):
        assert not list(
            Selector(tmp_path / "c", (), freezes_code=True).select([PolicySelection(source=trial)])
        )
