"""What a trainer is given."""

from dataclasses import dataclass
from pathlib import Path

from rleval.config import EnvConfig, PolicyConfig, TrainConfig
from rleval.datasets import Dataset
from rleval.envs.layers import Env
from rleval.envs.making import EnvMaker
from rleval.errors import ConfigError
from rleval.policies.checkpoints import Checkpoint


@dataclass(frozen=True)
class TrainingContext:
    config: TrainConfig
    """The `train` section, with `timesteps`, `checkpoints` and `hyperparameters`."""
    env: EnvConfig | None
    dataset: Dataset | None
    """`train.dataset`, or the training part of what `collect` made."""
    seed: int
    gamma: float
    folder: Path
    """For the trainer's own files."""

    def make_env(self) -> Env:
        if self.env is None:
            raise ConfigError("env: this setting is required to train on an env.")
        return EnvMaker(self.env, whole_games=False)()

    @property
    def checkpoint_steps(self) -> list[int]:
        """Evenly spaced, and the last at `timesteps`."""
        total, count = self.config.timesteps, min(self.config.checkpoints, self.config.timesteps)
        return [total * number // count for number in range(1, count + 1)]

    def path_at(self, step: int, suffix: str) -> Path:
        return self.folder / f"{self.config.algorithm or 'custom'}_{step}_steps{suffix}"

    def checkpoint(self, path: Path, step: int) -> Checkpoint:
        return Checkpoint(
            path.stem,
            step,
            PolicyConfig(
                source=path, temperature=None if self.config.temperature == 1 else self.config.temperature
            ),
            str(path),
        )
