"""What a trainer is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rleval.config import EnvConfig, PolicyConfig, TrainConfig
from rleval.datasets import Dataset
from rleval.envs.games import Game, is_game
from rleval.envs.layers import Env
from rleval.envs.making import EnvMaker
from rleval.errors import ConfigError, InputError
from rleval.policies.checkpoints import Checkpoint


@dataclass(frozen=True)
class TrainingContext:
    """What your own training function, `train.function`, is called with.

    The function yields `(step, policy)` for each checkpoint, with rising steps. Each policy is saved at once.

    Args:
        config: The `train` section, with `timesteps`, `checkpoints` and `hyperparameters`.
        env: The config's env, if it has one.
        dataset: `train.dataset`, or else the episodes from `collect` that are not held out, or else None.
        seed: The config's seed.
        gamma: The config's discount.
        folder: A folder for the trainer's own files.

    Example:
        >>> from pathlib import Path
        >>> import numpy as np
        >>> import rleval
        >>> def train(context):
        ...     generator = np.random.default_rng(context.seed)
        ...     with context.make_env() as env:
        ...         shape = (*env.observation_space.shape, env.action_space.n)
        ...     for step in context.checkpoint_steps:
        ...         weights = generator.normal(size=shape)  # Learn here.
        ...         yield step, rleval.Policy(lambda observations: observations @ weights, "logits")
        >>> config = rleval.Config(env="CartPole-v1", train={"function": train, "timesteps": 500})

        rleval makes the context in a run. To try the function by itself:

        >>> context = rleval.TrainingContext(config.train, config.env, None, 0, 0.99, Path("."))
        >>> [step for step, policy in train(context)]
        [100, 200, 300, 400, 500]
    """

    config: TrainConfig
    env: EnvConfig | None
    dataset: Dataset | None
    seed: int
    gamma: float
    folder: Path

    def make_env(self) -> Env:
        """A new instance of the config's env, with its wrappers. The caller closes it."""
        if self.env is None:
            raise ConfigError("env: this setting is required to train on an env.")
        env = EnvMaker(self.env, whole_games=False)()
        return cast(Env, env.env) if isinstance(env, Game) else env

    @property
    def checkpoint_steps(self) -> list[int]:
        """The steps at which checkpoints are due: evenly spaced, and the last at `timesteps`."""
        total, count = self.config.timesteps, min(self.config.checkpoints, self.config.timesteps)
        return [total * number // count for number in range(1, count + 1)]

    def path_at(self, step: int, suffix: str) -> Path:
        """Where in `folder` the checkpoint of a step is kept. `suffix` is, for example, `.zip`."""
        return self.folder / f"{self.config.algorithm or 'custom'}_{step}_steps{suffix}"

    def checkpoint(self, path: Path, step: int) -> Checkpoint:
        """The model that is saved at `path`, as the run's checkpoint of that step."""
        temperature = None if self.config.temperature == 1 else self.config.temperature
        return Checkpoint(path.stem, step, PolicyConfig(source=path, temperature=temperature), str(path))


def single_agent_env(context: TrainingContext) -> Env:
    if is_game(env := context.make_env()):
        env.close()
        raise InputError(
            f"train: {context.config.algorithm} trains a single agent, and the env has several. Name a "
            "trainer of your own, or train elsewhere and list the files under `policies`."
        )
    return env
