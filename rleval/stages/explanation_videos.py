"""The two episodes of a pair in one GIF, side by side and step for step."""

import io
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from rleval.config.env import EnvConfig
from rleval.datasets import Episode
from rleval.envs.making import EnvMaker
from rleval.errors import RlevalError
from rleval.report.drawing import INK, RED
from rleval.rollout.replay import frame, played_again, rendering, without_a_screen
from rleval.usercode.sending import Work
from rleval.workers.retries import Attempts, EpisodeError
from rleval.workers.shared import piece_of, shared_workers
from rleval.workers.watchdog import Watchdog

SECONDS_PER_PAIR = 60
MOST_BYTES = 1_000_000
_MOST_FRAMES = 100
_SIDE, _CAPTION, _GAP = 300, 22, 6

Pair = tuple[Episode, Episode, int | None]
"""The candidate's episode, the champion's, and the step at which they part."""


def can_render(config: EnvConfig) -> bool:
    with closing(EnvMaker(config)()) as env:
        return "rgb_array" in (env.render_mode, *env.metadata.get("render_modes", ()))


def videos_of(pairs: Sequence[Pair], envs: Sequence[EnvConfig]) -> Generator[bytes]:
    """Filmed in another process: with no screen, a renderer may hang, or end the process that calls it."""
    film = partial(_film, [EnvMaker(rendering(each, pairs[0][0])) for each in envs])
    with shared_workers(1) as workers:
        dispatch = workers.dispatch(Work(film, film, film))
        for pair in pairs:
            piece = piece_of(dispatch, pair, SECONDS_PER_PAIR, Attempts("Filming", 0, EpisodeError))
            try:
                yield from workers.in_order(iter([piece]), 1)
            except EpisodeError as error:
                raise RlevalError(
                    f"The env crashed as it was filmed, or took over {SECONDS_PER_PAIR} seconds for a pair."
                ) from error


def _film(makers: Sequence[EnvMaker], pair: Pair, watchdog: Watchdog | None, *_: object) -> bytes:
    episodes, parts_at = pair[:2], pair[2]
    steps = _steps_shown(*sorted(map(len, episodes)))
    with watchdog.timing(0, 0, 0) if watchdog else nullcontext():
        (mine, fps), (theirs, _fps) = map(partial(_pictures, steps=steps), makers, episodes)
    frames = [_side_by_side(step, [mine, theirs], parts_at) for step in steps]
    while len(video := _gif(frames, steps, fps)) > MOST_BYTES and len(frames) > 2:
        frames, steps = [*frames[:-1:2], frames[-1]], [*steps[:-1:2], steps[-1]]
    return video


def _steps_shown(shorter: int, longer: int) -> list[int]:
    """At least half of the frames go to the steps that both play, as the candidate may fail very early."""
    both = max(_MOST_FRAMES // 2, _MOST_FRAMES * shorter // longer)
    steps = [*np.linspace(0, shorter, both), *np.linspace(longer, shorter, max(_MOST_FRAMES - both, 1))]
    return sorted(set(map(round, steps)))


def _pictures(make: EnvMaker, episode: Episode, steps: list[int]) -> tuple[dict[int, Image.Image], float]:
    """By the number of steps taken, and the env's frame rate."""
    pictures = {}
    without_a_screen()
    with closing(make()) as env:
        for step, (_, is_as_stored) in enumerate(played_again(env, episode)):
            if not is_as_stored:
                raise RlevalError(f"The episode of seed {episode.seed} went otherwise when played again.")
            if step in steps or step == len(episode):
                pictures[step] = ImageOps.contain(frame(env).convert("RGB"), (_SIDE, _SIDE))
        return pictures, env.metadata.get("render_fps") or 30


def _side_by_side(step: int, sides: list[dict[int, Image.Image]], parts_at: int | None) -> Image.Image:
    """An episode that has ended keeps its last picture. The captions turn red once the two have parted."""
    height = max(side[0].height for side in sides)
    sheet = Image.new("RGB", (2 * _SIDE + _GAP, height + _CAPTION), "#e4e7eb")
    colour = RED if parts_at is not None and step > parts_at else INK
    for left, who, side in zip((0, _SIDE + _GAP), ("candidate", "champion"), sides, strict=True):
        shown = min(step, end := max(side))
        sheet.paste(side[shown], (left + (_SIDE - side[shown].width) // 2, _CAPTION))
        caption = f"{who}, {'ended at ' if shown == end else ''}step {shown}"
        ImageDraw.Draw(sheet).text((left + 6, 3), caption, colour, font_size=14)
    return sheet.quantize(64, method=Image.Quantize.FASTOCTREE)


def _gif(frames: list[Image.Image], steps: list[int], fps: float) -> bytes:
    """Near the env's own speed, but never too quick to follow or too slow to wait for."""
    durations = [*np.clip(1000 * np.diff(steps) / fps, 60, 250).round().tolist(), 1500]
    video = io.BytesIO()
    frames[0].save(video, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return video.getvalue()
