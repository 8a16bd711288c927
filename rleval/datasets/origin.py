"""What is known about a dataset beyond its episodes."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rleval.config.fields import Mode
from rleval.datasets.failures import Affects, Failure, of_probabilities

Luck = Literal["seeded", "none", "repeated"]


class Behaviour(BaseModel):
    """The policy that played the episodes, and how it played."""

    policy: str
    mode: Mode
    epsilon: float = 0.0
    temperature: float = 1.0


class Seating(BaseModel):
    """Who played which of an env's agents. Each seed has a game for each opponent and, within that, seat."""

    names: tuple[str, ...]
    """All the env's agents."""
    seats: tuple[tuple[str, ...], ...]
    opponents: tuple[str, ...] = ()
    opponent_mode: Mode | None = None


class Origin(BaseModel):
    """Where the episodes came from, and what that source could not tell."""

    model_config = ConfigDict(frozen=True)

    format: str = "rleval"
    source: str | None = None
    env: dict[str, Any] | None = None
    env_made: dict[str, Any] | None = None
    """The `id` and `kwargs` that the innermost env knows itself by, even where a function made it."""
    max_episode_steps: int | None = None
    """The time limit that the episodes were played under."""
    behaviour: Behaviour | None = None
    seed: int | None = None
    luck: Luck = "seeded"
    """`repeated` where the env's random draws ignore the seed, and `none` where all the episodes were
    the same with no such fault. Under either, equal episodes count as one."""
    final_infos: bool = True
    """False where the info of each episode's last step was not logged, and stands as `{}`."""
    final_observations: bool = True
    """False where the observation after the last step was not logged, and the one before stands in."""
    bare_done: bool = False
    """True where the log does not tell termination from a time limit, and every end stands as the first."""
    preprocessed: bool = False
    """True where observations are flat or one-hot with keys in sorted order, and continuous actions are by
    default draws in units of [-1, 1] from before clipping, as RLlib logs them."""
    observation_columns: tuple[str, ...] = ()
    """For a table: the names of the columns that were joined into each observation."""
    stated_categories: tuple[str, ...] = ()
    """The columns, and `action`, whose categories the user listed. Other codes are arbitrary."""
    normalize_actions: bool | None = None
    """Whether continuous actions are in units of [-1, 1], where the user or RLlib's own columns say so."""
    normalized_observations: bool | None = None
    """Whether observations have been through a policy's statistics, where the user says so."""
    since: str | None = Field(default=None, exclude_if=lambda time: time is None)
    until: str | None = Field(default=None, exclude_if=lambda time: time is None)
    """The window that the log was read in."""
    agents: Seating | None = Field(default=None, exclude_if=lambda agents: agents is None)
    """For episodes of several agents."""
    opponents: dict[str, str] = Field(default={}, exclude_if=lambda marks: not marks)
    """By name, a fingerprint of each. A name such as `models:/c4@champion` stands for another in time."""
    agent: str | None = Field(default=None, exclude_if=lambda agent: agent is None)
    """For the log of one agent among several: its name."""
    pooled_agents: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """Where a foreign log was read with the episodes of several agents side by side: their names."""
    failures: tuple[Failure, ...] = ()
    """The checks that the log has failed. They hold for its parts, and for any log that it is part of."""

    @model_validator(mode="before")
    @classmethod
    def _doubts_as_failures(cls, data: Any) -> Any:
        """Datasets of versions 1 and 2 have `doubts`, which are all about probabilities."""
        if isinstance(data, dict) and data.get("doubts"):
            return data | {"failures": [*data.get("failures", ()), *map(of_probabilities, data["doubts"])]}
        return data

    @property
    def doubts(self) -> tuple[str, ...]:
        """Reasons to doubt the logged probabilities."""
        return self.affecting("weights")

    def affecting(self, *what: Affects) -> tuple[str, ...]:
        return tuple(each.detail for each in self.failures if each.affects in what)

    def failing(self, failures: Iterable[Failure]) -> "Origin":
        return self.model_copy(update={"failures": tuple(dict.fromkeys([*self.failures, *failures]))})

    @property
    def rescales_actions(self) -> bool:
        """Whether continuous actions go from [-1, 1] to the bounds, once those are known."""
        return self.preprocessed if self.normalize_actions is None else self.normalize_actions

    @property
    def was_played_by_rleval(self) -> bool:
        return self.env is not None and "+" not in self.format
