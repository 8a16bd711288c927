"""Vector envs that a user's function makes."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Scripted, fixed

import rleval

RIGHT = fixed([0, 1])


def native(make, **settings):
    return {"id": make, "vectorized": "native", **settings}


class Countdowns:
    """In torch, in place. Each counts down from 1 to 5, and pays the count times the action."""

    single_observation_space, single_action_space = Box(0, 5, (1,)), Discrete(2)

    def __init__(self, num_envs, mode):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}
        self.left, self.over = torch.zeros(num_envs, 1), torch.zeros(num_envs, dtype=torch.bool)

    def reset(self, *, seed=None, options=None):
        if not options:
            self.over = torch.zeros_like(self.over)
        if seed is not None:
            self.generator = torch.Generator().manual_seed(seed)
        self.restart(options["reset_mask"] if options else torch.ones_like(self.over))
        return self.left, {}

    def restart(self, mask):
        self.left[mask] = torch.randint(1, 6, (int(mask.sum()), 1), generator=self.generator).float()

    def step(self, actions):
        mode, rewards = self.metadata["autoreset_mode"], self.left[:, 0] * actions.float()
        self.left -= 1
        if mode == AutoresetMode.NEXT_STEP:
            self.restart(self.over)
        self.over, info = self.left[:, 0] == 0, {"left": self.left[:, 0]}
        if mode == AutoresetMode.SAME_STEP:
            info |= {"final_obs": self.left.clone(), "final_info": {"left": self.left[:, 0].clone()}}
            self.restart(self.over)
        return self.left, rewards, self.over, torch.zeros_like(self.over), info


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_torch_simulator_gives_whole_episodes_in_each_mode(mode):
    played = rleval.evaluate(RIGHT, native(Countdowns, kwargs={"mode": mode}), duration=40).dataset
    assert {len(each) for each in played} == {1, 2, 3, 4, 5}
    for episode in played:
        n = len(episode)
        assert episode.observations[:, 0].tolist() == list(range(n, -1, -1))
        assert [info["left"] for info in episode.infos] == list(range(n - 1, -1, -1))
        assert episode.total_reward == n * (n + 1) / 2


def test_a_simulator_that_is_seeded_when_made_gets_each_rounds_seed():
    class Seeded(Countdowns):
        def __init__(self, num_envs, seed):
            super().__init__(num_envs, AutoresetMode.NEXT_STEP)
            self.generator = torch.Generator().manual_seed(seed)

        def reset(self):
            return super().reset()

    envs = native(Seeded), native(Countdowns, kwargs={"mode": AutoresetMode.NEXT_STEP})
    one, other = (rleval.collect(RIGHT, env, duration=40, envs_per_worker=10) for env in envs)
    assert one.digest == other.digest


def scripted(num_envs, wrapper=lambda env: env):
    return SyncVectorEnv([lambda: wrapper(Scripted())] * num_envs)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (native(Scripted), "a function of `num_envs`"),
        (native(lambda num_envs: Scripted()), "lacks num_envs, single_observation_space"),
        (native(scripted, kwargs={"num_envs": 4}), "set `envs_per_worker`"),
        (native(lambda num_envs: scripted(2)), "has 2 envs, not the"),
        (native(partial(scripted, wrapper=gymnasium.wrappers.NormalizeReward)), "has NormalizeReward"),
        (native(lambda num_envs: gymnasium.wrappers.vector.ClipReward(scripted(num_envs), 0)), "ClipReward"),
        (native("ALE/Pong-v5", kwargs={"episodic_life": True}), "has episodic_life"),
    ],
)
def test_what_would_give_wrong_returns_is_refused(env, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.evaluate(RIGHT, env, duration=3)


@pytest.mark.slow
def test_atari_pays_the_games_own_score():
    """Space Invaders pays 5 to 30 for an invader, which ale-py by default clips to 1."""
    fire = rleval.load_policy(lambda batch: np.ones(len(batch), int), output="actions")
    play = partial(rleval.evaluate, fire, duration=1, block_size=1, max_episode_steps=100, keep=[])
    by_class = native("ale_py.vector_env:AtariVectorEnv", kwargs={"game": "space_invaders"})
    for env in (native("ALE/SpaceInvaders-v5"), by_class):
        paid = set(play(env).dataset[0].rewards.tolist()) - {0}
        assert paid
        assert paid <= {5, 10, 15, 20, 25, 30}

    def own(num_envs):
        return gymnasium.make_vec("ALE/SpaceInvaders-v5", num_envs)

    with pytest.warns(rleval.RlevalWarning, match="clips rewards by default"):
        play(native(own))
