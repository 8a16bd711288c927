"""A log's units and normalization are held against the policy's."""

import json
import tarfile
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from scipy import stats
from test_log_checks import failed, quietly
from toys import DATA, PaysAction, fixed

import rleval
from rleval.datasets.fitting import fitted
from rleval.policies.policy import Actor

SB3 = DATA / "sb3/ppo_cartpole_vecnormalize"


def throttle():
    return PaysAction([0], action_space=Box(0, 10, (1,)))


def rllib_log(path, seen, actions, logp, rewards):
    batch = {"obs": seen, "actions": actions, "action_logp": logp, "rewards": rewards}
    batch = {name: column.tolist() for name, column in batch.items()} | {"terminateds": [True] * len(seen)}
    path.write_text(json.dumps({"type": "SampleBatch"} | batch) + "\n")
    return path


def wis(policy, log, **options):
    return rleval.estimate(policy, log, estimators=["wis"], **options).loc["wis"]


def test_an_rllib_log_in_the_envs_units(tmp_path):
    """The action is paid, so a target centred on 5.5 is worth that."""
    actions = np.random.default_rng(0).normal(5, 1, 1000)
    log = rllib_log(
        tmp_path / "log.json", np.zeros((1000, 1)), actions[:, None], stats.norm(5).logpdf(actions), actions
    )
    target = fixed(([5.5], [0.7]), "gaussian")
    with pytest.warns(rleval.RlevalWarning, match="`normalize_actions: false`"):
        assert not wis(target, log, env=throttle)["trusted"]
    saved = rleval.read_dataset(log, normalize_actions=False).save(tmp_path / "saved")
    assert wis(target, saved, env=throttle)[["value", "trusted"]].tolist() == [
        pytest.approx(5.5, abs=0.1),
        True,
    ]


def test_actions_in_units_of_one_contradict_the_other_setting(tmp_path):
    actions = np.random.default_rng(0).uniform(-1, 1, 300)
    log = rllib_log(tmp_path / "log.json", np.zeros((300, 1)), actions[:, None], np.log([0.5] * 300), actions)
    assert not failed(rleval.read_dataset(log, normalize_actions=True), env=throttle)
    stated = rleval.read_dataset(log, normalize_actions=False)
    assert "`normalize_actions: true`" in failed(stated, env=throttle)["action_units"]


def test_a_table_of_scaled_actions_as_in_a_replay_buffer_of_sac():
    def env():
        return PaysAction([0], action_space=Box(-2, 2, (1,)))

    actions = np.linspace(-1, 1, 400)
    table = pd.DataFrame({"obs": 0.0, "action_0": actions, "reward": 2 * actions})
    assert (
        list(failed(table, env=env))
        == list(failed(table.assign(action_0=5 * actions), env=env))
        == ["action_units"]
    )
    log = rleval.read_dataset(table, normalize_actions=True)
    found = rleval.estimate(fixed([1.0], "actions"), log, env=env, estimators=["fqe"])
    assert found["value"].item() == pytest.approx(1, abs=0.02)


def test_the_switch_is_refused_for_a_log_that_knows_its_units():
    with pytest.raises(rleval.InputError, match="`normalize_actions` is for the format"):
        rleval.read_dataset(DATA / "formats/dataset_v1", normalize_actions=False)


def test_columns_in_another_order_and_actions_that_the_policy_lacks():
    table, policy = pd.DataFrame({"action": 0, "reward": 1}, index=range(50)), DATA / "sb3/ppo_cartpole"
    table = table.assign(obs_angle=0.1, obs_spin=0.0, obs_x=2.0, obs_speed=0.0)
    assert "obs[2] lies outside its bounds" in failed(table, policy=policy)["observation_units"]
    assert not failed(rleval.read_dataset(table, normalized_observations=False), policy=policy)
    log = rleval.read_dataset(table, columns={"obs": ["obs_x", "obs_speed", "obs_angle", "obs_spin"]})
    assert not failed(log, policy=policy)
    assert "action 2" in failed(table.assign(action=2), policy=policy)["spaces_match"]


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rllib")
    with tarfile.open(DATA / "rllib_checkpoint/made.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["ppo_filtered", "ppo_flattened", "ppo_filtered_parts"])
def test_a_log_written_behind_rllibs_filter_is_normalized_once(checkpoints, name, tmp_path):
    """The checkpoint wrote the log itself, so every weight is 1."""
    policy = rleval.load_policy(checkpoints / name)
    policy.observation_space.seed(0)
    seen = rleval.spaces.trees.stack([policy.observation_space.sample() for _ in range(200)])
    choices = Actor(policy, policy.action_space, "sample")(seen, None, None)[0]
    actions = choices.mean + choices.std * np.random.default_rng(0).normal(size=(200, 2))
    for step in policy.model.steps:
        seen = step(seen)
    unit, logp = (actions - [5, -1]) / [5, 2], choices.log_density(actions) + np.log(10)
    log = rllib_log(tmp_path / "log.json", seen, unit, logp, unit[:, 0])
    log = rleval.read_dataset(log, normalize_actions=True)
    with pytest.warns(rleval.RlevalWarning, match="already normalized"):
        found = wis(policy, log)
    assert found[["value", "ess", "trusted"]].tolist() == [
        pytest.approx(unit[:, 0].mean(), abs=1e-5),
        pytest.approx(200),
        True,
    ]


def normalized(log, policy):
    scale = policy.model.statistics.normalize_obs
    return rleval.Dataset([replace(each, observations=scale(each.observations)) for each in log])


def test_a_log_written_behind_vecnormalize_is_normalized_once():
    policy = rleval.load_policy(SB3)
    raw = rleval.collect(policy, "CartPole-v1", duration=30, max_episode_steps=20)
    assert not failed(raw, policy=policy)
    assert not failed(rleval.Dataset(list(raw)), policy=policy)
    with pytest.warns(rleval.RlevalWarning, match="already normalized"):
        assert wis(policy, normalized(raw, policy))[["ess", "trusted"]].tolist() == [pytest.approx(30), True]


@quietly
def test_whose_statistics_normalized_another_policys_log_must_be_stated(tmp_path):
    policy = rleval.load_policy(SB3)
    raw = rleval.collect(fixed([0.5, 0.5]), "CartPole-v1", duration=150)
    assert not failed(rleval.Dataset(list(raw)), policy=policy)
    expected, saved = wis(policy, raw, horizon=2), normalized(raw, policy).save(tmp_path / "log")
    found = wis(policy, saved, horizon=2)
    assert (found["ess"], found["trusted"]) == (pytest.approx(expected["ess"], rel=1e-4), False)
    assert "`normalized_observations: true`" in found["reason"]
    assert wis(policy, rleval.read_dataset(saved, normalized_observations=True), horizon=2)["trusted"]


@quietly
def test_an_env_that_normalizes_for_a_policy_that_does_too():
    log = rleval.collect(
        fixed([0.5, 0.5]),
        lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")),
        duration=30,
    )
    assert list(failed(log, policy=SB3)) == ["normalized_once"]


def test_units_that_are_only_assumed_are_named(tmp_path):
    actions = np.random.default_rng(0).normal(0, 0.3, 300)
    logp = stats.norm(0, 0.3).logpdf(actions)
    log = rllib_log(tmp_path / "log.json", np.zeros((300, 1)), actions[:, None], logp, actions)
    target = fixed(([5.0], [1.4]), "gaussian")
    with pytest.warns(rleval.RlevalWarning, match=r"assumed to be in units of \[-1, 1\]"):
        wis(target, log, env=throttle)
    assert wis(target, rleval.read_dataset(log, normalize_actions=True), env=throttle)["trusted"]


def test_cells_that_mirror_a_nested_dict():
    number = Box(-9, 9, (1,))
    space = Dict([("z", number), ("a", Dict([("y", Box(-9, 9, (2,))), ("b", number)]))])
    table = pd.DataFrame({"obs": [{"a": {"b": [4], "y": [2, 3]}, "z": [1]}] * 3, "action": 0, "reward": 0})
    seen = fitted(rleval.read_dataset(table), space, None)[0].observations
    assert [part[0].tolist() for part in (seen["z"], seen["a"]["y"], seen["a"]["b"])] == [[1], [2, 3], [4]]


def test_episodes_that_fit_are_not_copied():
    log = rleval.read_dataset(pd.DataFrame({"action": [1, 2], "reward": 0}))
    assert fitted(log, None, Discrete(2, start=1))[0] is log[0]
    for space in (Discrete(2), Discrete(2, start=2)):
        with pytest.raises(rleval.InputError, match="not in the space"):
            fitted(log, None, space)
