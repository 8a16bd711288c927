"""Who plays which agent: the policy in each of its seats, against each opponent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from rleval.config.agents import AgentsConfig
from rleval.config.fields import Mode
from rleval.config.playing import Collection, Evaluation, Playing
from rleval.config.policy import PolicySelection
from rleval.config.scenarios import Scenario
from rleval.datasets.origin import Seating
from rleval.errors import InputError, nearest
from rleval.policies import Policy, Team, checkpoints, loading, pickled

_Settings = TypeVar("_Settings", bound=Playing)


class Pairing(NamedTuple):
    """One of the games that each seed is played in."""

    seat: tuple[str, ...]
    """The agents whose rewards are the policy's."""
    opponent: str | None
    own: dict[str, Policy]
    others: dict[str, Policy]


@dataclass(frozen=True)
class Lineup:
    """The setting `agents`, with its opponents loaded."""

    seats: Sequence[tuple[str, ...]]
    opponents: dict[str, Policy]
    opponent_mode: Mode
    scenarios: Sequence[Scenario] = ()
    """For episodes that the user chose, which each is. It may be just one of its seed's games."""

    @classmethod
    def of(cls, settings: Collection | Evaluation) -> "Lineup":
        agents, chosen = settings.agents or AgentsConfig(), getattr(settings, "scenarios", None) or []
        chosen = (
            chosen
            if getattr(settings, "seeds", None) and any(each.seat or each.opponent for each in chosen)
            else []
        )
        if chosen and not agents.opponents:
            raise InputError("scenarios: these are games against opponents. Pass the same `agents` again.")
        return cls(agents.seats, _loaded(agents.opponents), agents.opponent_mode or settings.mode, chosen)

    def games_of(self, index: int, pairings: Sequence[Pairing]) -> list[int]:
        """The places of the pairings that this seed is played in."""
        if not self.scenarios:
            return list(range(len(pairings)))
        wanted, games = self.scenarios[index], [("+".join(each.seat), each.opponent) for each in pairings]
        found = [
            place
            for place, (seat, opponent) in enumerate(games)
            if wanted.seat in (None, seat) and wanted.opponent in (None, opponent)
        ]
        if not found:
            raise InputError(
                f"scenarios: `agents` has no game as {wanted.seat or 'any seat'} against "
                f"{wanted.opponent or 'any opponent'}. (Its opponents: {', '.join(self.opponents)})"
            )
        return found

    @property
    def is_stated(self) -> bool:
        return bool(self.seats or self.opponents)

    def fingerprints(self) -> dict[str, str]:
        return {name: pickled.fingerprint(each) for name, each in self.opponents.items()}

    def seating(self, names: Sequence[str]) -> Seating:
        """In an env with these agents."""
        for name in (name for seat in self.seats for name in seat if name not in names):
            raise InputError(
                f"agents.play: there is no agent {name!r}.{nearest(name, names)} "
                f"(The agents: {', '.join(names)})"
            )
        seats = self.seats or [(name,) for name in names]
        seats = seats if self.opponents else [sum(seats, ())]
        if self.opponents and len(seats[0]) == len(names):
            raise InputError("agents.play: the policy's seat has all the agents, so no opponent can play.")
        return Seating(
            names=tuple(names),
            seats=tuple(tuple(name for name in names if name in seat) for seat in seats),
            opponents=tuple(self.opponents),
            opponent_mode=self.opponent_mode if self.opponents else None,
        )

    def pairings(self, policy: Policy, names: Sequence[str]) -> list[Pairing]:
        """Opponent by opponent, and for each seat by seat."""
        seats = self.seating(names).seats
        if not self.opponents:
            return [Pairing(seats[0], None, _by_agent(policy, names, names), {})]
        return [
            Pairing(
                seat,
                name,
                _by_agent(policy, seat, names),
                _by_agent(opponent, [each for each in names if each not in seat], names),
            )
            for name, opponent in self.opponents.items()
            for seat in seats
        ]


def with_loaded_opponents(settings: _Settings) -> _Settings:
    """So that all that is played with these settings meets the same ones, whatever becomes of their files."""
    if settings.agents is None or not settings.agents.opponents:
        return settings
    pool = [
        PolicySelection.model_construct(source=policy, name=name)
        for name, policy in _loaded(settings.agents.opponents).items()
    ]
    return settings.model_copy(update={"agents": settings.agents.model_copy(update={"opponents": pool})})


def _loaded(selections: Sequence[PolicySelection]) -> dict[str, Policy]:
    found = []
    for selection in selections:
        matches = checkpoints.find(selection)
        found += matches[-1:] if selection.select == "latest" else matches
    if selections and not found:
        raise InputError("agents.opponents: no file matches, so there is nobody to play against.")
    pool = {}
    for each in checkpoints.with_distinct_names(found):
        try:
            policy = loading.load(each.policy)
        except InputError as error:
            raise InputError(f"agents.opponents: {each.name}: {error}") from error
        pool[each.name] = policy if policy.name == each.name else replace(policy, name=each.name)
    return pool


def _by_agent(policy: Policy, agents: Sequence[str], among: Sequence[str]) -> dict[str, Policy]:
    return policy.for_agents(agents, among) if isinstance(policy, Team) else dict.fromkeys(agents, policy)
