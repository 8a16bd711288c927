"""Training that leaves checkpoints: online, offline, or by a function of the user's own."""

from collections.abc import Callable
from pathlib import Path
from typing import assert_never

from rleval.config import Config
from rleval.datasets import Dataset
from rleval.datasets.one_agent import of_one_agent
from rleval.errors import ConfigError
from rleval.metrics import EvaluationResult
from rleval.policies.checkpoints import Checkpoint
from rleval.runtime.randomness import global_state_kept
from rleval.training.context import TrainingContext

__all__ = ["TrainingContext", "train"]


def train(
    config: Config,
    dataset: Dataset | None,
    folder: Path,
    on_iteration: Callable[[int, EvaluationResult], None],
) -> list[Checkpoint]:
    """Train as `config.train` says, and write the checkpoints into `folder`.

    `on_iteration` gets the step, and the metrics of the episodes that ended in that iteration.
    """
    from rleval.training import custom, offline_dqn, online  # These import torch, which takes seconds.

    if config.train is None:
        raise ConfigError("train: the config has no such section.")
    if dataset is not None and config.train.needs_one_agent:
        dataset = of_one_agent(dataset, config.train.agent)
    folder.mkdir(parents=True, exist_ok=True)
    context = TrainingContext(config.train, config.env, dataset, config.seed, config.gamma, folder)
    match config.train.algorithm:
        case "ppo" | "a2c" | "dqn" | "sac" | "td3":
            with global_state_kept():
                return online.train(context, config, on_iteration)
        case "offline_dqn":
            return offline_dqn.train(context)
        case None:
            with global_state_kept():
                return custom.train(context)
        case _:
            assert_never(config.train.algorithm)
