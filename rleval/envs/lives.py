"""Whole games, where the wrappers that an Atari agent was trained with end an episode at each lost life."""

from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing

from rleval.envs.layers import Env, layers_of


def as_whole_games(env: Env) -> Env:
    """Stable-Baselines3's `EpisodicLifeEnv` is known by its flag, since many trainers have a copy of it."""
    for layer in layers_of(env):
        if isinstance(layer, _WholeGame):
            break
        if isinstance(layer, AtariPreprocessing):
            layer.terminal_on_life_loss = False
        elif "was_real_done" in vars(layer):
            return _WholeGame(env, layer)
    return env


class _Game(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Notes the real end, which may come while the wrappers above are starting the next life."""

    end = (False, False)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if result[2] or result[3]:
            self.end = result[2:4]
        return result


class _WholeGame(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Resets the wrappers after a lost life, as in training: the agent may rely on them to press FIRE."""

    def __init__(self, env: Env, lives: Any) -> None:
        super().__init__(env)
        self._lives = lives
        self._game = lives.env = _Game(lives.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._lives.was_real_done = True
        result = self.env.reset(seed=seed, options=options)
        self._game.end = (False, False)
        return result

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated and not (truncated or any(self._game.end)) and info.get("lives", 1) > 0:
            next_life = self.env.reset()
            terminated, truncated = self._game.end
            if not (terminated or truncated):
                observation, info = next_life
        return observation, reward, terminated, truncated, info
