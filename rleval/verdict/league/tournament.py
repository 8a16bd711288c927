"""A tournament as one function, with no server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rleval.config.agents import AgentsConfig
from rleval.config.base import checked_options
from rleval.config.execution import Backend
from rleval.config.fields import Mode
from rleval.config.playing import Evaluation
from rleval.config.policy import PolicySelection, settings_of
from rleval.errors import ConfigError, InputError, brief
from rleval.policies import Policy, checkpoints, loading, pickled
from rleval.rollout.evaluation import EnvSource, policy_and_options
from rleval.spaces.trees import Array
from rleval.verdict.league import kept
from rleval.verdict.league.round_robin import Player, RoundRobin, check_size, round_robin
from rleval.verdict.league.seats import Seats
from rleval.verdict.league.standings import ring_in_words, rings


@dataclass(frozen=True, eq=False, repr=False)
class Tournament:
    """What `tournament` returns.

    Example:
        >>> import rleval
        >>> rock = rleval.Policy(lambda batch: [0] * len(batch), "actions", "rock")
        >>> paper = rleval.Policy(lambda batch: [1] * len(batch), "actions", "paper")
        >>> table = rleval.tournament([rock, paper], "pettingzoo.classic.rps_v2:env", duration=10)
        >>> table.ratings["rating"].to_dict()
        {'paper': 15.0, 'rock': -15.0}
    """

    payoffs: pd.DataFrame
    """The row's mean return against the column, over all seats."""
    payoffs_low: pd.DataFrame
    """The lower end of each payoff's interval."""
    payoffs_high: pd.DataFrame
    """Its upper end."""
    ratings: pd.DataFrame
    """By name, best first: `rating`, `low` and `high`. A player's lead over another is its payoff against it,
    less the other's. Its rating is its mean lead over all players, itself included."""
    cycles: list[list[str]]
    """Rings in which each player is shown to beat the next, and the last the first. Shortest first."""
    seats: pd.DataFrame
    """By `player`, `opponent` and the player's `seat`: the mean `return`, the shares of games `won`, `drawn`
    and `lost` by return, and the `n` seeds that count, which is 1 if the games had no luck."""
    cross_play: pd.DataFrame
    """For teams: the return of all seats, with the row in the first seat and the column elsewhere."""
    cross_play_low: pd.DataFrame
    """The lower end of its intervals."""
    cross_play_high: pd.DataFrame
    """Their upper end."""
    played: int
    """How many line-ups were played. A line-up is a choice of a player for each agent."""
    kept: int
    """How many more were known from earlier tournaments."""

    def __repr__(self) -> str:
        tables = {"Payoffs": self.payoffs, "Ratings": self.ratings}
        if not np.allclose(self.cross_play, self.cross_play.to_numpy()[0, 0]):
            tables["Cross-play"] = self.cross_play
        parts = [f"{title}\n{each.to_string(float_format='{:.4g}'.format)}" for title, each in tables.items()]
        parts += [f"Ring: {ring_in_words(ring)}" for ring in self.cycles]
        if exact := int((self.seats["n"] == 1).sum()):
            parts.append(f"In {exact} of {len(self.seats)} seatings, every seed gave the same game.")
        return "\n\n".join(parts)


@checked_options
def tournament(
    players: Mapping[str, Any] | Sequence[Any] | str,
    env: EnvSource,
    *,
    duration: int = 100,
    mode: Mode = "greedy",
    epsilon: float = 0.0,
    seed: int = 0,
    confidence: float = 0.95,
    agents: Mapping[str, Any] | AgentsConfig | None = None,
    cache: bool | str | Path = True,
    max_episode_steps: int | None = None,
    backend: Backend = "local",
    address: str | None = None,
    workers: int | None = None,
    envs_per_worker: int | None = None,
    block_size: int | None = None,
    episode_timeout: float | None = None,
    retries: int = 2,
    files: Sequence[str | Path] = (),
) -> Tournament:
    """Play every pair of policies in every seat on the same seeds, for payoffs, ratings and rings.

    Args:
        players: From 2 to 100. By name, each a `Policy`, a team, or anything that `load_policy` takes without
            further options. Or a list as under `policies` in a config, which may hold globs.
        env: A PettingZoo env, as `module:function`, an env config, or a function that makes a new one.
        duration: How many seeds each pair plays. Each seed is played in every seat, and counts as one.
        mode: `"greedy"` takes each policy's most likely action, and `"sample"` draws from it.
        epsilon: The share of actions drawn uniformly, by all players.
        seed: Fixes the games.
        confidence: The level of each interval, and of all the rings together.
        agents: `{"play": [...]}` gives the seats, each an agent or a list of agents that play together. By
            default each agent is a seat. The opponent plays all the agents outside the seat.
        cache: The folder that keeps results, so that a line-up is played only once. With True it is `league`
            in rleval's home, and with False nothing is kept or read.
        max_episode_steps: The time limit of a game, in place of the env's own.
        backend: As for `evaluate`.
        address: As for `evaluate`.
        workers: How many processes play. The result is the same for any number.
        envs_per_worker: As for `evaluate`.
        block_size: As for `evaluate`.
        episode_timeout: As for `evaluate`.
        retries: As for `evaluate`.
        files: Files, folders or globs that the env or the players read. If one changes, all is played anew.

    Returns:
        The table: its `payoffs`, `ratings` and `cycles` and, for teams, its `cross_play`.

    Example:
        >>> import rleval
        >>> def always(move):
        ...     return rleval.Policy(lambda batch: [move] * len(batch), "actions")
        >>> players = {"rock": always(0), "paper": always(1), "scissors": always(2)}
        >>> table = rleval.tournament(players, "pettingzoo.classic.rps_v2:env", duration=10)
        >>> table.payoffs.loc["rock"].tolist(), table.cycles
        ([0.0, -15.0, 15.0], [['rock', 'scissors', 'paper']])
    """
    options = {name: value for name, value in locals().items() if name not in ("players", "cache")}
    if not isinstance(cache, bool | str | Path):
        raise ConfigError(f"cache: {brief(cache)} is not allowed. Expected true, false or a folder.")
    policies = _loaded(players)
    settings = Evaluation.of_options(**policy_and_options(options | {"policy": policies[0]})[1])
    if settings.agents and (settings.agents.opponents or settings.agents.opponent_mode):
        raise ConfigError(
            "agents: a tournament takes only `play`, as its players are each other's opponents."
        )
    folder = kept.default_folder() if cache is True else Path(cache).expanduser() if cache else None
    entered = [Player(each.name, each, pickled.fingerprint(each)) for each in policies]
    return _table(round_robin(entered, Seats.of(settings.env, settings.agents), settings, folder))


def _loaded(players: Any) -> list[Policy]:
    """Each under a name of its own."""
    if isinstance(players, Mapping):
        check_size(len(players))
        if len(set(map(str, players))) < len(players):
            raise InputError(f"players: two of the names {brief(list(players))} read the same.")
        return [_named(str(name), source) for name, source in players.items()]
    found = []
    for place, source in enumerate(players if isinstance(players, list | tuple) else [players]):
        selection = PolicySelection.parse(settings_of(source), f"players.{place}")
        found += checkpoints.find(selection)[-1 if selection.select == "latest" else 0 :]
    check_size(len(found))
    return [_named(each.name, each.policy) for each in checkpoints.with_distinct_names(found)]


def _named(name: str, source: Any) -> Policy:
    try:
        return replace(loading.as_policy(source), name=name)
    except InputError as error:
        raise type(error)(f"The player {name!r}: {error}") from error


def _table(found: RoundRobin) -> Tournament:
    names, standings = found.names, found.standings()

    def matrices(name: str, figures: Array) -> dict[str, Any]:
        return {
            f"{name}{end}": pd.DataFrame(figures[..., place], names, names)
            for place, end in enumerate(("", "_low", "_high"))
        }

    ratings = pd.DataFrame(standings.ratings(), names, ["rating", "low", "high"])
    is_drawn = np.isclose(found.own, found.others, rtol=1e-9, atol=0)
    games = {
        "return": found.own,
        "won": (found.own > found.others) & ~is_drawn,
        "drawn": is_drawn,
        "lost": (found.own < found.others) & ~is_drawn,
    }
    seats = pd.DataFrame(
        {name: each.mean(-1).ravel() for name, each in games.items()},
        pd.MultiIndex.from_product([names, names, found.seats], names=["player", "opponent", "seat"]),
    )
    return Tournament(
        ratings=ratings.sort_values("rating", ascending=False, kind="stable"),
        cycles=[[names[each] for each in ring] for ring in rings(standings.beats())],
        seats=seats.assign(n=np.where(found.is_exact, 1, found.independent).ravel()).sort_index(),
        played=found.played,
        kept=found.kept,
        **matrices("payoffs", standings.payoffs()),
        **matrices("cross_play", found.cross_play()),
    )
