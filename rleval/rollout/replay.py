"""Playing a stored episode again, from its seed and its actions."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from inspect import signature
from itertools import islice
from pathlib import Path

import numpy as np
from gymnasium.envs.registration import EnvSpec
from PIL import Image

from rleval import files, notices, trees
from rleval.config.env import EnvConfig, find_env
from rleval.config.fields import keywords_of
from rleval.datasets import Episode
from rleval.errors import InputError, RlevalError, explain
from rleval.rollout.envs import Env, EnvMaker, creator_of
from rleval.rollout.recording import Hooks, Recorder

_STEPS_CHECKED = 100
_MOST_FRAMES = 300
_WIDEST = 480


@dataclass(frozen=True)
class Replay:
    rewards: list[float]
    departs_at: int | None
    """The first step that differs from the stored episode, if one does."""


def repeats(env: Env, episode: Episode) -> bool:
    """Whether the episode's seed and actions give its first steps again."""
    try:
        return all(same for _, same in islice(_played_again(env, episode), _STEPS_CHECKED + 1))
    except Exception:  # It did not fail the first time.
        return False


def _played_again(env: Env, episode: Episode) -> Iterator[tuple[float, bool]]:
    """For the reset and then each step: the reward, and whether it all went as stored."""
    recorder = Recorder(env, Hooks(()))

    def looks_alike(step: int) -> bool:
        return not episode.has("observations") or trees.equal(
            trees.take(episode.observations, step), recorder.observation
        )

    recorder.reset(0, episode.seed, keep_observations=False)
    yield 0.0, looks_alike(0)
    for step, action in enumerate(episode.actions):
        recorder.step(action)
        running, ends = recorder.running, episode.terminated and step + 1 == len(episode)
        same = running.reward == episode.rewards[step] and running.terminated == ends
        yield running.reward, bool(same and looks_alike(step + 1))
        if recorder.ended:
            return


def replay(episode: Episode, config: EnvConfig, video: Path | None = None) -> Replay:
    if episode.seed is None:
        raise InputError("The episode has no seed, so it cannot be played again.")
    if config.vectorized == "native":
        raise InputError(
            "With `env.vectorized: native` an episode shares its seed with those beside it, so it cannot be "
            "played again alone. Evaluate with `lockstep` for replays and videos."
        )
    if not episode.has("observations"):
        notices.warn(
            "The observations were not kept, so the replay is checked only by its rewards and its end."
        )
    every = -(-len(episode) // _MOST_FRAMES)
    rewards, frames, departs_at = [], [], None
    with closing(EnvMaker(_rendering(config) if video else config)()) as env:
        for steps, (reward, same) in enumerate(_played_again(env, episode)):
            rewards += [reward] if steps else []
            if not same and departs_at is None:
                departs_at = max(steps - 1, 0)
            if video and steps % every == 0 and steps < len(episode):
                frames.append(_frame(env))
        if video:
            frames.append(_frame(env))
            # Browsers slow down frames shorter than 20 ms. The last one is held, to show how it ended.
            each = max(20, round(1000 * every / (env.metadata.get("render_fps") or 30)))
            with files.atomically(video) as draft:
                durations = [each] * (len(frames) - 1) + [1000]
                frames[0].save(
                    draft, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
                )
    return Replay(rewards, departs_at)


def _rendering(config: EnvConfig) -> EnvConfig:
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # Or pygame looks for a screen and speakers.
        os.environ.setdefault(driver, "dummy")
    maker = find_env(config.id)
    is_registered = isinstance(maker, EnvSpec)
    if is_registered:
        maker = creator_of(maker.entry_point)
    passes_on = is_registered and any(
        each.kind is each.VAR_KEYWORD for each in signature(maker).parameters.values()
    )
    if passes_on or "render_mode" in keywords_of(maker):
        return config.model_copy(update={"kwargs": config.kwargs | {"render_mode": "rgb_array"}})
    return config


def _frame(env: Env) -> Image.Image:
    try:
        image = Image.fromarray(np.asarray(env.render()))
    except Exception as error:
        raise RlevalError(
            f"The env gives no picture ({explain(error)}). It needs render_mode='rgb_array', and Gymnasium's "
            "own envs need rleval's `video` extra: pip install pygame-ce"
        ) from error
    image.thumbnail((_WIDEST, _WIDEST))
    return image.convert("RGB").quantize(64, method=Image.Quantize.FASTOCTREE)
