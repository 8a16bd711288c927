"""The settings for policies, datasets, metrics, playing episodes and estimating."""

import inspect
import os
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, Strict

from rleval import notices, references
from rleval.config.base import Problem, Settings, written
from rleval.config.env import EnvConfig, EnvOverrides
from rleval.config.fields import (
    Code,
    Count,
    DatasetFormat,
    Estimator,
    ExistingPath,
    Flag,
    Hook,
    Mode,
    Name,
    Number,
    Output,
    PathOrFalse,
    PolicySource,
    Positive,
    ProperShare,
    Reduction,
    Seed,
    Share,
    Unit,
    watched,
)
from rleval.errors import InputError, brief, nearest

BUILT_IN_METRICS = ("return", "discounted_return", "wrapped_return", "length")
BUILT_IN_COLUMNS = (*BUILT_IN_METRICS, "terminated", "truncated", "seed")
Role = Literal[
    "episode",
    "step",
    "obs",
    "action",
    "reward",
    "terminated",
    "truncated",
    "done",
    "action_prob",
    "action_logp",
    "action_mask",
    "next_obs",
]


class PolicyConfig(Settings):
    """A policy. A bare source will do for a saved model."""

    shorthand: ClassVar[str | None] = "source"

    source: PolicySource
    """A saved model, `models:/name@champion`, or `module:name` of a function, a class or a network."""
    output: Output | None = None
    """What a bare function or network returns for a batch of observations."""
    temperature: Positive = 1.0
    """Divides Q-values, logits or log-probabilities before the softmax that `sample` draws from."""
    normalization: PathOrFalse | None = None
    """A file of VecNormalize statistics. By default the one beside the model; false for none."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if data.get("output") is None and _is_bare(data.get("source")):
            yield ("output",), f"say what the policy returns. ({', '.join(get_args(Output))})"
        if (
            data.get("output") in ("actions", "gaussian", "squashed_gaussian")
            and data.get("temperature", 1) != 1
        ):
            yield ("temperature",), f"it has no effect on a policy that returns {data['output']}."


def _is_bare(source: Any) -> bool:
    """Whether `source` is a function or network that does not itself say what it returns."""
    if isinstance(source, str) and not references.is_reference(source):
        return False
    try:
        found = references.resolve(source)
    except InputError:
        return False
    says_so = hasattr(found, "output") or hasattr(found, "observation_space")
    return callable(found) and not inspect.isclass(found) and not says_so


class PolicySelection(PolicyConfig):
    """Existing policies to evaluate. The source may be a glob or a folder."""

    name: Name | None = None
    """What to call it in the results. By default the name of the file."""
    select: Literal["all", "new", "latest"] = "all"
    """Every file that matches, those that no earlier run evaluated, or the one with the highest step."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        is_watched = data.get("select") in ("new", "latest") and isinstance(
            data.get("source"), str | os.PathLike
        )
        return data | {"source": watched(data["source"])} if is_watched else data


def _column_names(value: Any) -> Any:
    names = value if isinstance(value, list | tuple) else [value]
    if not names or not all(isinstance(name, str | int) for name in names):
        raise ValueError(f"{brief(value)} is not allowed. Expected a column's name, or a list of them.")
    return value


class Reading(Settings):
    """How to read logged episodes."""

    format: DatasetFormat = "auto"
    """The format, or `module:function` that takes the path and returns episodes."""
    columns: dict[Role, Annotated[Any, AfterValidator(_column_names)]] | None = None
    """For a table: the column, or list of columns, that plays each role."""
    policy_id: Name | None = None
    """For a multi-agent log: whose episodes to read."""


class DatasetConfig(Reading):
    """Logged episodes. A bare path will do."""

    shorthand: ClassVar[str | None] = "path"

    path: ExistingPath
    """A file, a folder or a glob."""


class StorageConfig(Settings):
    """Your own way of storing the datasets of a run, for infos that Parquet cannot hold."""

    writer: Code | None = None
    """`module:function(dataset, path)`."""
    reader: Code | None = None
    """`module:function(path)`, which returns the dataset or its episodes."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if data.get("writer") is not None and data.get("reader") is None:
            yield ("reader",), "a writer needs the reader that reads what it wrote."
        if data.get("reader") is not None and data.get("writer") is None:
            yield (
                ("writer",),
                "a reader needs its writer. For a log from elsewhere, set the dataset's `format`.",
            )


def _quantity(of: str) -> str:
    if not re.fullmatch(r"reward|info\..+", of):
        hint = nearest(of, ["reward", f"info.{of.partition('.')[2] or of}"], 0.3)
        raise ValueError(f"{of!r} is not allowed.{hint} (reward, info.<key>)")
    return of


Quantity = Annotated[str, Strict(), AfterValidator(_quantity)]


class MetricConfig(Settings):
    """A number for each episode: from the reward, from an info key, or from a function."""

    name: Name
    """The metric's name in the results."""
    of: Quantity | None = None
    """`reward`, or `info.<key>` with dots for nested keys."""
    reduce: Reduction | None = None
    """How the steps' values become one; `sum` by default. `last` is the value at the final step."""
    function: Code | None = None
    """`module:function` from an Episode to a number or None, in place of `of`."""
    at_least: Number | None = None
    """Give 1 where the value reaches this, and otherwise 0, so that the mean is a share."""
    at_most: Number | None = None
    """Give 1 where the value does not exceed this, and otherwise 0."""
    default: Number | None = None
    """The value for an episode that has none. Without it such an episode counts as missing."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if (data.get("of") is None) == (data.get("function") is None):
            yield (), "a metric needs either `of` or `function`, and not both."
        elif data.get("function") is not None and data.get("reduce") is not None:
            yield ("reduce",), "a function gives one number, so there is nothing to reduce."
        if data.get("name") in BUILT_IN_COLUMNS:
            yield ("name",), f"{data['name']!r} is built in. Choose another name."
        low, high = data.get("at_least"), data.get("at_most")
        if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
            yield ("at_most",), f"{high} is below at_least, {low}, so no episode could count."


def repeated_metrics(data: dict[str, Any]) -> Iterator[Problem]:
    metrics = data.get("metrics")
    names = [written(metric).get("name") for metric in metrics] if isinstance(metrics, list | tuple) else []
    for index, name in enumerate(names):
        if name is not None and name in names[:index]:
            yield ("metrics", index, "name"), f"{name!r} is the name of an earlier metric."


class ExecutionConfig(Settings):
    """Where episodes are played. The number of workers never changes a result."""

    backend: Literal["local"] = "local"
    """Processes on this machine."""
    workers: Annotated[Count, Field(le=1024)] = 1
    """How many processes play blocks. With 1, this process does."""
    envs_per_worker: Count = 16
    """Envs played side by side, with one policy call for all. Use 1 for a heavy simulator."""
    block_size: Count = 32
    """Episodes in a block, the unit of work that a worker takes."""
    episode_timeout: Positive | None = None
    """Seconds that an episode may take. With it, even one worker is a process of its own."""


class Collecting(Settings):
    """How a behaviour policy plays."""

    mode: Mode = "sample"
    """Draw actions from the policy, or take its most likely one."""
    epsilon: Share = 0.0
    """The share of actions drawn uniformly. The logged probability is that of the mixture."""
    duration: Count = 100
    """How much to play, in `unit`."""
    unit: Unit = "episodes"
    """With `timesteps`, whole episodes are played until that many steps are reached."""


class CollectConfig(Collecting):
    """Play a behaviour policy and keep its episodes."""

    policy: PolicyConfig
    """The behaviour policy."""
    seed: Seed | None = None
    """By default the top-level seed plus 1, so that evaluation does not meet the episodes trained on."""


def _section(value: Any) -> Any:
    return {} if value is None else value


Overrides = Annotated[EnvOverrides, BeforeValidator(_section)]


class Evaluating(Settings):
    """How a policy is evaluated online."""

    duration: Count = 100
    """How much to play, in `unit`."""
    unit: Unit = "episodes"
    """With `timesteps`, whole episodes are played until that many steps are reached."""
    mode: Mode = "greedy"
    """Take the policy's most likely action, or draw from it."""
    seeds: Annotated[list[Seed], Field(min_length=1)] | None = None
    """The reset seed of each episode, in place of `duration`."""
    variants: dict[Name, Overrides] = {}
    """Further changes to the env, by name. Each is evaluated and reported beside the main one."""
    hooks: list[Hook] = []
    """`module:Class` with any of on_episode_start, on_episode_step, on_episode_end and on_result."""
    function: Code | None = None
    """`module:function(context)`. The numbers that it returns are logged."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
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
    """Play every checkpoint and measure its episodes."""

    env: Overrides = EnvOverrides()
    """Merged over the top-level env."""
    video: Flag = False
    """Log the best checkpoint's worst, median and best episodes as videos."""


class Measuring(Settings):
    """How episodes become numbers."""

    gamma: Share = 0.99
    """The discount of `discounted_return`, of the estimates and of training."""
    confidence: ProperShare = 0.95
    """The level of every interval."""
    metrics: list[MetricConfig] = []
    """Custom metrics, reported beside the return and the length."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        return repeated_metrics(data)


class Playing(ExecutionConfig):
    """What fixes the episodes that a policy meets."""

    env: EnvConfig
    """The env, with every override merged in."""
    seed: Seed = 0
    """Episode i is a function of this seed and i."""


class Collection(Collecting, Playing):
    """Everything that one collection needs."""


class Evaluation(Evaluating, Measuring, Playing):
    """Everything that one evaluation needs. A custom evaluation function gets it as `context.config`."""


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
