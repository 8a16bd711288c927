"""Ids that are retired, and ids whose simulator must first be imported or installed."""

import sys

import numpy as np
import pytest

import rleval
from rleval.config import EnvConfig, EnvOverrides


def first_action(observations):
    return np.zeros(len(observations))


FIRST = rleval.load_policy(first_action, output="actions")


@pytest.mark.parametrize("kind", [EnvConfig, EnvOverrides])
@pytest.mark.parametrize(
    ("old", "new", "kwargs"),
    [
        ("LunarLander-v2", "LunarLander-v3", {}),
        ("Pendulum-v0", "Pendulum-v1", {}),
        ("Hopper-v3", "Hopper-v4", {}),
        ("Walker2d-v2", "Walker2d-v4", {}),
        ("Ant-v3", "Ant-v4", {"use_contact_forces": True, "contact_force_range": [0, 0]}),
        ("Humanoid-v3", "rleval.envs.humanoids:HumanoidNoContact-v4", {}),
        ("BreakoutDeterministic-v4", "Breakout-v4", {"frameskip": 4}),
    ],
)
def test_a_retired_id_gets_its_successor(kind, old, new, kwargs):
    with pytest.warns(rleval.RlevalWarning, match=f"{old} has been retired.*{new}"):
        env = kind(id=old, kwargs={"mine": 1})
    assert (env.id, env.kwargs) == (new, kwargs | {"mine": 1})


def test_the_successor_is_played_and_recorded():
    with pytest.warns(rleval.RlevalWarning, match="Pendulum-v1"):
        result = rleval.evaluate(FIRST, "Pendulum-v0", duration=2)
    assert result.dataset.origin.env["id"] == "Pendulum-v1"


@pytest.mark.parametrize("name", ["CartPole-v0", "Hopper-v4", "ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_an_id_that_still_works_is_kept(name):
    assert EnvConfig(id=name).id == name


def test_a_version_that_never_was_is_refused():
    with pytest.raises(rleval.ConfigError, match="not a registered env"):
        EnvConfig(id="CartPole-v7")


def test_a_missing_simulator_says_what_to_install(monkeypatch):
    for name in ("Box2D", "pybullet_envs_gymnasium"):
        monkeypatch.setitem(sys.modules, name, None)
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(rleval.InputError, match=r"pip install .*box2d"):
        rleval.evaluate(FIRST, "LunarLander-v3")
    with pytest.raises(rleval.InputError, match="pip install pybullet_envs_gymnasium"):
        rleval.evaluate(FIRST, "AntBulletEnv-v0")
