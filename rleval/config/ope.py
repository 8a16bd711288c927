"""The settings for off-policy estimates."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from rleval.catalog import ESTIMATORS
from rleval.config.base import Problem, Settings, listed
from rleval.config.dataset import DatasetConfig
from rleval.config.env import EnvConfig
from rleval.config.execution import ExecutionConfig
from rleval.config.fields import (
    Count,
    Device,
    Estimator,
    Flag,
    Mode,
    Name,
    OneAgent,
    ProperShare,
    Seed,
    Share,
    Unit,
    check,
    require,
)
from rleval.config.metrics import MetricConfig, is_per_step, not_a_quantity

BehaviourSource = Literal["logged", "fit"]
QModel = Literal["auto", "table", "linear", "network", "dynamics", "ensemble", "deep", "trees"]


def _info_key(value: str) -> str:
    require(value.startswith("info.") and value != "info.", value, "info.<key>, such as info.country")
    return value


class Estimating(Settings):
    """How a policy's value is estimated from a log."""

    estimators: Annotated[list[Estimator], Field(min_length=1)] = list(ESTIMATORS)
    """Importance sampling (`is`), per decision (`pdis`), fitted Q evaluation (`fqe`) and doubly robust
    (`dr`). A leading `w` means weighted, that is, self-normalised."""
    horizon: Count | None = None
    """The number of steps whose rewards count. By default the time limit."""
    duration: Count | None = None
    """How much of the dataset to use, in `unit`, drawn by the seed. By default all of it."""
    unit: Unit = "episodes"
    """With `timesteps`, whole episodes are drawn until that many steps are reached."""
    batch_size: Count = 4096
    """Observations per call of the policy. It changes nothing but rounding."""
    bandit: Flag = False
    """Treat each step as an episode of its own."""
    of: Name = "reward"
    """What is estimated: the sum of `reward` or of `info.<key>`, or the name of one of the `metrics`."""
    by: Annotated[Name, check(_info_key)] | None = Field(default=None, exclude_if=lambda by: by is None)
    """`info.<key>`: estimate each segment of episodes that start with the same value of that key."""
    agent: OneAgent = None
    """For a log of several agents: the one whose policy changes. The others go on as they did in the log."""
    behaviour: BehaviourSource = "logged"
    """Use the logged probabilities of the behaviour policy, or fit a model of it."""
    model: QModel = "auto"
    """The model that fitted Q evaluation (FQE) uses. By default it is chosen on held-out episodes."""
    device: Device = "cpu"
    """Where a network is trained, if FQE needs one."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if data.get("bandit") is True and data.get("horizon") not in (None, 1):
            yield ("horizon",), "with `bandit`, each episode is one step."


class OpeConfig(Estimating):
    """Estimate every checkpoint's value from logged episodes.

    Example:
        >>> from rleval.config import OpeConfig
        >>> OpeConfig(estimators=["wis", "fqe"], horizon=200).holdout
        0.3
    """

    dataset: DatasetConfig | None = None
    """The log. By default the episodes from `collect` that were not used for training."""
    mode: Mode | None = None
    """The mode whose value is estimated. By default that of `evaluate`, or else `sample`."""
    holdout: ProperShare = 0.3
    """The share of the collected episodes that is held out from training, for this stage."""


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
    metrics: list[MetricConfig] = []
    """Metrics of whole episodes, which `of` may name."""
    execution: ExecutionConfig = ExecutionConfig()
    """The workers that ask the policy about the shards of a long log."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        yield from super().conflicts(data)
        yield from unknown_quantity(data.get("of"), data.get("metrics"), ("of",))

    def quantity(self, name: str) -> str | MetricConfig:
        named = [metric for metric in self.metrics if metric.name == name]
        return named[0] if named and not is_per_step(name) else name


def unknown_quantity(of: Any, metrics: Any, path: tuple[str, ...]) -> Iterator[Problem]:
    names = [str(each.get("name")) for each in listed(metrics)]
    if isinstance(of, str) and not is_per_step(of) and of not in names:
        yield path, not_a_quantity(of, names)
