"""Playing a stored episode again, from its seed, its reset options and its actions."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec
from PIL import Image

from rleval import spaces
from rleval.config.env import EnvConfig, WrapperConfig, find_env
from rleval.config.fields import keywords_of
from rleval.datasets import Dataset, Episode
from rleval.datasets.episode import Info
from rleval.envs.games import Game
from rleval.envs.layers import Env
from rleval.envs.making import EnvMaker, creator_of
from rleval.errors import InputError, RlevalError, explain
from rleval.rollout.hooks import Hooks
from rleval.rollout.multiagent import replay as games
from rleval.rollout.recording import Recorder
from rleval.runtime import files, notices
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

_MOST_FRAMES = 300
_WIDEST = 480


@dataclass(frozen=True)
class Replay:
    rewards: list[float]
    departs_at: int | None
    """The first step that differs from the stored episode, if one does."""


class Step(NamedTuple):
    observation: bytes
    reward: float
    terminated: bool
    success: bool = False


def steps_of(env: Env, seed: int | None, actions: Array, options: Info | None = None) -> Iterator[Step]:
    """The reset and then each step, until the episode or the actions end."""
    recorder = Recorder(env, Hooks(()))
    recorder.reset(0, seed, options, keep_observations=False)
    yield Step(recorder.seen, 0.0, False)
    for action in actions:
        recorder.step(action)
        yield Step(
            recorder.seen, recorder.running.reward, recorder.running.terminated, _succeeded(recorder.info)
        )
        if recorder.ended:
            return


def played_again(env: Env, episode: Episode) -> Iterator[tuple[float, bool]]:
    """For the reset and then each step: the reward, and whether it all went as stored."""
    if isinstance(env, Game):
        yield from games.played_again(env, episode)
        return
    encode, rewards = spaces.Codec(env.observation_space).encode, [0.0, *episode.rewards.tolist()]
    seen = episode.observations if episode.has("observations") else None
    for place, step in enumerate(steps_of(env, episode.seed, episode.actions, episode.options)):
        is_last = place + 1 == len(rewards)
        same = (step.reward, step.terminated) == (rewards[place], episode.terminated and is_last)
        if is_last and episode.has("infos"):
            same = same and step.success == _succeeded(episode.infos[-1])
        yield step.reward, same and (seen is None or _is_encoded(trees.take(seen, place), step, encode))


def _succeeded(info: Info) -> bool:
    """No other info is compared, since one may well hold the time or a count of all steps."""
    return "is_success" in info and bool(np.all(info["is_success"]))


def _is_encoded(observation: Tree, step: Step, encode: Callable[[Tree], bytes]) -> bool:
    try:
        return encode(observation) == step.observation
    except (RlevalError, LookupError, ValueError):  # The env has another space by now.
        return False


def replay(episode: Episode, config: EnvConfig, video: Path | None = None) -> Replay:
    if episode.seed is None:
        raise InputError("The episode has no seed, so it cannot be played again.")
    if config.vectorized == "native":
        raise InputError(
            "With `env.vectorized: native` an episode shares its seed with those beside it, so it cannot be "
            "played again alone. Evaluate with `lockstep` for replays and videos."
        )
    if not all(each.has("observations") for each in (episode.agents or {"": episode}).values()):
        notices.warn(
            "The observations were not kept, so the replay is checked only by its rewards and its end."
        )
    every = -(-len(episode) // _MOST_FRAMES)
    rewards, frames, departs_at = [], [], None
    with closing(EnvMaker(rendering(config, episode) if video else config)()) as env:
        if isinstance(env, Game) != bool(episode.agents):
            kinds = ("a single agent", "several agents")[:: 1 if isinstance(env, Game) else -1]
            raise InputError(f"The episode has {kinds[0]}, and the env {kinds[1]}.")
        for steps, (reward, same) in enumerate(played_again(env, episode)):
            rewards += [reward] if steps else []
            if not same and departs_at is None:
                departs_at = max(steps - 1, 0)
            if video and steps % every == 0 and steps < len(episode):
                frames.append(frame(env))
        if video:
            frames.append(frame(env))
            # Browsers slow down frames shorter than 20 ms. The last one is held, to show how it ended.
            each = max(20, round(1000 * every / (env.metadata.get("render_fps") or 30)))
            with files.atomically(video) as draft:
                durations = [each] * (len(frames) - 1) + [1000]
                frames[0].save(
                    draft, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
                )
    return Replay(rewards, departs_at)


def as_played(env: EnvConfig, episodes: Dataset) -> EnvConfig:
    """With the wrappers that the policy of these episodes brought, if it did."""
    if env.wrappers or not episodes.origin.env:
        return env
    own = [WrapperConfig.model_construct(**each) for each in episodes.origin.env["wrappers"]]
    return env.model_copy(update={"wrappers": own})


def without_a_screen() -> None:
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Or pygame looks for a screen and speakers.
        os.environ.setdefault(driver, "dummy")


def rendering(config: EnvConfig, episode: Episode | None = None) -> EnvConfig:
    """Gymnasium's registered envs and PettingZoo's functions pass any keyword on to their class."""
    without_a_screen()
    maker = find_env(config.id)
    is_registered = isinstance(maker, EnvSpec)
    if is_registered:
        maker = creator_of(maker.entry_point)
    passes_on = (is_registered or (episode and episode.agents)) and any(
        each.kind is each.VAR_KEYWORD for each in signature(maker).parameters.values()
    )
    if passes_on or "render_mode" in keywords_of(maker):
        return config.model_copy(update={"kwargs": config.kwargs | {"render_mode": "rgb_array"}})
    return config


def frame(env: Env) -> Image.Image:
    try:
        image = Image.fromarray(np.asarray(env.render()))
    except Exception as error:
        raise RlevalError(
            f"The env gives no picture ({explain(error)}). It needs render_mode='rgb_array', and Gymnasium's "
            "own envs need rleval's `video` extra: pip install pygame-ce"
        ) from error
    image.thumbnail((_WIDEST, _WIDEST))
    return image.convert("RGB").quantize(64, method=Image.Quantize.FASTOCTREE)
