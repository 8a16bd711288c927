"""Online training with Stable-Baselines3. Its episodes are recorded and measured like any others."""

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Dict
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from rleval.config import Config
from rleval.config.fields import keywords_of
from rleval.config.training import sb3_class
from rleval.datasets import Dataset, Episode
from rleval.envs.layers import Env, stated_limit
from rleval.envs.making import DEFAULT_CAP
from rleval.errors import InputError, RlevalError, explain
from rleval.metrics.result import EvaluationResult, measured
from rleval.policies.checkpoints import Checkpoint
from rleval.policies.sb3.loading import refuse_offset_actions
from rleval.rollout.hooks import Hooks
from rleval.rollout.recording import Recorder
from rleval.runtime import files, notices, progress
from rleval.runtime.randomness import global_state_kept
from rleval.runtime.threads import one_thread
from rleval.training.context import TrainingContext, single_agent_env

_ITERATION_TIMESTEPS = 1000


class _RecordEpisodes(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Appends each finished episode to a list that all the training envs share."""

    def __init__(self, env: Env, hooks: Hooks, numbers: Iterator[int], finished: list[Episode]) -> None:
        super().__init__(env)
        self._recorder = Recorder(env, hooks, cap=None if stated_limit(env) else DEFAULT_CAP, training=True)
        self._numbers, self._finished = numbers, finished

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._recorder.reset(next(self._numbers), seed)
        return self._recorder.observation, dict(self._recorder.info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        recorder, running = self._recorder, self._recorder.running
        step = running.length
        try:
            reward = recorder.step(copy.copy(action))
            if recorder.ended:
                self._finished.append(recorder.finish())
        except Exception as error:
            raise RlevalError(f"Training episode {running.index}, step {step}: {explain(error)}") from error
        return recorder.observation, reward, running.terminated, running.truncated, dict(recorder.info)


class _CheckpointCallback(BaseCallback):
    """Between updates, saves the checkpoints that are due and ends iterations."""

    def __init__(self, context: TrainingContext, end_iteration: Callable[[int], None]) -> None:
        super().__init__()
        self.checkpoints: list[Checkpoint] = []
        self._context, self._end_iteration = context, end_iteration
        self._due, self._iteration_start = context.checkpoint_steps, 0
        by_default = 1 if context.config.algorithm == "ppo" else _ITERATION_TIMESTEPS
        self._iteration_steps = context.config.iteration_timesteps or by_default

    def _on_step(self) -> bool:
        total = self._context.config.timesteps
        progress.report(min(self.num_timesteps, total), total, "timesteps")
        return True

    def _on_rollout_start(self) -> None:
        self._after_update(self._iteration_steps)

    def _on_training_end(self) -> None:
        self._after_update(1)

    def _after_update(self, iteration_steps: int) -> None:
        step = self.model.num_timesteps
        if step - self._iteration_start >= iteration_steps:
            self._end_iteration(step)
            self._iteration_start = step
        if self._due and step >= self._due[0]:
            self._due = [later for later in self._due if later > step]
            with files.atomically(path := self._context.path_at(step, ".zip")) as draft:
                self.model.save(draft)
            self.checkpoints.append(self._context.checkpoint(path, step))


def train(
    context: TrainingContext, config: Config, on_iteration: Callable[[int, EvaluationResult], None]
) -> list[Checkpoint]:
    hooks = Hooks(config.evaluate.hooks if config.evaluate else ())
    finished: list[Episode] = []

    def end_iteration(step: int) -> None:
        if finished:
            on_iteration(step, measured(Dataset(finished), config))
            finished.clear()

    callback = _CheckpointCallback(context, end_iteration)
    with _envs(context, context.config.envs, hooks, finished) as envs, one_thread():
        _model(context, envs).learn(context.config.timesteps, callback=callback)
    if len(callback.checkpoints) < len(context.checkpoint_steps):
        notices.warn(
            f"{context.config.algorithm} updated its network too seldom for {context.config.checkpoints} "
            f"distinct checkpoints, and kept {len(callback.checkpoints)}. Raise `timesteps`, or lower the "
            "steps per update."
        )
    return callback.checkpoints


def rehearse(context: TrainingContext) -> None:
    """Build the model, and let it take one step."""
    with _envs(context, 1, Hooks(()), []) as envs, global_state_kept():
        envs.step(_model(context, envs).predict(envs.reset())[0])


def _envs(context: TrainingContext, count: int, hooks: Hooks, ended: list[Episode]) -> closing[VecEnv]:
    numbers = itertools.count()
    envs = DummyVecEnv([lambda: _RecordEpisodes(single_agent_env(context), hooks, numbers, ended)] * count)
    return closing(envs)


def _model(context: TrainingContext, envs: VecEnv) -> Any:
    algorithm = sb3_class(str(context.config.algorithm))
    refuse_offset_actions(envs.action_space)
    if isinstance(observed := envs.observation_space, Dict):
        policy = "MultiInputPolicy"
    else:
        policy = "CnnPolicy" if is_image_space(observed) else "MlpPolicy"
    settings: dict[str, Any] = {"policy": policy, "gamma": context.gamma, "device": "cpu"}
    settings |= copy.deepcopy(context.config.hyperparameters)
    for name, parameter in keywords_of(algorithm).items():
        if parameter.annotation is int and name in settings:
            settings[name] = int(settings[name])
    if isinstance(settings.get("train_freq"), list):
        settings["train_freq"] = tuple(settings["train_freq"])
    if isinstance(spread := settings.get("action_noise"), int | float):
        shape = envs.action_space.shape or ()
        settings["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, spread))
    if isinstance(activation := (settings.get("policy_kwargs") or {}).get("activation_fn"), str):
        settings["policy_kwargs"]["activation_fn"] = getattr(torch.nn, activation)
    try:
        model = algorithm(env=envs, seed=context.seed % 2**32, **settings)
    except (AssertionError, ValueError, TypeError, NotImplementedError) as error:
        raise InputError(
            f"train: {context.config.algorithm} does not fit this env or these settings: {error}"
        ) from error
    if not settings.get("verbose") and not settings.get("tensorboard_log"):
        model.set_logger(Logger(None, []))
    return model
