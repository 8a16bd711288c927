"""Whole games on the real emulator, against Stable-Baselines3's own evaluation."""

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import rleval
from rleval.config import EnvConfig, TrainConfig

gymnasium.register_envs(ale_py)
GAME = "SpaceInvadersNoFrameskip-v4"
ENV = {"id": GAME, "wrappers": ["stable_baselines3.common.atari_wrappers:AtariWrapper"]}


class Player:
    output = "actions"

    def __call__(self, frames):
        return frames.reshape(len(frames), -1).sum(axis=1, dtype=int) % 6

    def predict(self, frames, **_):
        return self(frames), None


def test_an_agent_under_the_training_wrappers_plays_the_whole_game_unclipped():
    theirs = DummyVecEnv([lambda: AtariWrapper(Monitor(gymnasium.make(GAME)))])
    theirs.seed(3)
    [score], _ = evaluate_policy(Player(), theirs, 1, return_episode_rewards=True)
    result = rleval.evaluate(Player, ENV, seeds=[3])
    [episode] = result.dataset
    assert (episode.total_reward, episode.terminated, episode.infos[-1]["lives"]) == (score, True, 0)
    assert result.episodes["wrapped_return"].item() == np.count_nonzero(episode.rewards) < score
    assert result.dataset.origin.max_episode_steps == pytest.approx(108_000 / 4, abs=10)


def test_gymnasiums_preprocessing_plays_the_whole_game_too():
    def env(ends_at_a_life):
        return lambda: AtariPreprocessing(gymnasium.make(GAME), terminal_on_life_loss=ends_at_a_life)

    one, other = (rleval.evaluate(Player, env(each), seeds=[3]).dataset for each in (True, False))
    assert one.digest == other.digest


def test_a_trainer_keeps_its_episodes_of_one_life(tmp_path):
    env = rleval.TrainingContext(
        TrainConfig(algorithm="ppo"), EnvConfig(**ENV), None, 0, 1, tmp_path
    ).make_env()
    env.reset(seed=0)
    while not (result := env.step(0))[2]:
        pass
    assert result[4]["lives"] == 2
