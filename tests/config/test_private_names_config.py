"""The private names of other libraries that configs rely on. A failure here says what an upgrade broke."""

import inspect

import gymnasium
import pytest

import rleval
from rleval.config import EnvConfig, env_ids
from rleval.config.training import sb3_class


def test_pydantic_does_not_build_nested_settings_through_our_init():
    """`Settings.__init__` is marked `__pydantic_base_init__`. Without that, an error loses its path."""
    assert EnvConfig.__pydantic_custom_init__ is False
    with pytest.raises(rleval.ConfigError, match=r"^env\.max_episode_steps: 0 is not allowed"):
        rleval.Config(env={"id": "CartPole-v1", "max_episode_steps": 0}, train={"algorithm": "ppo"})


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "dqn", "sac", "td3"])
def test_sb3_has_one_private_argument_which_is_no_hyperparameter(algorithm):
    names = inspect.signature(sb3_class(algorithm)).parameters
    assert [name for name in names if name.startswith("_")] == ["_init_setup_model"]


def test_gymnasium_registers_an_id_that_needed_mujoco_py_with_a_function_that_says_so():
    """`env_ids.successor_of` knows such an id by the name of that function."""
    assert "mujoco_py" in gymnasium.registry["Hopper-v3"].entry_point.__name__
    assert env_ids.successor_of("Hopper-v3").id == "Hopper-v4"
