"""The settings for off-policy estimates."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from rleval.config.base import Problem, Settings
from rleval.config.dataset import DatasetConfig
from rleval.config.env import EnvConfig
from rleval.config.fields import Count, Estimator, Flag, Mode, ProperShare, Seed, Share, Unit
from rleval.config.metrics import Quantity


class Estimating(Settings):
    """How a policy's value is estimated from a log."""

    estimators: Annotated[list[Estimator], Field(min_length=1)] = list(get_args(Estimator))
    """Importance sampling: plain or weighted, per trajectory or per decision."""
    horizon: Count | None = None
    """The number of steps whose rewards count. By default the time limit."""
    duration: Count | None = None
    """How much of the dataset to use, in `unit`, drawn by the seed. By default all of it."""
    unit: Unit = "episodes"
    """With `timesteps`, whole episodes are drawn until that many steps are reached."""
    batch_size: Count = 4096
    """Rows per policy call. It changes nothing but rounding."""
    bandit: Flag = False
    """Treat each step as an episode of its own."""
    of: Quantity = "reward"
    """What is summed over an episode: `reward`, or `info.<key>`."""
    behaviour: Literal["logged"] = "logged"
    """Where the behaviour policy's probabilities come from."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if data.get("bandit") is True and data.get("horizon") not in (None, 1):
            yield ("horizon",), "with `bandit`, each episode is one step."


class OpeConfig(Estimating):
    """Estimate every checkpoint's value from logged episodes."""

    dataset: DatasetConfig | None = None
    """The log. By default what `collect` made, less what was trained on."""
    mode: Mode | None = None
    """The mode whose value is estimated. By default that of `evaluate`, or else `sample`."""
    holdout: ProperShare = 0.3
    """The share of the collected episodes that is kept from training, for this stage."""


class Estimation(Estimating):
    """Everything that one off-policy estimate needs."""

    mode: Mode = "sample"
    """The mode whose value is estimated."""
    gamma: Share = 0.99
    """The discount."""
    confidence: ProperShare = 0.95
    """The level of the intervals."""
    seed: Seed = 0
    """Fixes which episodes are drawn, and the bootstrap."""
    env: EnvConfig | None = None
    """The env, for its time limit and its spaces. It is not played."""
