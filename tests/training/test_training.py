import random
import shutil

import numpy as np
import pandas as pd
import pytest
import stable_baselines3
import torch
from gymnasium.spaces import Discrete
from toys import DATA, PaysAction, Scripted, fixed, reference

import rleval
from rleval.policies import loading
from rleval.training import train

COIN = fixed([0.5, 0.5])
SMALL = {"policy_kwargs": {"net_arch": [8], "activation_fn": "ELU"}}
OFF_POLICY = SMALL | {"learning_starts": 20, "batch_size": 8, "buffer_size": 1e3}


@pytest.fixture
def trained(tmp_path_factory):
    def run(settings, env=None, dataset=None, iterations=None, **others):
        if dataset is not None:
            settings = settings | {"dataset": DATA}  # The dataset itself is handed over below.
        config = rleval.Config(env=env, train=settings, **others)
        keep = ({} if iterations is None else iterations).__setitem__
        return train(config, dataset, tmp_path_factory.mktemp("checkpoints"), keep)

    return run


def q_values(checkpoint, *observations):
    return np.asarray(loading.load(checkpoint.policy).model(np.float32(observations)))


@pytest.mark.parametrize(
    ("algorithm", "env", "hyperparameters"),
    [
        ("ppo", "CartPole-v1", SMALL | {"n_steps": 32, "batch_size": 32}),
        ("ppo", "Pendulum-v1", SMALL | {"n_steps": 32, "batch_size": 32, "use_sde": True}),
        ("ppo", "FrozenLake-v1", SMALL | {"n_steps": 32, "batch_size": 32}),
        ("a2c", "CartPole-v1", SMALL | {"n_steps": 8}),
        ("dqn", "CartPole-v1", OFF_POLICY),
        ("sac", "Pendulum-v1", OFF_POLICY),
        ("td3", "Pendulum-v1", OFF_POLICY | {"action_noise": 0.1, "train_freq": [2, "step"]}),
    ],
)
def test_each_algorithm_leaves_checkpoints_that_act_as_sb3_does(trained, algorithm, env, hyperparameters):
    found = trained(
        {"algorithm": algorithm, "timesteps": 128, "checkpoints": 2, "hyperparameters": hyperparameters},
        env,
        gamma=0.9,
    )
    assert [(each.name, each.step) for each in found] == [
        (f"{algorithm}_{step}_steps", step) for step in (64, 128)
    ]
    model = getattr(stable_baselines3, algorithm.upper()).load(found[1].policy.source)
    assert (model.gamma, model.policy.activation_fn) == (0.9, torch.nn.ELU)
    for source in (found[1].policy.source, model):
        episode = rleval.evaluate(source, env, duration=1, max_episode_steps=20).dataset[0]
        assert episode.actions == pytest.approx(
            model.predict(episode.observations[:-1], deterministic=True)[0], abs=1e-5
        )


def test_checkpoints_change_no_weight_and_no_global_state(trained):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    settings = {
        "algorithm": "ppo",
        "timesteps": 128,
        "hyperparameters": SMALL | {"n_steps": 32, "batch_size": 32},
    }
    before = states()
    often, once = (trained(settings | {"checkpoints": count}, "CartPole-v1") for count in (4, 1))
    assert states() == before
    assert np.array_equal(q_values(often[3], [0, 1, 0, 1]), q_values(once[0], [0, 1, 0, 1]))
    assert not np.array_equal(q_values(often[2], [0, 1, 0, 1]), q_values(once[0], [0, 1, 0, 1]))


def test_each_iteration_reports_the_metrics_of_its_own_episodes(trained):
    class Number:
        def on_episode_end(self, episode):
            episode.metrics["number"] = episode.index

    iterations = {}
    trained(
        {
            "algorithm": "ppo",
            "timesteps": 24,
            "checkpoints": 1,
            "hyperparameters": {"n_steps": 12, "batch_size": 12},
        },
        lambda: Scripted([0, 0, 10], [{}, {"cost": 2}, {"cost": 3}]),
        iterations=iterations,
        metrics=[
            {"name": "goal", "of": "reward", "reduce": "max", "at_least": 10},
            {"name": "cost", "of": "info.cost"},
        ],
        evaluate={"hooks": [Number]},
    )
    assert list(iterations) == [12, 24]
    second = iterations[24].summary
    assert second.loc[["goal", "cost", "number"], ["mean", "n"]].to_numpy().tolist() == [
        [1, 4],
        [5, 4],
        [5.5, 4],
    ]


def test_too_few_updates_for_the_checkpoints_is_said(trained):
    with pytest.warns(rleval.RlevalWarning, match="kept 1"):
        trained({"algorithm": "ppo", "timesteps": 50, "hyperparameters": {"n_steps": 64}}, "CartPole-v1")


def test_an_algorithm_that_does_not_fit_the_env_is_refused(trained):
    with pytest.raises(rleval.InputError, match="dqn does not fit this env"):
        trained({"algorithm": "dqn"}, "Pendulum-v1")


OFFLINE = {"algorithm": "offline_dqn", "timesteps": 500, "checkpoints": 1}
QUICK = {"hidden": [16], "batch_size": 32, "learning_rate": 0.01, "target_update_interval": 25}


def test_offline_dqn_finds_the_q_values(trained):
    """Two steps that pay the action, 1 or 2: Q(1, a) = a, and Q(0, a) = a + 2 gamma."""
    log = rleval.collect(COIN, lambda: PaysAction([0, 0], action_space=Discrete(2, start=1)), duration=50)
    (checkpoint,) = trained(OFFLINE | {"hyperparameters": QUICK}, dataset=log, gamma=0.5)
    assert q_values(checkpoint, [0], [1]) == pytest.approx(np.array([[2, 3], [1, 2]]), abs=0.05)


@pytest.mark.parametrize(("flag", "value"), [("terminated", 1), ("truncated", 2)])
def test_offline_dqn_bootstraps_after_truncation_only(trained, flag, value):
    log = rleval.read_dataset(
        pd.DataFrame({"obs_0": 0.0, "next_obs_0": 0.0, "action": [0, 1], "reward": 1, flag: True})
    )
    (checkpoint,) = trained(OFFLINE | {"hyperparameters": QUICK}, dataset=log, gamma=0.5)
    assert q_values(checkpoint, [0]) == pytest.approx(np.full((1, 2), value), abs=0.05)


def test_the_conservative_penalty_keeps_to_the_logged_action(trained):
    log = rleval.collect(fixed([1.0, 0.0]), lambda: Scripted([-5]), duration=20)
    plain, careful = (
        trained(OFFLINE | {"hyperparameters": QUICK | {"conservative": weight}}, dataset=log)[0]
        for weight in (0, 1)
    )
    assert (q_values(plain, [0]).argmax(), q_values(careful, [0]).argmax()) == (1, 0)


def test_estimating_on_the_training_data_gives_a_warning(trained):
    log = rleval.read_dataset(DATA / "oracle")
    (checkpoint,) = trained(OFFLINE | {"timesteps": 5}, "CartPole-v1", log[:100])
    assert set(rleval.estimate(checkpoint.policy.source, log[100:])["episodes"]) == {56}
    with pytest.warns(rleval.RlevalWarning, match="trained on 100 of these episodes"):
        assert not rleval.estimate(checkpoint.policy.source, log)["trusted"].any()


def test_checkpoint_format_version_1_keeps_opening():
    """The network is 2 * observation for action 0, and 3 for action 1."""
    assert rleval.load_policy(DATA / "formats/q_network_v1.pt").model(np.float32([[5]])).tolist() == [[10, 3]]


def test_what_a_trainer_yields_is_kept_as_it_was_then(trained):
    def trainer(context):
        network = torch.nn.Linear(1, 2)
        for step in context.checkpoint_steps:
            torch.nn.init.constant_(network.bias, step * context.config.hyperparameters["rate"])
            yield step, rleval.load_policy(network, output="q_values")
        for step, name in ((30, "ppo_cartpole"), (40, "dqn_cartpole")):
            (context.folder / "latest.zip").write_bytes((DATA / "sb3" / name / "model.zip").read_bytes())
            yield step, context.folder / "latest.zip"

    found = trained({"function": trainer, "timesteps": 20, "checkpoints": 2, "hyperparameters": {"rate": 2}})
    assert [q_values(each, [0])[0, 0] for each in found[:2]] == [20, 40]
    assert [loading.load(each.policy).output for each in found[2:]] == ["logits", "q_values"]


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("rllib_checkpoint/ppo_cartpole", "."),
        ("exported/ppo_cartpole", "actor.onnx"),
        ("sb3/ppo_cartpole_vecnormalize", "model.zip"),
    ],
)
def test_a_file_that_a_trainer_yields_may_then_go(trained, tmp_path, folder, file):
    def trainer(context):
        yield 1, shutil.copytree(DATA / folder, tmp_path / "latest") / file
        shutil.rmtree(tmp_path / "latest")

    [checkpoint] = trained({"function": trainer, "timesteps": 1, "checkpoints": 1})
    played = rleval.evaluate(checkpoint.policy, "CartPole-v1", seeds=[0, 1])
    assert list(played.episodes["return"]) == reference(f"{folder}/probe.json")["deterministic_returns"][:2]


@pytest.mark.parametrize(
    ("yielded", "message"),
    [([], "no checkpoint"), ([COIN], r"not \(step, policy\)"), ([(2, COIN)] * 2, "must rise")],
)
def test_a_trainer_that_yields_something_else_is_told(trained, yielded, message):
    with pytest.raises(rleval.RlevalError, match=message):
        trained({"function": lambda context: yielded})


def test_sb3_is_not_let_loose_on_actions_that_it_would_miscount(trained):
    with pytest.raises(rleval.InputError, match="counts actions from 0"):
        trained({"algorithm": "ppo"}, lambda: Scripted(action_space=Discrete(3, start=-1)))


def test_offline_dqn_learns_a_bandit_with_no_observations(trained):
    log = rleval.read_dataset(pd.DataFrame({"action": [0, 1] * 10, "reward": [1.0, 3.0] * 10}))
    settings = {"learning_rate": 0.02, "hidden": [8], "conservative": 0}
    (last,) = trained(
        {"algorithm": "offline_dqn", "timesteps": 300, "checkpoints": 1, "hyperparameters": settings},
        None,
        log,
    )
    assert q_values(last, [])[0] == pytest.approx([1, 3], abs=0.05)
