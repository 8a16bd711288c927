"""The undocumented parts of Gymnasium and Stable-Baselines3 that rleval.envs relies on."""

import gymnasium
import pytest
from gymnasium.wrappers import TimeLimit
from toys import Endless


def test_a_time_limit_counts_in_elapsed_steps_and_obeys_a_changed_maximum():
    env = TimeLimit(Endless(), 5)
    assert env._max_episode_steps == 5
    env._max_episode_steps = 2
    env.reset()
    assert [env.step(0)[3], env.step(0)[3], env._elapsed_steps] == [False, True, 2]


def test_a_walker_can_destroy_its_bodies():
    walker = gymnasium.make("BipedalWalker-v3").unwrapped
    walker.reset(seed=0)
    assert (type(walker).__module__, bool(walker.world.bodies)) == (
        "gymnasium.envs.box2d.bipedal_walker",
        True,
    )
    walker._destroy()
    assert walker.world.bodies == []


@pytest.mark.slow
def test_the_wrapper_that_ends_an_episode_at_each_life_has_its_flag():
    from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv

    assert vars(EpisodicLifeEnv(Endless()))["was_real_done"] is True
