"""The seats of a league's env: which agents a player takes in turn."""

from contextlib import closing
from dataclasses import dataclass

from rleval.config.agents import AgentsConfig
from rleval.config.env import EnvConfig
from rleval.envs.games import Game
from rleval.envs.making import EnvMaker
from rleval.errors import InputError
from rleval.rollout.multiagent.lineup import Lineup
from rleval.spaces import Space


@dataclass(frozen=True)
class Seats:
    each: list[tuple[str, ...]]
    """The agents of each seat."""
    seated: list[str]
    """Those that have a seat, whose returns add up to the team's."""
    action_spaces: dict[str, Space]
    """Of all the env's agents."""
    kind: type
    """The class of the env within its wrappers."""

    @classmethod
    def of(cls, env: EnvConfig, agents: AgentsConfig | None) -> "Seats":
        with closing((maker := EnvMaker(env))()) as game:
            if not isinstance(game, Game) or len(game.ids) < 2:
                raise InputError(
                    f"{maker.name} has a single agent. Opponents need a PettingZoo env of several."
                )
            spaces, kind = dict(game.action_space), type(game.unwrapped)
        each = (agents and agents.seats) or [(name,) for name in spaces]
        Lineup(each, {}, "greedy").seating(list(spaces))  # It refuses an agent that does not exist.
        return cls(each, [name for seat in each for name in seat], spaces, kind)

    @property
    def agents(self) -> list[str]:
        return list(self.action_spaces)

    @property
    def are_all_taken(self) -> bool:
        """Only then is a policy that plays the seats known to fit as an opponent too."""
        return len(self.seated) == len(self.agents)
