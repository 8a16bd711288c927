import shutil

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from scipy import integrate, stats
from scipy.special import softmax
from toys import DATA, PaysAction, Scripted, fixed, reference

import rleval
from rleval.config import PolicySelection
from rleval.config.policy import PolicyConfig
from rleval.policies import checkpoints
from rleval.policies.distributions import Gaussian
from rleval.policies.policy import Actor
from rleval.policies.selection import freeze


def dict_cartpole():
    space = Dict(
        {"cart": Box(-np.inf, np.inf, (2,)), "pole": Box(-np.inf, np.inf, (2,)), "leaning_right": Discrete(2)}
    )
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"),
        lambda o: {"pole": o[2:], "cart": o[:2], "leaning_right": int(o[2] > 0)},
        space,
    )


@pytest.mark.parametrize(
    "name", ["ppo_cartpole", "dqn_cartpole", "ppo_cartpole_vecnormalize", "ppo_dict_obs", "sac_pendulum"]
)
def test_sb3_models_give_the_returns_that_sb3_gives(name):
    probe = reference(f"sb3/{name}/probe.json")
    before = torch.get_rng_state()
    env = dict_cartpole if name == "ppo_dict_obs" else probe["env"]
    result = rleval.evaluate(DATA / "sb3" / name / "model.zip", env, seeds=range(20))
    assert list(result.episodes["return"]) == pytest.approx(probe["deterministic_returns"], abs=0.01)
    assert torch.equal(torch.get_rng_state(), before)


def choices(name, **options):
    policy, probe = rleval.load_policy(DATA / "sb3" / name, **options), reference(f"sb3/{name}/probe.json")
    return Actor(policy, policy.action_space, "sample")(np.float32(probe["observations"]), None, None)[
        0
    ], probe


def test_sb3_probabilities_are_sb3s():
    ppo, probe = choices("ppo_cartpole")
    assert ppo.likelihood(np.ones(20, int)).logp == pytest.approx(
        np.array(probe["action_log_probs"])[:, 1], abs=1e-5
    )
    dqn, probe = choices("dqn_cartpole", temperature=0.5)
    expected = softmax(np.array(probe["q_values"]) / 0.5, axis=1)[:, 1]
    assert np.exp(dqn.likelihood(np.ones(20, int)).logp) == pytest.approx(expected, abs=1e-4)
    sac, probe = choices("sac_pendulum")
    in_env_units = np.array(probe["log_prob_of_sampled_in_unit_range"]) - np.log(2)
    assert sac.likelihood(np.float32(probe["sampled_env_actions"])).logp == pytest.approx(
        in_env_units, abs=0.02
    )


def test_statistics_are_never_passed_over(tmp_path):
    folder = DATA / "sb3/ppo_cartpole_vecnormalize"
    shutil.copy(folder / "model.zip", tmp_path / "ppo_10_steps.zip")
    with pytest.raises(rleval.InputError, match="trained with VecNormalize"):
        rleval.load_policy(tmp_path)
    shutil.copy(folder / "vecnormalize.pkl", tmp_path / "ppo_vecnormalize_20_steps.pkl")
    with pytest.raises(rleval.InputError, match="may hold its observation statistics"):
        rleval.load_policy(tmp_path)
    shutil.copy(folder / "vecnormalize.pkl", tmp_path / "ppo_vecnormalize_10_steps.pkl")
    first_return = reference(folder / "probe.json")["deterministic_returns"][0]
    assert rleval.evaluate(tmp_path, "CartPole-v1", seeds=[0]).episodes["return"][0] == first_return


def test_a_policy_for_other_spaces_is_refused_with_both():
    with pytest.raises(rleval.InputError, match=r"(?s)observations in Box.*\(4,\).* the env has Box.*\(3,\)"):
        rleval.evaluate(DATA / "sb3/ppo_cartpole", "Pendulum-v1")


def test_a_squashed_policy_is_scaled_once():
    policy = fixed(([0.0], [1.0]), "squashed_gaussian")
    result = rleval.evaluate(policy, lambda: PaysAction([0], action_space=Box(0, 10, (1,))), duration=1)
    assert result.episodes["return"][0] == 5


@pytest.mark.parametrize("squashed", [False, True])
def test_a_gaussians_density_and_the_masses_on_its_bounds_add_up_to_one(squashed):
    gaussian = Gaussian(np.array([[0.7]]), np.array([[0.9]]), np.float32([-1]), np.float32([3]), squashed)

    def probability(action):
        return np.exp(gaussian.likelihood(np.array([[action]])).logp[0])

    assert integrate.quad(probability, -1, 3)[0] + probability(-1.0) + probability(3.0) == pytest.approx(
        1, abs=1e-6
    )
    if not squashed:
        assert probability(-1.0) == pytest.approx(stats.norm(0.7, 0.9).cdf(-1))


def test_gaussian_samples_are_normal():
    played = rleval.collect(
        fixed(([1.0], [2.0]), "gaussian"),
        lambda: Scripted([0] * 100, action_space=Box(-np.inf, np.inf, (1,))),
        duration=20,
    )
    assert (
        stats.kstest(np.concatenate([each.actions[:, 0] for each in played]), stats.norm(1, 2).cdf).pvalue
        > 0.01
    )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (fixed([2.0, -1.0]), "negative or do not sum to 1"),
        (fixed([0.2, 0.3, 0.5]), r"shape \(2, 3\), but Discrete\(2\) needs \(2, 2\)"),
        (fixed([np.nan, 0], "logits"), "NaN"),
        (fixed([2], "actions"), r"not in Discrete\(2\)"),
        (fixed([0.5], "actions"), r"not in Discrete\(2\)"),
        (fixed(([0], [1]), "gaussian"), r"cannot act in Discrete\(2\)"),
        (rleval.load_policy(lambda batch: [0], output="actions"), "fails on a batch of 2"),
    ],
)
def test_an_output_that_makes_no_sense_is_refused(policy, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.evaluate(policy, Scripted, duration=2)


def test_what_a_function_returns_is_never_guessed():
    with pytest.raises(rleval.ConfigError, match="output: say what the policy returns"):
        rleval.load_policy(lambda batch: batch)


@pytest.mark.parametrize("name", ["bad.zip", "bad.pt", "bad.policy", "bad.txt"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK nonsense")
    with pytest.raises(rleval.InputError, match=name):
        rleval.load_policy(tmp_path / name)


def test_checkpoints_come_in_the_order_of_their_steps(tmp_path):
    for name in (
        "ppo_1000_steps.zip",
        "ppo_900_steps.zip",
        "ppo_10000_steps.zip",
        "ppo_vecnormalize_900_steps.pkl",
    ):
        (tmp_path / name).touch()
    found = checkpoints.find(PolicySelection(source=tmp_path / "ppo_*"))
    assert [(each.name, each.step) for each in found] == [
        (f"ppo_{step}_steps", step) for step in (900, 1000, 10000)
    ]


def test_files_of_one_name_are_told_apart():
    found = checkpoints.find(PolicySelection(source=DATA / "sb3/[ds]*/model.zip"))
    assert {each.name for each in checkpoints.with_distinct_names(found)} == {
        "dqn_cartpole/model",
        "sac_pendulum/model",
    }
    found = checkpoints.find(PolicySelection(source=DATA / "exported/ppo_cartpole"))
    assert [each.name for each in checkpoints.with_distinct_names(found)] == ["actor.onnx", "actor.pt2"]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("ppo-v1-step-500", 500),
        ("ppo_n_steps_2048_50000_steps", 50_000),
        ("ppo_1_000_000_steps", 10**6),
        ("ppo_1e6_steps", None),
    ],
)
def test_the_step_is_the_number_that_ends_the_name(tmp_path, name, step):
    (tmp_path / f"{name}.zip").touch()
    assert checkpoints.find(PolicySelection(source=tmp_path))[0].step == step


def test_a_temperature_of_one_that_is_asked_for_replaces_the_saved_one(tmp_path):
    hot = rleval.load_policy(lambda batch: batch, output="logits", temperature=20)
    freeze(PolicyConfig(source=hot), tmp_path / "hot")
    freeze(PolicyConfig(source=next((tmp_path / "hot").glob("*.policy")), temperature=1), tmp_path / "cooled")
    assert rleval.load_policy(tmp_path / "hot").temperature == 20
    assert rleval.load_policy(tmp_path / "hot", temperature=1).temperature == 1
    assert rleval.load_policy(tmp_path / "cooled").temperature == 1


def test_a_plain_torch_network_gives_torchs_numbers_whatever_its_owner_does_to_it():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    policy = rleval.load_policy(network, output="logits")
    changes = [
        lambda: None,
        lambda: setattr(network[0], "weight", torch.nn.Parameter(torch.randn(8, 4))),
        lambda: network.insert(1, torch.nn.Tanh()),
        lambda: setattr(network[1], "forward", torch.cos),
        lambda: network.__setitem__(1, torch.nn.Tanh()),
        lambda: network[0].register_forward_hook(lambda _, __, output: -output),
    ]
    for change in changes:
        change()
        (episode,) = rleval.collect(policy, "CartPole-v1", duration=1)
        logp = network(torch.tensor(episode.observations[:-1])).log_softmax(dim=1).detach().numpy()
        assert episode.action_logp == pytest.approx(logp[range(len(episode)), episode.actions], abs=1e-5)
