"""The settings of the gate, and of the schedule that asks for its verdict each night."""

import zoneinfo
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from cronsim import CronSim, CronSimError
from pydantic import Field, Strict

from rleval.config import looks
from rleval.config.base import Problem, Settings, written
from rleval.config.checks import Criterion, GuardConfig, Margin, OpponentGuard, RequirementConfig
from rleval.config.fields import Count, Flag, Name, ProperShare, Seed, Whole, check
from rleval.errors import brief, nearest

__all__ = ["GateConfig", "GuardConfig", "ScheduleConfig"]

_FIRST_LOOK, _LEAGUE_SEEDS = 100, 100
UNSEEN_RATE, CHAMPIONS = 0.01, 5


class GateConfig(Criterion):
    """Judge the best checkpoint against the champion and against fixed limits, on fresh episodes.

    Example:
        >>> from rleval.config import GateConfig
        >>> GateConfig(margin="5%").margin_for(-200)
        10.0
    """

    confidence: ProperShare | None = None
    """The confidence of the whole decision, with all its looks and checks. By default the top-level one."""
    min_episodes: Annotated[Count, Field(ge=2)] | None = None
    """Episodes played before the first comparison. By default 100, or `max_episodes` if that is less."""
    max_episodes: Annotated[Count, Field(ge=2)] = 2000
    """While a check is undecided, the number of its episodes doubles, up to this many."""
    unseen_rate: Annotated[ProperShare, Field(ge=1e-9)] | None = UNSEEN_RATE
    """Nothing is promoted until a failure this common would have shown. With null, it is not waited for."""
    guards: list[GuardConfig] = []
    """Further figures that must be shown to be no worse than the champion's."""
    requirements: list[RequirementConfig] = []
    """Fixed limits that the candidate must be shown to keep. They bind a first champion too."""
    promote: Flag = True
    """Make a better candidate the champion. With false, only report."""
    seed: Seed | None = None
    """The seed of the gate's episodes. By default each run draws a new one, and records it."""
    candidate: Name | None = Field(None, exclude_if=lambda name: name is None)
    """With a `suite`: the method that is judged, over its training runs."""
    baseline: Name | None = Field(None, exclude_if=lambda name: name is None)
    """With a `suite`: the method that it is judged against."""
    opponent_margin: Margin | None = Field(default=None, exclude_if=lambda margin: margin is None)
    """With `agents.opponents`: the margin of the guard on each opponent. By default `margin`."""
    champions: Annotated[Whole, Field(ge=0, le=100)] = Field(
        default=CHAMPIONS, exclude_if=lambda n: n == CHAMPIONS
    )
    """With several agents: how many of the latest champions, the present one included, join the league."""
    league_seeds: Annotated[Whole, Field(ge=0)] = Field(
        default=_LEAGUE_SEEDS, exclude_if=lambda n: n == _LEAGUE_SEEDS
    )
    """With several agents: the seeds that each pair plays for the report's league table. With 0, none."""

    def guarding(self, opponents: Sequence[str]) -> Self:
        """With a guard for each opponent. Against a single one, that is the main check itself."""
        margin = self.margin if self.opponent_margin is None else self.opponent_margin
        own = {name: getattr(self, name) for name in Criterion.model_fields} | {"margin": margin}
        guards = [OpponentGuard.of_options(**own, opponent=name) for name in opponents if opponents[1:]]
        stated = [each for each in self.guards if each.against is None]
        return self.model_copy(update={"guards": [*stated, *guards]})

    @property
    def first_look(self) -> int:
        """How many episodes are played before the first comparison."""
        return self.min_episodes or min(_FIRST_LOOK, self.max_episodes)

    @property
    def fewest_to_promote(self) -> int:
        """The episodes that meet a failure of `unseen_rate` on all but one night in 40."""
        wanted = looks.episodes_to_meet(self.unseen_rate, 0.025) if self.unseen_rate else 0
        return min(wanted, self.max_episodes)

    @property
    def look_sizes(self) -> tuple[int, ...]:
        """The number of episodes at each look."""
        return looks.look_sizes(self.first_look, self.max_episodes, self.fewest_to_promote)

    @property
    def checks(self) -> list[Criterion | RequirementConfig]:
        """The main check, the guards and the requirements."""
        return [self, *self.guards, *self.requirements]

    def comparison_level(self, confidence: float) -> float:
        """The level of each interval against the champion. Any one can call a regression, so they share."""
        error = (1 - (self.confidence or confidence)) / (1 + len(self.guards))
        return looks.confidence_per_look(self.look_sizes, 1 - error)

    def requirement_level(self, confidence: float) -> float:
        """The level of each requirement's interval, whose ends are one-sided bounds. All must hold."""
        return looks.confidence_per_look(self.look_sizes, max(2 * (self.confidence or confidence) - 1, 0.01))

    def episodes_to_show(self, rate: float, confidence: float) -> int:
        """The least `max_episodes` from this gate's up that shows a share under `rate`, if none fails."""
        chance = (1 - self.requirement_level(confidence)) / 2
        if (needed := looks.episodes_to_meet(rate, chance)) <= self.max_episodes:
            return self.max_episodes
        # More episodes bring more looks, and each of those is then stricter.
        return self.model_copy(update={"max_episodes": needed}).episodes_to_show(rate, confidence)

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        """A guard on the gate's own metric has the gate's direction."""
        metric, guards = data.get("metric", "return"), data.get("guards")
        if not isinstance(guards, list | tuple):
            return data
        own = {"direction": "min" if data.get("direction") == "min" else "max"}
        guards = [own | written(each) if written(each).get("metric") == metric else each for each in guards]
        return data | {"guards": guards}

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
        _, _, days, _, weekdays = (field.split(",") for field in text.upper().split())
        if any("L" in day and day != "L" for day in days) or any("L" in day for day in weekdays):
            raise CronSimError("Prefect takes `L` only by itself, as the last day of the month")
        if len({"#" in day for day in weekdays}) > 1:
            raise CronSimError("Prefect cannot mix weekdays that have a `#` with others")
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
