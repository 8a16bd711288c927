"""Playing a stored episode again, from its seed and its actions."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gymnasium.envs.registration import EnvSpec
from PIL import Image

from rleval import files, trees
from rleval.config.env import EnvConfig, find_env
from rleval.config.fields import keywords_of
from rleval.datasets import Episode
from rleval.errors import InputError, RlevalError, explain
from rleval.rollout.envs import Env, EnvMaker
from rleval.rollout.recording import Hooks, Recorder

_MOST_FRAMES = 300
_WIDEST = 480


@dataclass(frozen=True)
class Replay:
    rewards: list[float]
    departs_at: int | None
    """The first step that differs from the stored episode, if one does."""


def replay(episode: Episode, config: EnvConfig, video: Path | None = None) -> Replay:
    if episode.seed is None:
        raise InputError("The episode has no seed, so it cannot be played again.")
    every = -(-len(episode) // _MOST_FRAMES)
    rewards, frames, departs_at = [], [], None
    with closing(EnvMaker(_rendering(config) if video else config)()) as env:
        recorder = Recorder(env, Hooks(()))
        recorder.reset(0, episode.seed)
        for step, action in enumerate(episode.actions):
            if video and step % every == 0:
                frames.append(_frame(env))
            recorder.step(action)
            rewards.append(recorder.running.reward)
            stored = (
                trees.take(episode.observations, step + 1),
                episode.rewards[step],
                episode.terminated and step + 1 == len(episode),
            )
            seen = (recorder.observation, rewards[-1], recorder.running.terminated)
            if departs_at is None and not all(trees.leaves(trees.apply(np.array_equal, stored, seen))):
                departs_at = step
            if recorder.ended:
                break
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
    if isinstance(maker, EnvSpec) or "render_mode" in keywords_of(maker):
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
