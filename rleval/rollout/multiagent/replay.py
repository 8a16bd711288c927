"""Playing a stored game again, from its seed, its reset options and every agent's actions."""

from collections.abc import Iterator
from typing import Any

from rleval.datasets import Episode
from rleval.envs.games import Game
from rleval.errors import RlevalError
from rleval.rollout.hooks import Hooks
from rleval.rollout.multiagent.recording import GameRecorder, Track, agents_of
from rleval.spaces import trees


def states_of(game: Game, episode: Episode, seed: int | None) -> Iterator[GameRecorder]:
    """After the reset and each step, until the game ends or it is the turn of others than was stored."""
    recorder = GameRecorder(game, agents_of(game), Hooks(()), len(episode))
    recorder.reset(0, seed, episode.options, episode.seat, episode.opponent, keep_observations=False)
    yield recorder
    for move in episode.moves:
        if {track.agent.name for track in recorder.movers} != move.keys():
            return
        recorder.step({track: move[track.agent.name] for track in recorder.movers})
        yield recorder


def trace_of(game: Game, episode: Episode, seed: int | None) -> Iterator[object]:
    """All that the env gives, step by step."""
    for recorder in states_of(game, episode, seed):
        tracks = recorder.tracks.values()
        yield tuple((each.agent.name, each.seen, each.rewards[-1], each.terminated) for each in tracks)


def played_again(game: Game, episode: Episode) -> Iterator[tuple[float, bool]]:
    """For the reset and then each step: the policy's reward, and whether it all went as stored."""
    moves, agents, before = [*episode.moves, {}], episode.agents or {}, 0.0
    for place, recorder in enumerate(states_of(game, episode, episode.seed)):
        same = {track.agent.name for track in recorder.movers} == moves[place].keys()
        is_last, reward = place == len(episode), before + recorder.running.reward
        before = 0.0 if place else sum(each for name, each in recorder.earned.items() if name in episode.seat)
        same = same and (not place or reward == episode.rewards[place - 1])
        same = same and (not is_last or recorder.returns == episode.returns)
        tracks = [each for each in recorder.tracks.values() if each.actions] if is_last else recorder.movers
        yield reward, same and all(_is_as_stored(each, agents.get(each.agent.name)) for each in tracks)


def _is_as_stored(track: Track, stored: Any) -> bool:
    try:
        if not stored.has("observations"):
            return True
        return track.agent.codec.encode(trees.take(stored.observations, len(track.actions))) == track.seen
    except (
        RlevalError,
        LookupError,
        ValueError,
        AttributeError,
    ):  # The env has other agents or spaces by now.
        return False
