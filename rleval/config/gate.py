"""The settings of a verdict, and of the schedule that asks for one each night."""

import re
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from cronsim import CronSim, CronSimError
from pydantic import BeforeValidator, Field, PlainValidator, Strict, TypeAdapter, WithJsonSchema

from rleval.config.base import Problem, Settings
from rleval.config.fields import Count, Flag, Name, NonNegative, ProperShare, Seed, check
from rleval.errors import brief, nearest

Direction = Literal["max", "min"]
Term = Literal["env", "wrappers", "mode", "limit", "gamma", "metric"]

_PERCENTAGE = r"^\s*(\d+\.?\d*|\.\d+)\s*%\s*$"
_FIRST_LOOK = 100


def _margin(value: Any) -> float | str:
    if not isinstance(value, str):
        return float(TypeAdapter(NonNegative).validate_python(value))
    if not re.match(_PERCENTAGE, value):
        raise ValueError(
            f"{brief(value)} is not allowed. Expected a number from 0 up, or a percentage such as '5%'."
        )
    return value.strip()


Margin = Annotated[
    float | str,
    PlainValidator(_margin),
    WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": _PERCENTAGE}]}),
]


class Criterion(Settings):
    """What counts as better, and as worse."""

    metric: Name = "return"
    """The metric that is compared."""
    direction: Direction = "max"
    """Whether a higher or a lower value is better."""
    margin: Margin = 0.0
    """How much worse still counts as no worse: a number, or a percentage of the baseline's absolute mean."""

    def margin_for(self, baseline: float) -> float:
        """The margin in the metric's units, given the baseline's mean."""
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
    """A further metric that must not get worse.

    Example:
        >>> from rleval.config import GateConfig, GuardConfig
        >>> gate = GateConfig(guards=[GuardConfig(metric="length", direction="min", margin=10)])
    """

    metric: Name = Field()
    """The metric that is guarded."""
    direction: Direction = Field()
    """Whether a higher or a lower value is better."""


class GateConfig(Criterion):
    """Judge the best checkpoint against the champion, on fresh episodes.

    Example:
        >>> from rleval.config import GateConfig
        >>> GateConfig(margin="5%").margin_for(-200)
        10.0
    """

    confidence: ProperShare | None = None
    """The confidence of the whole decision, with all its looks and guards. By default the top-level one."""
    min_episodes: Annotated[Count, Field(ge=2)] | None = None
    """Episodes played before the first comparison. By default 100, or `max_episodes` if that is less."""
    max_episodes: Annotated[Count, Field(ge=2)] = 2000
    """While the outcome is undecided, the number of episodes doubles, up to this many."""
    guards: list[GuardConfig] = []
    """Further metrics that must be shown to be no worse."""
    promote: Flag = True
    """Make a better candidate the champion. With false, only report."""
    seed: Seed | None = None
    """The seed of the gate's episodes. By default each run draws a new one, and records it."""

    @property
    def first_look(self) -> int:
        """How many episodes are played before the first comparison."""
        return self.min_episodes or min(_FIRST_LOOK, self.max_episodes)

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        least = data.get("min_episodes")
        most = data.get("max_episodes", cls.model_fields["max_episodes"].default)
        if isinstance(least, int | float) and isinstance(most, int | float) and least > most:
            yield ("min_episodes",), f"{least} is more than `max_episodes`, {most}."


def _cron(text: str) -> str:
    try:
        if len(text.split()) != 5:
            raise CronSimError("it needs five fields")
        next(CronSim(text, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f"{brief(text)} is no cron schedule: {error}. '0 2 * * *' is 02:00 each day."
        ) from None
    return text


def _timezone(name: str) -> str:
    if name not in (known := zoneinfo.available_timezones()):
        raise ValueError(
            f"{brief(name)} is not a time zone.{nearest(name, known)} Expected one like 'Europe/Paris'."
        )
    return name


class ScheduleConfig(Settings):
    """When `rleval up` runs this config by itself.

    Example:
        >>> from rleval.config import ScheduleConfig
        >>> on_weekdays = ScheduleConfig(cron="30 1 * * 1-5", timezone="Europe/Paris")
    """

    cron: Annotated[str, Strict(), check(_cron)] = "0 2 * * *"
    """Minute, hour, day of the month, month, and day of the week."""
    timezone: Annotated[str, Strict(), check(_timezone)] = "UTC"
    """The IANA time zone that `cron` is read in."""
