"""Zips of earlier releases of Stable-Baselines3, made by rewriting today's into the layouts of their time."""

import base64
import copyreg
import io
import json
import pickle
import sys
import zipfile
from collections import OrderedDict
from types import ModuleType

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from sb3_contrib import ARS
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from test_sb3 import IMAGE, TORQUES, VECTOR, Noise, untrained

import rleval


class OldGenerator:
    """Today's numpy cannot read how earlier ones pickled a RandomState."""

    def __reduce__(self):
        return (
            sys.modules["numpy.random._pickle"].__dict__["__randomstate_ctor"],
            ("MT19937", None, 0),
            {"x": 1},
        )


def under_gym(value):
    """A pickle in which each space is gym's, with gym's attributes."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, space):
            if not isinstance(space, Box | Discrete | Dict | MultiDiscrete):
                return NotImplemented
            name = type(space).__name__
            kept = {"low", "high", "bounded_below", "bounded_above", "n", "nvec", "dtype"}
            state = {key: part for key, part in vars(space).items() if key in kept}
            state |= {"spaces": OrderedDict(space.spaces)} if name == "Dict" else {}
            state |= {"shape": space.shape, "_np_random": OldGenerator()}
            return copyreg._reconstructor, (classes[name], object, None), state

    names = ("Box", "Discrete", "Dict", "MultiDiscrete")
    module, classes = ModuleType("gym.spaces.old"), {}
    for name in names:
        classes[name] = type(name, (), {"__module__": module.__name__})
    vars(module).update(classes)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("gym", "gym.spaces", module.__name__):
            patch.setitem(sys.modules, name, module)
        Pickler(content := io.BytesIO(), 4).dump(value)
    return content.getvalue()


def serialized(content):
    return {":serialized:": base64.b64encode(content).decode()}


def saved_as_of_old(model, path, rename=lambda key: key, python="3.6.9", **changes):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    data |= {
        name: serialized(under_gym(getattr(model, name))) for name in ("observation_space", "action_space")
    }
    data |= {"lr_schedule": serialized(b"code of another Python"), **changes}
    weights = {rename(key): value for key, value in model.policy.state_dict().items() if rename(key)}
    torch.save(weights, content := io.BytesIO())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps(data))
        archive.writestr("policy.pth", content.getvalue())
        archive.writestr("system_info.txt", f"Python: {python}")
    return path


def assert_acts_as(path, model, env, shown=lambda seen: seen):
    (episode,) = rleval.evaluate(
        path, lambda: Noise(env.observation_space, env.action_space), seeds=[0]
    ).dataset
    expected = model.predict(shown(episode.observations), deterministic=True)[0][:-1]
    assert episode.actions == pytest.approx(expected, abs=1e-4)
    assert "gym" not in sys.modules


def test_a_zip_and_statistics_from_under_gym_need_no_gym(tmp_path):
    env = Noise(Dict([("z", VECTOR), ("a", Box(0, 9, (3,)))]), MultiDiscrete([3, 4]))
    normalised = VecNormalize(make_vec_env(lambda: env))
    normalised.obs_rms["a"].mean += 5
    (tmp_path / "vecnormalize.pkl").write_bytes(under_gym(normalised))
    model = untrained(PPO, normalised)
    assert_acts_as(saved_as_of_old(model, tmp_path / "ppo.zip"), model, env, normalised.normalize_obs)


def test_a_linear_ars_policy_from_before_1_7(tmp_path):
    model = untrained(ARS, env := Noise(VECTOR, TORQUES), "LinearPolicy")
    path = saved_as_of_old(model, tmp_path / "ars.zip", lambda key: key.replace("action_net.0", "action_net"))
    assert_acts_as(path, model, env)


def test_a_cnn_from_before_1_7_has_one_features_extractor(tmp_path):
    model = untrained(PPO, env := Noise(IMAGE, TORQUES))
    path = saved_as_of_old(
        model,
        tmp_path / "cnn.zip",
        lambda key: not key.startswith(("pi_", "vf_")) and key,
        policy_kwargs={"net_arch": [{"pi": [8, 5], "vf": [8, 5]}], "sde_net_arch": None},
    )
    assert_acts_as(path, model, env)


def test_layers_that_the_actor_shared_with_the_critic_before_1_8(tmp_path):
    def rename(key):
        is_dropped = "value_net.0" in key
        return not is_dropped and key.replace("policy_net.0", "shared_net.0").replace("_net.2", "_net.0")

    model, layers = untrained(PPO, env := Noise(VECTOR, TORQUES)), [8, {"pi": [5], "vf": [5]}]
    assert_acts_as(
        saved_as_of_old(model, tmp_path / "a.zip", rename, policy_kwargs={"net_arch": layers}), model, env
    )


def test_the_her_class_of_1_0_saw_the_observation_and_then_the_goal(tmp_path):
    model = untrained(SAC, Noise(Box(-2, 2, (6,)), TORQUES))
    env = Noise(Dict(dict.fromkeys(["achieved_goal", "desired_goal", "observation"], VECTOR)), TORQUES)
    path = saved_as_of_old(model, tmp_path / "her.zip", model_class="sac")
    assert_acts_as(path, model, env, lambda seen: np.hstack([seen["observation"], seen["desired_goal"]]))


def test_a_weight_that_is_lacking_is_never_left_at_random(tmp_path):
    model = untrained(PPO, Noise(VECTOR, TORQUES))
    with pytest.raises(rleval.InputError, match=r"action_net\.bias"):
        rleval.load_policy(
            saved_as_of_old(model, tmp_path / "a.zip", lambda key: key != "action_net.bias" and key)
        )


def test_code_that_another_python_compiled_is_not_run(tmp_path):
    model = untrained(PPO, Noise(VECTOR, TORQUES), activation_fn=lambda: torch.nn.ReLU())
    with pytest.raises(rleval.InputError, match=r"policy_kwargs .* Python 3\.6"):
        rleval.load_policy(saved_as_of_old(model, tmp_path / "a.zip"))


@pytest.mark.parametrize("activation", [torch.nn.Tanh, torch.nn.GELU])  # In numpy, and in torch.
def test_actions_may_be_a_matrix(tmp_path, activation):
    model = untrained(PPO, env := Noise(VECTOR, Box(-9, 9, (2, 3))), activation_fn=activation)
    model.save(tmp_path / "ppo.zip")
    assert_acts_as(tmp_path / "ppo.zip", model, env)
    (episode,) = rleval.collect(tmp_path / "ppo.zip", lambda: Noise(VECTOR, env.action_space), duration=1)
    seen, actions = torch.tensor(episode.observations[:-1]), torch.tensor(episode.actions).flatten(1)
    assert episode.action_logp == pytest.approx(
        model.policy.evaluate_actions(seen, actions)[1].tolist(), abs=1e-3
    )


def test_a_dqn_says_that_sample_is_a_softmax_and_epsilon_gives_the_librarys_share(tmp_path):
    model = untrained(DQN, Noise(VECTOR, Discrete(2)), net_arch=[])
    model.q_net.q_net[0].load_state_dict({"weight": torch.zeros(2, 3), "bias": torch.tensor([0, 0.04])})
    model.save(path := tmp_path / "dqn.zip")

    def share(**options):
        played = rleval.evaluate(path, lambda: Noise(VECTOR, Discrete(2)), duration=500, **options)
        return played.episodes["return"].mean() / 6

    with pytest.warns(rleval.RlevalWarning, match=r"softmax.*mode: greedy, epsilon: 0\.05"):
        assert share(mode="sample") == pytest.approx(0.51, abs=0.03)
    assert share(epsilon=0.05) == pytest.approx(0.975, abs=0.01)


def test_gsde_says_how_its_sampling_differs(tmp_path):
    PPO("MlpPolicy", Noise(VECTOR, TORQUES), use_sde=True, sde_sample_freq=4).save(tmp_path / "ppo.zip")
    with pytest.warns(rleval.RlevalWarning, match="every step.*4 steps"):
        rleval.collect(tmp_path / "ppo.zip", lambda: Noise(VECTOR, TORQUES), duration=1)
