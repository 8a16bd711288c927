"""A team: a policy for each agent of an env with several."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NoReturn

from rleval.errors import InputError, brief, nearest
from rleval.policies.policy import Policy
from rleval.spaces import Space


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Team(Policy):
    """A policy for each agent. `load_policy` makes one from a mapping of agents to any sources.

    Args:
        members: By the name of an agent, or by a pattern such as `adversary_*`. A name wins over a pattern.
            A member that is itself a team lends its own member for that agent.
        name: What results and messages call it.
        **fields: Any other field of `Policy`.

    Example:
        >>> import rleval
        >>> rock = rleval.Policy(lambda batch: [0] * len(batch), "actions", "rock")
        >>> paper = rleval.Policy(lambda batch: [1] * len(batch), "actions", "paper")
        >>> team = rleval.load_policy({"player_0": rock, "player_*": paper})
        >>> [each.name for each in team.for_agents(["player_0", "player_1", "player_2"]).values()]
        ['rock', 'paper', 'paper']
    """

    members: Mapping[str, Policy] = field(kw_only=True)

    def __init__(self, members: Mapping[str, Policy], name: str = "team", **fields: Any) -> None:
        super().__init__(fields.pop("model", _no_model), fields.pop("output", "actions"), name, **fields)
        object.__setattr__(self, "members", {str(agent): each for agent, each in members.items()})

    def __repr__(self) -> str:
        return f"Team({self.members!r}, name={self.name!r})"

    def for_agents(self, names: Iterable[str], among: Iterable[str] | None = None) -> dict[str, Policy]:
        """The policy of each of these agents.

        Args:
            names: The agents that the team is to play.
            among: All the agents that exist, where the team plays only some. By default `names`.

        Returns:
            A policy for each name, in their order. None of them is a team.

        Raises:
            InputError: A member is for an agent that does not exist, or an agent has no policy.
        """
        names = list(names)
        existing = list(map(str, names if among is None else among))
        problems = [
            f"has a policy for {key!r}, but there is no such agent.{nearest(key, existing)}"
            for key in self.members
            if not any(key == agent or fnmatchcase(agent, key) for agent in existing)
        ]
        if lacking := [str(agent) for agent in names if not self._keys_for(str(agent))]:
            problems.append(f"has no policy for {', '.join(map(repr, lacking))}.")
        if problems:
            raise InputError(f"{self._subject} {' It '.join(problems)} (The agents: {', '.join(existing)})")
        return {agent: self.member(str(agent)) for agent in names}

    def check_fit(self, observation_space: Space | None, action_space: Space | None, other: str) -> NoReturn:
        """Refuse the spaces of a single agent. Each member checks those of its own.

        Args:
            observation_space: That of the env or the log.
            action_space: That of the env or the log.
            other: What the message calls the env or the log.

        Raises:
            InputError: Always.
        """
        raise InputError(
            f"{self._subject} has policies for the agents {brief(list(self.members))}, but the {other} has a "
            "single agent. Give one policy."
        )

    def member(self, agent: str) -> Policy:
        """The policy of one agent, whatever other agents there are.

        Args:
            agent: Its name.

        Returns:
            Its policy, which is no team.

        Raises:
            InputError: The team has none for it, or several.
        """
        keys = self._keys_for(agent)
        if not keys:
            raise InputError(f"{self._subject} has no policy for {agent!r}. ({', '.join(self.members)})")
        if keys[1:]:
            raise InputError(
                f"{self._subject} has several policies for {agent!r}: {' and '.join(map(repr, keys))}. "
                "Narrow the patterns, or name that agent itself."
            )
        found = self.members[keys[0]]
        return found.member(agent) if isinstance(found, Team) else found

    @property
    def _subject(self) -> str:
        return "The team" if self.name == "team" else f"The team {self.name}"

    def _keys_for(self, agent: str) -> list[str]:
        return [agent] if agent in self.members else [key for key in self.members if fnmatchcase(agent, key)]


def _no_model(observations: Any) -> NoReturn:
    raise InputError("A team acts only through its members, in an env with several agents.")
