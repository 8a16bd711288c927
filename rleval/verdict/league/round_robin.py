"""Every player in every seat against every player, on the same seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rleval.config.playing import Evaluation
from rleval.datasets.copies import content_of
from rleval.errors import InputError, RlevalError
from rleval.policies import Policy, Team
from rleval.rollout import play
from rleval.runtime import notices, progress
from rleval.spaces.trees import Array
from rleval.verdict.league.kept import Games, KeptGames
from rleval.verdict.league.seats import Seats
from rleval.verdict.league.standings import Standings
from rleval.workers.shared import shared_workers

MOST_PLAYERS = 100


class Player(NamedTuple):
    name: str
    policy: Policy
    content: str
    """A fingerprint of what the policy does."""


@dataclass(frozen=True)
class RoundRobin:
    """The arrays go by player, opponent, the player's seat, and seed."""

    names: list[str]
    seats: list[str]
    own: Array
    """The return of the player's seat."""
    others: Array
    """That of the agents outside it, as a mean for each of them times the size of the seat."""
    team: Array
    """That of all the seats together."""
    is_exact: Array
    """By player, opponent and seat."""
    independent: int
    confidence: float
    played: int
    kept: int

    def standings(self) -> Standings:
        is_exact = np.asarray(self.is_exact.all(2))
        return Standings(self.own.mean(2), is_exact & is_exact.T, self.independent, self.confidence)

    def cross_play(self) -> Array:
        """The team's return and its interval, with the row in the first seat and the column elsewhere."""
        return Standings(
            self.team[:, :, 0], self.is_exact[:, :, 0], self.independent, self.confidence
        ).payoffs()


def check_size(players: int) -> None:
    if not 2 <= players <= MOST_PLAYERS:
        raise InputError(f"A tournament takes from 2 to {MOST_PLAYERS} players, and there are {players}.")


def round_robin(
    players: Sequence[Player], seats: Seats, settings: Evaluation, folder: Path | None
) -> RoundRobin:
    """A line-up that comes up twice is played once: with two seats, a's first against b is b's second."""
    check_size(len(players))
    if len(seats.each[0]) == len(seats.agents):
        raise InputError("agents.play: a seat that has all the agents leaves no agent for an opponent.")
    settings = settings.model_copy(update={"agents": None, "keep": ["observations"]})
    on_disk = KeptGames(folder, settings, seats.kind) if folder else None
    known: dict[tuple[str, ...], Games] = {}
    shape, played = (len(players), len(players), len(seats.each)), 0
    (own, others, team), is_exact = np.empty((3, *shape, settings.duration)), np.empty(shape, bool)
    with shared_workers(settings), notices.noting():
        for at in np.ndindex(shape):
            seat = seats.each[at[2]]
            line_up = {agent: players[at[agent not in seat]] for agent in seats.agents}
            contents = {agent: each.content for agent, each in line_up.items()}
            games = known.get(key := tuple(contents.values())) or (on_disk.get(contents) if on_disk else None)
            if games is None:
                games, played = _played(line_up, settings), played + 1
                if on_disk:
                    on_disk.put(contents, games)
            known[key], is_exact[at] = games, games.is_exact
            rest = [agent for agent in seats.agents if agent not in seat]
            own[at], team[at] = _sum(games, seat), _sum(games, seats.seated)
            others[at] = _sum(games, rest) / len(rest) * len(seat)
            for message in games.warnings:
                notices.warn(message)
    return RoundRobin(
        names=[each.name for each in players],
        seats=[" + ".join(seat) for seat in seats.each],
        own=own,
        others=others,
        team=team,
        is_exact=is_exact,
        independent=min(
            (each.independent for each in known.values() if not each.is_exact), default=settings.duration
        ),
        confidence=settings.confidence,
        played=played,
        kept=len(known) - played,
    )


def _sum(games: Games, agents: Sequence[str]) -> Array:
    return np.asarray(np.sum([games.returns[agent] for agent in agents], axis=0))


def _played(line_up: Mapping[str, Player], settings: Evaluation) -> Games:
    title = " against ".join(dict.fromkeys(each.name for each in line_up.values()))
    try:
        team = Team({agent: _member(each.policy, agent, line_up) for agent, each in line_up.items()}, title)
        with progress.stage(title), notices.gather() as warnings:
            dataset = play(team, settings)
    except RlevalError as error:
        seated = ", ".join(f"{each.name} as {agent}" for agent, each in line_up.items())
        raise type(error)(f"With {seated}: {error}") from error
    luck = dataset.origin.luck
    returns = {agent: [(each.returns or {}).get(agent, 0.0) for each in dataset] for agent in line_up}
    acted = (own for each in dataset for own in (each.agents or {}).values())
    is_drawn = any(each.action_logp is not None and each.action_logp.any() for each in acted)
    counted = len(dataset) if luck != "repeated" or is_drawn else len(set(map(content_of, dataset)))
    return Games(returns, luck == "none" and not is_drawn, counted, warnings)


def _member(policy: Policy, agent: str, agents: Iterable[str]) -> Policy:
    return policy.for_agents([agent], agents)[agent] if isinstance(policy, Team) else policy
