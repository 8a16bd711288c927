"""Every algorithm of Stable-Baselines3 and sb3-contrib, against the library's own methods."""

import pickle
import shutil
import subprocess
import sys
import zipfile

import cloudpickle
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize
from toys import DATA, Scripted

import rleval
from rleval.policies.policy import Actor
from rleval.spaces import trees

VECTOR, IMAGE = Box(-2, 2, (3,)), Box(0, 255, (36, 36, 3), np.uint8)
MIXED = Dict({"b": Box(-1, 1, (2, 2)), "a": Discrete(3), "c": MultiDiscrete([2, 3]), "d": MultiBinary(2)})
TORQUES = Box(np.float32([0, -3]), np.float32([10, 1]))


class Noise(gymnasium.Env):
    """Six random observations."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = (
            pickle.loads(pickle.dumps(observation_space)),
            action_space,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), float(np.sum(action)), self.t == 6, False, {}


class Masked(Noise):
    def action_masks(self):
        return mask_at(self.action_space, self.t)


def mask_at(space, step):
    sizes = (
        [2] * space.n
        if isinstance(space, MultiBinary)
        else np.ravel(getattr(space, "nvec", None) if space.shape else space.n)
    )
    return np.concatenate([np.arange(size) != (step + part) % (size + 1) for part, size in enumerate(sizes)])


def untrained(algorithm, env, policy=None, use_sde=False, **policy_kwargs):
    """With weights far from their first ones, so that the actions depend on every layer."""
    space = env.observation_space
    policy = policy or {Dict: "MultiInputPolicy"}.get(
        type(space), "CnnPolicy" if space == IMAGE else "MlpPolicy"
    )
    options = {"buffer_size": 10} if algorithm in (DQN, QRDQN, SAC, TQC, CrossQ, TD3, DDPG) else {}
    if policy != "LinearPolicy":
        policy_kwargs.setdefault("net_arch", [8, 5])
    model = algorithm(
        policy, env, seed=0, policy_kwargs=policy_kwargs, **options | ({"use_sde": True} if use_sde else {})
    )
    model.set_logger(Logger(None, []))
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights += torch.randn_like(weights) / max(weights[0].numel(), 4) ** 0.5
    return model


CASES = {
    "a2c": (A2C, VECTOR, TORQUES, {}),
    "ppo_multi_discrete": (PPO, MIXED, MultiDiscrete([3, 2]), {"activation_fn": torch.nn.ReLU}),
    "ppo_multi_binary": (PPO, Discrete(5), MultiBinary(3), {"activation_fn": torch.nn.GELU}),
    "ppo_sde": (PPO, VECTOR, TORQUES, {"use_sde": True, "squash_output": True}),
    "ppo_image": (PPO, IMAGE, Discrete(4), {"share_features_extractor": False}),
    "ppo_dict_image": (PPO, Dict({"view": IMAGE, "speed": VECTOR}), Discrete(4), {}),
    "trpo": (TRPO, VECTOR, Discrete(3), {"net_arch": {"pi": [], "vf": [4]}}),
    "dqn": (DQN, MIXED, Discrete(3), {}),
    "qrdqn": (QRDQN, VECTOR, Discrete(3), {"n_quantiles": 5}),
    "sac": (SAC, MIXED, TORQUES, {}),
    "sac_sde": (SAC, VECTOR, TORQUES, {"use_sde": True}),
    "tqc": (TQC, VECTOR, TORQUES, {}),
    "crossq": (CrossQ, VECTOR, TORQUES, {}),
    "td3": (TD3, VECTOR, TORQUES, {}),
    "ddpg": (DDPG, VECTOR, TORQUES, {"activation_fn": torch.nn.ELU}),
    "ars": (ARS, VECTOR, TORQUES, {}),
    "ars_discrete": (ARS, VECTOR, Discrete(3), {}),
    "ars_linear": (ARS, VECTOR, TORQUES, {"policy": "LinearPolicy"}),
    "lstm": (
        RecurrentPPO,
        VECTOR,
        TORQUES,
        {"policy": "MlpLstmPolicy", "lstm_hidden_size": 4, "n_lstm_layers": 2},
    ),
    "lstm_dict": (
        RecurrentPPO,
        Dict({"b": VECTOR, "a": Discrete(3)}),
        Discrete(3),
        {"policy": "MultiInputLstmPolicy", "lstm_hidden_size": 4},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_saved_and_live_models_act_as_predict_does(tmp_path, case):
    algorithm, observed, acted, options = CASES[case]
    model = untrained(algorithm, Noise(observed, acted), **options)
    model.save(tmp_path / "model.zip")
    model.policy.set_training_mode(True)
    sent = pickle.loads(cloudpickle.dumps(rleval.load_policy(tmp_path)))
    for policy in (rleval.load_policy(model), sent):
        for episode in rleval.evaluate(policy, lambda: Noise(observed, acted), duration=3).dataset:
            state = None
            for step, action in enumerate(episode.actions):
                expected, state = model.predict(
                    trees.take(episode.observations, step), state, deterministic=True
                )
                assert action == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("case", ["ppo_multi_discrete", "ppo_multi_binary", "ppo_image", "trpo", "a2c"])
def test_probabilities_are_those_of_evaluate_actions(case):
    algorithm, observed, acted, options = CASES[case]
    acted = Box(-99, 99, (2,)) if acted is TORQUES else acted
    model = untrained(algorithm, Noise(observed, acted), **options)
    (episode,) = rleval.collect(model, lambda: Noise(observed, acted), duration=1)
    seen = model.policy.obs_to_tensor(trees.take(episode.observations, slice(-1)))[0]
    expected = model.policy.evaluate_actions(seen, torch.tensor(episode.actions).float())[1]
    assert episode.action_logp == pytest.approx(expected.detach().numpy(), abs=1e-4)


@pytest.mark.parametrize("acted", [Discrete(4), MultiDiscrete([3, 2]), MultiBinary(3)], ids=str)
def test_a_masked_model_has_the_librarys_probabilities_online_and_off_policy(tmp_path, acted):
    model = untrained(MaskablePPO, Masked(VECTOR, acted))
    model.save(tmp_path / "model.zip")
    log = rleval.collect(tmp_path, lambda: Masked(VECTOR, acted), duration=40)
    masks = np.array([mask_at(acted, step) for step in range(6)])
    seen, actions = torch.tensor(log[0].observations[:-1]), torch.tensor(log[0].actions).long()
    expected = model.policy.evaluate_actions(seen, actions, masks)[1]
    assert log[0].action_logp == pytest.approx(expected.detach().numpy(), abs=1e-4)
    table = rleval.estimate(tmp_path, log, estimators=["is"], gamma=1.0)
    assert table.loc["is", "value"] == pytest.approx(log.episodes["return"].mean(), rel=1e-4)
    with pytest.warns(rleval.RlevalWarning, match="got no action masks"):
        rleval.evaluate(tmp_path, lambda: Noise(VECTOR, acted), duration=1)


def test_a_recurrent_model_on_its_own_log_has_ratios_of_one():
    model = untrained(RecurrentPPO, Noise(VECTOR, Discrete(3)), "MlpLstmPolicy", lstm_hidden_size=4)
    log = rleval.collect(model, lambda: Noise(VECTOR, Discrete(3)), duration=40)
    table = rleval.estimate(model, log, estimators=["is"], gamma=1.0, batch_size=7)
    assert table.loc["is", "value"] == pytest.approx(log.episodes["return"].mean(), rel=1e-4)


def test_a_live_model_is_followed_as_it_learns():
    model = untrained(A2C, Noise(VECTOR, TORQUES))
    policy, seen = rleval.load_policy(model), np.float32([[1, 0, -1]])
    expected = model.learn(20).policy.get_distribution(torch.tensor(seen)).distribution
    means, spreads = policy.model(seen)
    assert means == pytest.approx(expected.loc.detach().numpy(), abs=1e-5)
    assert spreads == pytest.approx(expected.scale.detach().numpy()[0], abs=1e-5)


class Renamed(ActorCriticPolicy):
    pass


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 1 - super()._predict(observation, deterministic)


def test_a_policy_class_of_ones_own_must_act_by_its_distribution(tmp_path):
    for kind in (Renamed, Contrary):
        untrained(PPO, Noise(VECTOR, Discrete(2)), kind).save(tmp_path / kind.__name__)
    assert rleval.load_policy(tmp_path / "Renamed.zip").output == "logits"
    with pytest.raises(rleval.InputError, match="Contrary does not act by its distribution"):
        rleval.load_policy(tmp_path / "Contrary.zip")


def test_an_image_of_another_size_is_refused_with_both_spaces():
    model = untrained(DQN, Noise(IMAGE, Discrete(2)))
    with pytest.raises(rleval.InputError, match=r"\(3, 36, 36\).* the env has Box.*\(40, 40, 3\)"):
        rleval.evaluate(model, lambda: Noise(Box(0, 255, (40, 40, 3), np.uint8), Discrete(2)))


class ShowsEight(Scripted):
    def observe(self):
        return np.float32([8])


def save_statistics(path, env=ShowsEight, mean=10.0):
    statistics = VecNormalize(make_vec_env(env))
    statistics.obs_rms.mean[:], statistics.obs_rms.var[:] = mean, 4
    path.parent.mkdir(exist_ok=True)
    statistics.save(path)


def save_mirror(path):
    """A model whose action is what it sees."""
    model = A2C("MlpPolicy", ShowsEight(action_space=Box(-99, 99, (1,))), policy_kwargs={"net_arch": []})
    torch.nn.init.ones_(model.policy.action_net.weight)
    model.save(path)


def seen_by(source, **options):
    policy = rleval.load_policy(source, **options)
    played = rleval.evaluate(policy, lambda: ShowsEight(action_space=policy.action_space), duration=5).dataset
    return np.concatenate([episode.actions for episode in played])


@pytest.mark.parametrize(
    ("model", "statistics"),
    [
        ("ppo.zip", "vec_normalize.pkl"),
        ("ppo.zip", "ppo.pkl"),
        ("rl_model_50_steps.zip", "rl_model_vecnormalize_50_steps.pkl"),
        ("Walker-v1.zip", "Walker-v1/vecnormalize.pkl"),
        ("best_model.zip", "Walker-v1/vecnormalize.pkl"),
        ("rl_model_50_steps.zip", "Walker-v1/vecnormalize.pkl"),
    ],
)
def test_statistics_are_found_as_the_library_and_the_zoo_save_them_and_stay_frozen(
    tmp_path, model, statistics
):
    save_mirror(tmp_path / model)
    save_statistics(tmp_path / statistics)
    assert seen_by(tmp_path / model) == pytest.approx((8 - 10) / 2)
    assert seen_by(tmp_path / model, normalization=False) == pytest.approx(8)


def test_statistics_under_any_name_are_asked_about(tmp_path):
    save_mirror(tmp_path / "ppo.zip")
    save_statistics(tmp_path / "env.pkl")
    with pytest.raises(rleval.InputError, match=r"env\.pkl lies beside"):
        rleval.load_policy(tmp_path)
    assert seen_by(tmp_path, normalization=tmp_path / "env.pkl") == pytest.approx(-1)


def test_statistics_of_another_model_are_noticed(tmp_path):
    shutil.copy(DATA / "sb3/ppo_cartpole/model.zip", tmp_path)
    save_statistics(tmp_path / "vecnormalize.pkl")
    with (
        pytest.warns(rleval.RlevalWarning, match="trained without VecNormalize"),
        pytest.raises(rleval.InputError, match=r"(?s)\(4,\).*statistics are for Box.*\(1,\)"),
    ):
        rleval.load_policy(tmp_path)


def test_an_off_policy_model_that_saw_normalised_observations_misses_its_statistics(tmp_path):
    env = VecNormalize(make_vec_env(lambda: Noise(Box(50, 60, (2,)), Discrete(2))))
    model = DQN("MlpPolicy", env, buffer_size=10)
    model.set_logger(Logger(None, []))
    model.learn(4).save(tmp_path / "dqn.zip")
    with pytest.raises(rleval.InputError, match="trained with VecNormalize"):
        rleval.load_policy(tmp_path)


def test_only_the_named_keys_of_a_dict_are_normalised():
    env = VecNormalize(make_vec_env(lambda: Noise(MIXED, TORQUES)), norm_obs_keys=["b"])
    model = untrained(A2C, env).learn(10)
    (episode,) = rleval.evaluate(model, lambda: Noise(MIXED, TORQUES), duration=1).dataset
    expected = model.predict(env.normalize_obs(episode.observations), deterministic=True)[0]
    assert episode.actions == pytest.approx(expected[:-1], abs=1e-4)


def test_a_zip_of_something_else_says_so(tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("cat.txt", "")
    with pytest.raises(rleval.InputError, match=r"photos\.zip is not a Stable-Baselines3 model"):
        rleval.load_policy(tmp_path)


def test_without_sb3_contrib_the_extra_is_named(tmp_path, monkeypatch):
    untrained(TRPO, Noise(VECTOR, Discrete(2))).save(tmp_path / "trpo.zip")
    untrained(TQC, Noise(VECTOR, TORQUES)).save(tmp_path / "tqc.zip")
    for name in [name for name in sys.modules if name.startswith("sb3_contrib")]:
        monkeypatch.setitem(sys.modules, name, None)
    assert rleval.load_policy(tmp_path / "trpo.zip").output == "logits"
    with pytest.raises(rleval.InputError, match=r'tqc\.zip needs .* pip install "\.\[sb3-contrib\]"'):
        rleval.load_policy(tmp_path / "tqc.zip")


def test_a_worker_needs_no_torch_for_a_plain_network():
    sent = cloudpickle.dumps(rleval.load_policy(DATA / "sb3/ppo_cartpole_vecnormalize"))
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], input=sent).strip() == b"False"


def test_a_live_model_that_an_earlier_version_stored_keeps_opening():
    policy = rleval.load_policy(DATA / "formats/live_sb3_v1.policy")
    choices = Actor(policy, Discrete(2), "sample")(np.float32([[1, 0, 0, -0.25]]), None, None)[0]
    assert choices.likelihood(np.array([1])).logp == pytest.approx(np.log(0.5))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_an_absent_gpu_costs_a_warning_and_changes_nothing(tmp_path):
    save_mirror(tmp_path / "model.zip")
    with pytest.warns(rleval.RlevalWarning, match="no cuda device"):
        assert seen_by(tmp_path, device="cuda") == pytest.approx(8)
