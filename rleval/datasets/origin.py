"""What is known about a dataset beyond its episodes."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from rleval.config.fields import Mode

Luck = Literal["seeded", "none", "repeated"]


class Behaviour(BaseModel):
    """The policy that played the episodes, and how it played."""

    policy: str
    mode: Mode
    epsilon: float = 0.0
    temperature: float = 1.0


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
    """`repeated` where the env has the same luck whatever the seed, and `none` where all the episodes were
    the same with no such fault. Under either, equal episodes count as one."""
    final_infos: bool = True
    """False where the info of each episode's last step was not logged, and stands as `{}`."""
    final_observations: bool = True
    """False where the observation after the last step was not logged, and the one before stands in."""
    bare_done: bool = False
    """True where the log does not tell termination from a time limit, and every end stands as the first."""
    preprocessed: bool = False
    """True where observations are flat or one-hot, and continuous actions are draws in units of
    [-1, 1] from before clipping, as RLlib logs them."""
    observation_columns: tuple[str, ...] = ()
    """For a table: the names of the columns that were joined into each observation."""
    stated_categories: tuple[str, ...] = ()
    """The columns, and `action`, whose categories the user listed. Other codes are arbitrary."""
    doubts: tuple[str, ...] = ()
    """Reasons to doubt the logged probabilities."""
