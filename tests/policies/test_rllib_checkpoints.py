"""Real RLlib checkpoints, against what RLlib itself did with them."""

import json
import os
import pickle
import shutil
import sys
import tarfile

import cloudpickle
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from toys import DATA, heads_paying_one, reference

import rleval
from rleval import spaces
from rleval.config import PolicySelection
from rleval.policies import checkpoints
from rleval.policies.policy import Actor
from rleval.policies.selection import Selector
from rleval.spaces import trees

SAMPLES = DATA / "rllib_checkpoint"
MODULE = "learner_group/learner/rl_module/default_policy"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rllib")
    with tarfile.open(SAMPLES / "made.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def replayed(policy, folder, mode):
    """The policy's choices on each observation that RLlib acted on, with what RLlib recorded there."""
    probe = json.loads((folder / "probe.json").read_text())
    actor, copy = Actor(policy, policy.action_space, mode), spaces.copier(policy.observation_space)
    outputs = probe.get("action_dist_inputs") or probe["q_values"]
    for episode, of_episode in zip(probe["episodes"], outputs, strict=True):
        state = trees.stack([actor.initial_state()]) if policy.is_recurrent else None
        for seen, action, output in zip(
            episode["observations"][:-1], episode["actions"], of_episode, strict=True
        ):
            choices, state = actor(trees.stack([copy(seen)]), state, None)
            yield choices, action, np.array(output)


def assert_acts_as_rllib_did(source, folder):
    policy = pickle.loads(cloudpickle.dumps(rleval.load_policy(source)))
    ours, theirs = zip(
        *((choices.actions[0], action) for choices, action, _ in replayed(policy, folder, "greedy")),
        strict=True,
    )
    assert np.array(ours) == pytest.approx(np.array(theirs), abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*not inside its algorithm")
@pytest.mark.parametrize("name", ["ppo_cartpole", "ppo_pendulum"])
def test_a_modules_folder_reproduces_its_probe(name):
    probe, policy = reference(f"rllib_checkpoint/{name}/probe.json"), rleval.load_policy(SAMPLES / name)
    choices = Actor(policy, policy.action_space, "sample")(np.float32(probe["observations"]), None, None)[0]
    assert choices.most_likely() == pytest.approx(np.array(probe["env_actions"]), abs=1e-5)
    scale = np.log(2) if name == "ppo_pendulum" else 0
    logp = choices.likelihood(choices.most_likely()).logp
    assert logp + scale == pytest.approx(probe["log_prob_of_deterministic_action"], abs=1e-5)
    returns = rleval.evaluate(policy, probe["env"], seeds=probe["reset_seeds"]).episodes["return"]
    assert list(returns) == pytest.approx(probe["deterministic_returns"], abs=0.05)


DISCRETE = [
    "ppo_image",
    "ppo_default_filters",
    "ppo_one_hot",
    "appo",
    "bc",
    "dqn",
    "dqn_atoms",
    "sac_discrete",
]
GAUSSIAN = [
    "ppo_free_std",
    "ppo_unscaled",
    "ppo_lstm",
    "ppo_flattened",
    "ppo_filtered",
    "ppo_filtered_parts",
    "ppo_msgpack",
]


@pytest.mark.parametrize("name", [*DISCRETE, *GAUSSIAN, "ppo_deep", "sac", "tqc"])
def test_the_env_gets_the_actions_that_rllib_gave_it(made, name):
    assert_acts_as_rllib_did(made / name, made / name)


@pytest.mark.parametrize("name", [*DISCRETE, "ppo_deep"])
def test_scores_are_rllibs(made, name):
    for choices, _, output in replayed(rleval.load_policy(made / name), made / name, "sample"):
        assert choices.scores[np.isfinite(choices.scores)] == pytest.approx(output, abs=1e-4)


@pytest.mark.parametrize("name", [*GAUSSIAN, "sac", "tqc"])
def test_densities_are_rllibs_in_the_envs_units(made, name):
    unit, half_width, centre = np.array([0.2, -0.4]), np.array([5, 2]), np.array([5, -1])
    action = centre + unit * half_width
    for choices, _, output in replayed(rleval.load_policy(made / name), made / name, "sample"):
        mean, log_std = np.split(output, 2)
        if name == "ppo_unscaled":
            expected = stats.norm(mean, np.exp(log_std)).logpdf(action)
        elif name in GAUSSIAN:
            expected = stats.norm(mean, np.exp(log_std)).logpdf(unit) - np.log(half_width)
        else:
            expected = stats.norm(mean, np.exp(log_std.clip(-5, 2))).logpdf(np.arctanh(unit))
            expected -= np.log(half_width * (1 - unit**2))
        assert choices.likelihood(action[None]).logp[0] == pytest.approx(expected.sum(), rel=1e-3, abs=1e-4)


def test_a_module_inside_a_checkpoint_keeps_its_connectors(made):
    assert_acts_as_rllib_did(made / "ppo_flattened" / MODULE, made / "ppo_flattened")
    observed = rleval.load_policy(made / "ppo_flattened").observation_space
    assert isinstance(observed, Dict)
    assert isinstance(observed["a"], Tuple)


def test_statistics_are_found_without_a_local_env_runner(made):
    """The env shows values between 5 and 9, so their mean is near 7."""
    (standardise,) = rleval.load_policy(made / "ppo_remote").model.steps
    assert standardise(np.float32([[7, 7, 7]])) == pytest.approx(np.zeros((1, 3)), abs=0.7)


def test_a_module_that_was_taken_from_its_filter_is_warned_of(made, tmp_path):
    shutil.copytree(made / "ppo_flattened" / MODULE, tmp_path / "alone")
    with pytest.warns(rleval.RlevalWarning, match="MeanStdFilter"):
        rleval.load_policy(tmp_path / "alone")


@pytest.mark.parametrize("part", [MODULE, "learner_group"])
def test_a_module_that_was_taken_from_its_checkpoint_names_what_is_assumed(made, tmp_path, part):
    shutil.copytree(made / "ppo_unscaled" / part, tmp_path / "alone")
    with pytest.warns(rleval.RlevalWarning, match=r"assumed .*normalize_actions=True.*raw observations"):
        rleval.load_policy(tmp_path / "alone")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("custom_module", r"MyModule, is not one of RLlib's default.*'module:name'.*ONNX"),
        ("custom_connector", r"cannot apply its connector PrevActionsPrevRewards.*'module:name'.*ONNX"),
        (f"custom_connector/{MODULE}", "PrevActionsPrevRewards"),
        ("two_agents", "several modules: left, right. Name the folder"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_by_name(made, name, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.load_policy(made / name)


def test_one_of_several_agents_loads_from_its_folder(made):
    policy = rleval.load_policy(made / "two_agents/learner_group/learner/rl_module/left")
    assert (policy.observation_space, policy.action_space) == (Box(-2, 2, (3,)), Discrete(3))


def test_the_old_api_stack_is_refused(tmp_path):
    (tmp_path / "rllib_checkpoint.json").write_text("{}")
    (tmp_path / "policies").mkdir()
    with pytest.raises(rleval.InputError, match="old API stack"):
        rleval.load_policy(tmp_path)


@pytest.mark.filterwarnings("ignore:.*not inside its algorithm")
def test_other_spaces_are_refused_with_both():
    with pytest.raises(rleval.InputError, match=r"(?s)observations in Box.*\(3,\).* the env has Box.*\(4,\)"):
        rleval.evaluate(SAMPLES / "ppo_pendulum", "CartPole-v1")


def test_off_policy_estimates_weigh_by_the_modules_probabilities():
    probe = reference("rllib_checkpoint/ppo_cartpole/probe.json")
    log = heads_paying_one(probe["observations"])
    value = rleval.estimate(SAMPLES / "ppo_cartpole", log, estimators=["is"]).loc["is", "value"]
    assert value == pytest.approx(2 * special.softmax(probe["action_dist_inputs"], axis=1)[:, 1].mean())


def test_checkpoints_are_selected_from_a_trial_and_frozen_with_their_connectors(made, tmp_path):
    trial = tmp_path / "trial"
    for number, name in enumerate(["appo", "ppo_filtered", "ppo_flattened"]):
        shutil.copytree(made / name, trial / f"checkpoint_00000{number}")
    (trial / "checkpoint_000002/algorithm_state.pkl").unlink()

    def selected(source, how, seen=()):
        selector = Selector(tmp_path / f"copies_{how}_{len(seen)}", seen, freezes_code=True)
        with pytest.warns(rleval.RlevalWarning, match="checkpoint_000002.* is half-written"):
            return list(selector.select([PolicySelection(source=source, select=how)]))

    first, second = selected(trial, "all")
    assert [(each.name, each.step) for each in (first, second)] == [
        ("checkpoint_000000", 0),
        ("checkpoint_000001", 24),
    ]
    assert [each.digest for each in selected(trial / "checkpoint_*", "latest")] == [second.digest]
    (new,) = selected(trial / "*" / MODULE, "new", {first.digest})
    assert (new.name, new.step, new.digest) == ("checkpoint_000001/default_policy", 24, second.digest)
    shutil.rmtree(trial)
    assert_acts_as_rllib_did(new.bundle, made / "ppo_filtered")


def test_a_dot_in_a_folders_name_is_no_suffix(made, tmp_path):
    shutil.copytree(made / "bc", tmp_path / "lr_0.5_step_70")
    assert [(each.name, each.step) for each in checkpoints.find(PolicySelection(source=tmp_path))] == [
        ("lr_0.5_step_70", 70)
    ]


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("file", ["class_and_ctor_args.pkl", "module_state.pkl"])
def test_loading_runs_no_code(made, tmp_path, file):
    folder = shutil.copytree(made / "bc", tmp_path / "module")
    (folder / file).write_bytes(pickle.dumps({"weights": MakesFolder(tmp_path / "ran")}))
    with pytest.raises(rleval.InputError, match="module"):
        rleval.load_policy(folder)
    assert not (tmp_path / "ran").exists()


def test_ray_is_not_needed(made, monkeypatch):
    for name in ["ray", *(name for name in sys.modules if name.startswith("ray."))]:
        monkeypatch.setitem(sys.modules, name, None)
    assert_acts_as_rllib_did(made / "ppo_flattened", made / "ppo_flattened")


@pytest.mark.parametrize("content", [b"\x80\x05}r\xff\xff\xff\x7f.", b"\x80\x05\x96\0\0\0\0\x10\0\0\0."])
def test_a_huge_index_or_length_is_refused_before_memory_is_taken(made, tmp_path, content):
    folder = shutil.copytree(made / "bc", tmp_path / "module")
    (folder / "module_state.pkl").write_bytes(content)
    with pytest.raises(rleval.InputError, match=r"more objects than it can hold|only 1 remain"):
        rleval.load_policy(folder)


@given(file=st.sampled_from(["class_and_ctor_args.pkl", "module_state.pkl"]), share=st.floats(0, 0.999))
def test_a_file_that_is_cut_off_anywhere_is_named(made, file, share):
    folder = shutil.copytree(made / "bc", made / "cut", dirs_exist_ok=True)
    content = (folder / file).read_bytes()
    (folder / file).write_bytes(content[: int(share * len(content))])
    with pytest.raises(rleval.InputError, match=f"{file} is damaged or cut off"):
        rleval.load_policy(folder)


@given(data=st.data(), file=st.sampled_from(["class_and_ctor_args.pkl", "module_state.pkl"]))
def test_any_damage_gives_a_policy_or_a_message(made, data, file):
    folder = shutil.copytree(made / "bc", made / "damaged", dirs_exist_ok=True)
    content = bytearray((folder / file).read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (folder / file).write_bytes(content)
    try:
        outcome = rleval.load_policy(folder).name
    except rleval.InputError as error:
        outcome = str(error)
    assert "damaged" in outcome
