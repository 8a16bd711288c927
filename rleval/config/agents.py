"""The settings that seat a policy among the agents of a PettingZoo env."""

from collections import Counter
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from rleval.config.base import Settings
from rleval.config.fields import Mode, check, require
from rleval.config.policy import PolicySelection, settings_of
from rleval.errors import InputError


def _seat(value: Any) -> str | list[str]:
    """An env may number its agents. They are known by `str` of their ids."""
    names = list(value) if isinstance(value, list | tuple) else [value]
    are_names = names and all(type(name) in (str, int) for name in names)
    require(are_names, value, "the name of an agent, or a list of those that play together")
    return list(map(str, names)) if names[1:] else str(names[0])


def _members(seat: str | list[str]) -> tuple[str, ...]:
    return (seat,) if isinstance(seat, str) else tuple(seat)


def _each_once(seats: list[Any]) -> list[Any]:
    for name, count in Counter(name for seat in seats for name in _members(seat)).items():
        if count > 1:
            raise InputError(f"{name!r} is named {count} times.")
    return seats


Seat = Annotated[Any, check(_seat), WithJsonSchema({"type": ["string", "array"]})]
_ONE_OR_MANY = BeforeValidator(
    lambda value: [] if value is None else value if isinstance(value, list | tuple) else [value]
)


class AgentsConfig(Settings):
    """Which agents of a PettingZoo env the policy plays, and against whom.

    Each seed is played once for each opponent and seat. Its games count as one in every interval.

    Example:
        >>> from rleval.config import AgentsConfig
        >>> AgentsConfig(play=["player_0", "player_1"], opponents=["models:/c4@champion"]).seats
        [('player_0',), ('player_1',)]
    """

    play: Annotated[list[Seat], _ONE_OR_MANY, check(_each_once)] = []
    """The seats that the policy takes in turn: each an agent, or a list of agents that play together. By
    default every agent. With no `opponents` the policy plays them all, and `return` sums over these."""
    opponents: Annotated[list[Annotated[PolicySelection, BeforeValidator(settings_of)]], _ONE_OR_MANY] = []
    """Policies, as under `policies`. Each in turn plays all the agents outside the policy's seat."""
    opponent_mode: Mode | None = None
    """Whether opponents take their most likely action, or draw one. By default as the policy does."""

    @property
    def seats(self) -> list[tuple[str, ...]]:
        """The agents of each seat of `play`."""
        return list(map(_members, self.play))


Agents = Annotated[AgentsConfig | None, Field(exclude_if=lambda agents: agents is None)]
