"""One agent's ordinary log, out of episodes of several."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gymnasium.spaces import Dict

from rleval.datasets.episode import Episode
from rleval.datasets.failures import Failure
from rleval.datasets.origin import Origin
from rleval.errors import InputError, nearest
from rleval.runtime import notices
from rleval.spaces import Space


def log_of(
    name: str, opponent: str | None, names: Sequence[str], games: Sequence[Episode], origin: Origin
) -> dict[str, Any]:
    """Its `episodes` and their `origin`."""
    if not names:
        raise InputError(f"The dataset has a single agent, so there is no {name!r} to take out of it.")
    _require("agent", name, names)
    if opponent is not None:
        _require("opponent", opponent, list(dict.fromkeys(filter(None, (each.opponent for each in games)))))
        games = [each for each in games if each.opponent == opponent]
    own = [each for each in games if each.opponent is None or name in each.seat]
    there = [each for each in own or games if name in (each.returns or ())]
    moved = [each for each in there if name in (each.agents or ())]
    if not moved:
        raise InputError(f"The agent {name!r} made no move in any episode.")
    failures = []
    if idle := len(there) - len(moved):
        detail = (
            f"{name!r} made no move in {idle} of its {len(there)} episodes. Its log lacks those and their "
            f"rewards, so its mean is not that of `return/{name}`."
        )
        failures.append(Failure("episodes_finished", "all", detail))
    if is_mixed := len({(each.opponent, each.seat) for each in moved}) > 1:
        detail = (
            f"The others were not the same in all the games of {name!r}, and games that share a seed are not "
            "independent. Take those against one opponent, with `of_agent(name, opponent=...)`."
        )
        failures.append(Failure("one_env", "all", detail))
    for each in failures:
        notices.warn(each.detail)

    def part(game: Episode) -> Episode:
        among: dict[str, Any] = {"seat": game.seat, "opponent": game.opponent} if is_mixed else {}
        return replace((game.agents or {})[name], turns=None, **among)

    moves_always = all(len((each.agents or {})[name]) == len(each) for each in moved)
    changes = {
        "agents": None,
        "agent": name,
        "behaviour": origin.behaviour if own else None,
        "max_episode_steps": origin.max_episode_steps if moves_always else None,
    }
    return {"episodes": map(part, moved), "origin": origin.model_copy(update=changes).failing(failures)}


def space_of(name: str, by_agent: Space | None) -> Space | None:
    return by_agent[name] if isinstance(by_agent, Dict) and name in by_agent.spaces else None


def _require(kind: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(
            f"The dataset has no {kind} {name!r}.{nearest(name, known)} "
            f"(Its {kind}s: {', '.join(known) or 'none'})"
        )
