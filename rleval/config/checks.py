"""What a candidate is held to: against a baseline, or against fixed limits."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, WithJsonSchema

from rleval.config.base import Problem, Settings
from rleval.config.fields import Flag, Name, NonNegative, Number, ProperShare
from rleval.config.statistics import Direction, Statistic, StatisticSetting
from rleval.errors import brief

Term = Literal["env", "wrappers", "mode", "limit", "gamma", "metric"]

PERCENTAGE = r"^\s*(\d+\.?\d*|\.\d+)\s*%\s*$"


def _margin(value: Any) -> float | str:
    if not isinstance(value, str):
        return float(TypeAdapter(NonNegative).validate_python(value))
    if not re.match(PERCENTAGE, value):
        raise ValueError(
            f"{brief(value)} is not allowed. Expected a number from 0 up, or a percentage such as '5%'."
        )
    return value.strip()


Margin = Annotated[
    float | str,
    PlainValidator(_margin),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": PERCENTAGE}]}),
]


class Check(Settings):
    """A statistic of a metric."""

    metric: Name = "return"
    """The metric that is judged."""
    statistic: StatisticSetting = "mean"
    """`mean`, `median`, `iqm`, `{quantile: 0.05}`, or `{cvar: 0.05}`: the mean of the worst 5%."""

    @property
    def summed_by(self) -> Statistic:
        """The setting `statistic`, as a `kind` and a `share`."""
        return Statistic.of(self.statistic)

    @property
    def played_in(self) -> str | None:
        """The variant of the env, or None for the env itself."""
        return getattr(self, "variant", None)

    @property
    def against(self) -> str | None:
        """The one opponent whose games count, or None for all games."""
        return getattr(self, "opponent", None)


class Criterion(Check):
    """What counts as better, and as worse."""

    direction: Direction = "max"
    """Whether a higher or a lower value is better."""
    margin: Margin = 0.0
    """How much worse still counts as no worse: a number, or a percentage of the baseline's absolute value."""

    def margin_for(self, baseline: float) -> float:
        """The margin in the metric's units, given the baseline's value."""
        if isinstance(self.margin, str):
            return abs(baseline) * float(self.margin.removesuffix("%")) / 100
        return self.margin


class Comparison(Criterion):
    """Everything that one comparison needs."""

    confidence: ProperShare = 0.95
    """The level of the two-sided interval."""
    paired: Flag = True
    """Whether both met the same episodes."""
    allow_different: Annotated[
        list[Term], BeforeValidator(lambda each: [each] if type(each) is str else each)
    ] = []
    """The conditions, other than the policy, in which the two results may differ."""


class GuardConfig(Criterion):
    """A further figure that must be no worse than the champion's.

    Example:
        >>> from rleval.config import GateConfig, GuardConfig
        >>> gate = GateConfig(guards=[GuardConfig(metric="length", direction="min", margin=10)])
    """

    metric: Name = Field()
    """The metric that is guarded."""
    direction: Direction = "max"
    """Whether a higher or a lower value is better. Required, but for returns and the gate's own metric."""
    variant: Name | None = None
    """One of `evaluate.variants`, in which both are played. By default the env itself."""

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        metric = str(data.get("metric")).partition("/")[0]
        if "direction" not in data and metric not in ("return", "discounted_return", "success"):
            yield ("direction",), "this setting is required."


class OpponentGuard(GuardConfig):
    """The main check, on the games against one opponent. The gate adds these by itself."""

    opponent: str


class RequirementConfig(Check):
    """A fixed limit that the candidate must be shown to keep, with or without a champion.

    Example:
        >>> from rleval.config import RequirementConfig
        >>> RequirementConfig(metric="collided", at_most=0.01).direction
        'min'
    """

    metric: Name = Field()
    """The metric that is limited."""
    at_least: Number | None = None
    """The lowest value that is allowed."""
    at_most: Number | None = None
    """The highest value that is allowed. A rate of 1% is 0.01."""
    variant: Name | None = None
    """One of `evaluate.variants`, in which the candidate is played. By default the env itself."""

    @property
    def direction(self) -> Direction:
        """The worst episodes are those towards the limit."""
        return "min" if self.at_least is None else "max"

    @property
    def limits(self) -> tuple[float, float]:
        """`at_least` and `at_most`, infinite where they are not set."""
        low, high = self.at_least, self.at_most
        return float("-inf") if low is None else low, float("inf") if high is None else high

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if data.get("at_least") is None and data.get("at_most") is None:
            yield (), "a requirement needs `at_least` or `at_most`."
