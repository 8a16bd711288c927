"""A night's pool of opponents, and the stage that plays its league table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rleval.config import Config
from rleval.policies import loading, pickled
from rleval.policies.checkpoints import Checkpoint, with_distinct_names
from rleval.results import CheckpointResult, Figures, LeagueResult
from rleval.runtime import progress, remote
from rleval.spaces.trees import Array
from rleval.verdict.league import kept, pool
from rleval.verdict.league.pool import Version
from rleval.verdict.league.round_robin import Player, round_robin
from rleval.verdict.league.seats import Seats
from rleval.verdict.league.standings import rings


@dataclass(frozen=True)
class Pool:
    """The opponents of a night."""

    stated: Config
    """As it was written."""
    config: Config
    """With the members as `agents.opponents`."""
    members: list[Checkpoint]
    champions: list[str]
    """The versions that it was made with, the champion of that time first."""

    @property
    def digests(self) -> list[str]:
        return [each.digest or each.name for each in self.members]


def has_pool(config: Config) -> bool:
    return bool(config.env and config.agents and config.agents.opponents)


def pool_of(config: Config, folder: Path, champions: Sequence[Version] | None = None) -> Pool:
    """`champions` are by default the registry's. A config with no opponents stays as it is."""
    if not (config.env and config.agents and config.agents.opponents):
        return Pool(config, config, [], [])
    if champions is None:
        champions = remote.champions(config.name, config.gate.champions) if config.gate else []
    seats = Seats.of(config.evaluation().env if config.evaluate else config.env, config.agents)
    model, joining = (config.name, config.gate.champions) if config.gate else (None, 0)
    members = pool.members(config.agents.opponents, model, champions, joining * seats.are_all_taken, folder)
    agents = pool.against(config.agents, members, seats)
    return Pool(config, config.model_copy(update={"agents": agents}), members, [v.number for v in champions])


def is_wanted(config: Config, checkpoints: Sequence[CheckpointResult]) -> bool:
    """An env with several agents shows by a return for each."""
    has_agents = any(name.startswith("return/") for each in checkpoints for name in each.online)
    return bool(
        config.evaluate and config.gate and config.gate.league_seeds and (config.agents or has_agents)
    )


def league(config: Config, candidate: Checkpoint | None, others: Sequence[Checkpoint]) -> LeagueResult | None:
    """Each with each. The seeds stay the same from night to night, so that only new pairs are played."""
    assert config.gate is not None
    # They are not the seeds that picked the candidate, nor those of `collect`.
    changes: dict[str, object] = {
        "seed": (config.seed + 2) % 2**63,
        "seeds": None,
        "unit": "episodes",
        "hooks": [],
    }
    settings = config.evaluation().model_copy(update=changes | {"duration": config.gate.league_seeds})
    seats, has_sides = Seats.of(settings.env, config.agents), has_pool(config)
    # The candidate may be in the pool already. Otherwise it comes last.
    digests = [each.digest for each in others]
    place = digests.index(candidate.digest) if candidate and candidate.digest in set(digests) - {None} else -1
    entered = with_distinct_names([*others, candidate] if candidate and place < 0 else list(others))
    if len(entered) < 2 or (has_sides and not seats.are_all_taken):
        return None
    if not has_sides:  # Cross-play needs only the first seat, which must not be the whole team.
        seats = replace(seats, each=[seats.each[0][: len(seats.agents) - 1]])
    with progress.stage("league"):
        found = round_robin(list(map(_player, entered)), seats, settings, kept.default_folder())
    names = found.names
    own = names[place] if candidate else None
    result = LeagueResult(own, settings.duration, settings.stated_mode, found.played, found.kept)
    if not has_sides:
        return replace(result, cross_play=_matrix(names, found.cross_play()), seat=found.seats[0])
    standings = found.standings()
    ratings = _figures(names, standings.ratings())
    return replace(
        result,
        payoffs=_matrix(names, standings.payoffs()),
        ratings=dict(sorted(ratings.items(), key=lambda each: -each[1]["value"])),
        cycles=[[names[each] for each in ring] for ring in rings(standings.beats())],
    )


def _player(checkpoint: Checkpoint) -> Player:
    policy = replace(loading.load(checkpoint.policy), name=checkpoint.name)
    return Player(checkpoint.name, policy, checkpoint.digest or pickled.fingerprint(policy))


def _figures(names: Sequence[str], rows: Array) -> Figures:
    ends = ("value", "low", "high")
    return {name: dict(zip(ends, row, strict=True)) for name, row in zip(names, rows.tolist(), strict=True)}


def _matrix(names: Sequence[str], cells: Array) -> dict[str, Figures]:
    return {name: _figures(names, row) for name, row in zip(names, cells, strict=True)}
