"""The settings for collecting and for evaluating online."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from rleval.config.agents import Agents
from rleval.config.base import Settings
from rleval.config.env import EnvConfig, EnvOverrides
from rleval.config.execution import ExecutionConfig
from rleval.config.fields import (
    NULL_IS_EMPTY,
    Code,
    Duration,
    Flag,
    Hook,
    Mode,
    Name,
    Seed,
    Share,
    Unit,
)
from rleval.config.metrics import BUILT_IN_METRICS, SUCCESS, Measuring
from rleval.config.policy import PolicyConfig
from rleval.config.scenarios import Scenario, ScenarioSource, unknown_variants
from rleval.config.sweeps import SweepConfig, sweep_problems
from rleval.runtime import notices


class Collecting(Settings):
    """How a behaviour policy plays."""

    mode: Mode = "sample"
    """Draw actions from the policy, or take its most likely one."""
    epsilon: Share = 0.0
    """The share of actions drawn uniformly. The logged probability is that of the mixture."""
    duration: Duration = 100
    """How much to play, in `unit`."""
    unit: Unit = "episodes"
    """With `timesteps`, whole episodes are played until that many steps are reached."""


class CollectConfig(Collecting):
    """Play a behaviour policy and keep its episodes.

    Example:
        >>> from rleval.config import CollectConfig
        >>> CollectConfig(policy="models:/cartpole@champion", duration=500, epsilon=0.1).mode
        'sample'
    """

    policy: PolicyConfig
    """The behaviour policy."""
    seed: Seed | None = None
    """By default the top-level seed plus 1, so that evaluation plays other episodes than training saw."""


Kept = Literal["observations", "infos"]
Overrides = Annotated[EnvOverrides, NULL_IS_EMPTY]


class Evaluating(Settings):
    """How a policy is evaluated online."""

    duration: Duration = 100
    """How much to play, in `unit`."""
    unit: Unit = "episodes"
    """With `timesteps`, whole episodes are played until that many steps are reached."""
    mode: Mode = "greedy"
    """Take the policy's most likely action, or draw from it."""
    epsilon: Share = 0.0
    """The share of actions drawn uniformly. With `greedy`, this is how a DQN explores."""
    seeds: Annotated[list[Seed], Field(min_length=1)] | None = None
    """The reset seed of each episode, in place of `duration`."""
    variants: dict[Name, Overrides] = {}
    """Further changes to the env, by name. Each is evaluated and reported beside the main one."""
    sweeps: Annotated[list[SweepConfig], Field(exclude_if=lambda sweeps: not sweeps)] = []
    """Settings of the env to take through several levels. In a run, the best checkpoint and the champion
    play them."""
    hooks: list[Hook] = []
    """`module:Class` with any of on_episode_start, on_episode_step, on_episode_end and on_result."""
    function: Code | None = None
    """`module:function(context)`. The numbers that it returns are logged."""
    keep: list[Kept] = ["observations", "infos"]
    """What is kept beside actions and rewards. Estimates and training need `observations`."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        data = super().prepare(data)
        if not isinstance(data.get("seeds"), Iterable) or isinstance(data["seeds"], str | dict):
            return data
        seeds, duration, unit = list(data["seeds"]), data.get("duration"), data.get("unit", "episodes")
        is_sound = type(duration) is int and duration > 0 and unit in get_args(Unit)
        if duration is not None and not is_sound:
            return data | {"seeds": seeds}
        if is_sound and (duration, unit) != (len(seeds), "episodes"):
            notices.warn(
                f"`seeds` stands in place of `duration`: {len(seeds)} episodes, not {duration} {unit}."
            )
        unit = "episodes" if unit == "timesteps" else unit
        return data | {"seeds": seeds, "duration": max(len(seeds), 1), "unit": unit}


class EvaluateConfig(Evaluating):
    """Play every checkpoint and measure its episodes.

    Example:
        >>> from rleval.config import EvaluateConfig
        >>> EvaluateConfig(duration=50, variants={"heavy": {"kwargs": {"g": 14}}}).variants["heavy"].kwargs
        {'g': 14}
    """

    env: Overrides = EnvOverrides()
    """Changes to the top-level env, for evaluation only."""
    video: Flag = False
    """Log the best checkpoint's worst, median and best episodes as videos."""
    film_pairs: Flag = Field(True, exclude_if=bool)
    """On a night that lost, film the worst pairs of episodes side by side, if the env can render."""
    scenarios: ScenarioSource = Field(None, exclude_if=lambda source: source is None)
    """Named hard episodes, each with a `seed`, reset `options` or both: a YAML file, or a list. The best
    checkpoint and the champion play them. They are reported one by one, and enter no interval or verdict."""


class Playing(ExecutionConfig):
    """What fixes the episodes that a policy meets."""

    env: EnvConfig
    """The env, with every override merged in."""
    seed: Seed = 0
    """Episode i is a function of this seed and i."""
    agents: Agents = None
    """For a PettingZoo env: the policy's seats, and its opponents."""


class Collection(Collecting, Playing):
    """Everything that one collection needs."""


class Evaluation(Evaluating, Measuring, Playing):
    """Everything that one evaluation needs. A custom evaluation function gets it as `context.config`.

    Example:
        >>> from rleval.config import Evaluation
        >>> Evaluation(env="CartPole-v1", seeds=[4, 5, 6]).duration
        3
    """

    scenarios: list[Scenario] | None = None
    """Earlier episodes to replay exactly, one for each of `seeds`."""

    @property
    def stated_mode(self) -> str:
        """The mode and any epsilon, as reports show them: `greedy, epsilon 0.05`."""
        return stated_mode(self.mode, self.epsilon)


def stated_mode(mode: Mode, epsilon: float) -> str:
    return f"{mode}, epsilon {epsilon:g}" if epsilon else mode


def evaluation_problems(evaluation: Evaluation) -> Iterator[str]:
    """Conflicts between settings that come from several sections."""
    for metric in evaluation.metrics:
        if "infos" not in evaluation.keep and str(metric.of).startswith("info."):
            yield f"evaluate.keep: the metric {metric.name!r} needs `infos`."
    for problem in unknown_variants(evaluation.scenarios or [], evaluation.variants):
        yield f"scenarios: {problem}"
    envs = [evaluation.env, *map(evaluation.env.merged, evaluation.variants.values())]
    if evaluation.seeds is not None and any(env.vectorized == "native" for env in envs):
        name = "scenarios" if evaluation.scenarios else "evaluate.seeds"
        yield f"{name}: under `vectorized: native` no episode has a seed of its own. Use `duration`."
    metrics = [*BUILT_IN_METRICS, SUCCESS, *(metric.name for metric in evaluation.metrics)]
    yield from sweep_problems(evaluation.sweeps, evaluation.env, None if evaluation.hooks else metrics)
