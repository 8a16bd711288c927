"""The perturbations of an env: faults of its sensors and its actuators."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from rleval.config.base import Settings
from rleval.config.fields import NULL_IS_EMPTY, WHOLE, NonNegative, Share

Steps = Annotated[int, Field(ge=0, le=10**6), *WHOLE]
_UNLESS_NULL = Field(exclude_if=lambda level: level is None)


class PerturbConfig(Settings):
    """Noise, delays and dropouts. Each is off at 0, and draws from the episode's seed.

    Example:
        >>> from rleval.config import EnvConfig
        >>> EnvConfig(id="Pendulum-v1", perturb={"action_delay": 2, "action_noise": 0}).perturb.levels
        {'action_delay': 2}
    """

    observation_noise: Annotated[NonNegative | None, _UNLESS_NULL] = None
    """Gaussian noise on each continuous feature, in units of its standard deviation under random actions."""
    action_noise: Annotated[NonNegative | None, _UNLESS_NULL] = None
    """Gaussian noise on continuous actions, in units of the standard deviation of a uniform action."""
    action_delay: Annotated[Steps | None, _UNLESS_NULL] = None
    """The env gets each action this many steps late. Until then it repeats the first."""
    observation_delay: Annotated[Steps | None, _UNLESS_NULL] = None
    """The policy gets each observation this many steps late. Until then it sees the first."""
    sticky_actions: Annotated[Share | None, _UNLESS_NULL] = None
    """The chance at each step that the env repeats its last action."""
    observation_dropout: Annotated[Share | None, _UNLESS_NULL] = None
    """The chance at each step that the observation is lost, and the policy sees the last one again."""

    @property
    def levels(self) -> dict[str, float]:
        """Those that are switched on, by name."""
        return {name: level for name, level in self if level}


Perturb = Annotated[PerturbConfig, NULL_IS_EMPTY, Field(exclude_if=lambda each: each == PerturbConfig())]


def recorded_levels(env: Mapping[str, Any]) -> dict[str, float]:
    """The perturbations that were switched on in the env of a dataset's origin."""
    return {name: level for name, level in (env.get("perturb") or {}).items() if level}
