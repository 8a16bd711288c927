"""Time limits for episodes. A worker writes its deadline to a shared file, and its parent watches the clock.

The parent does the watching because a simulator that hangs in C may never let a thread of its own run.
The same file tells which episode a worker died in.
"""

import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from rleval.workers.retries import EpisodeError

_STATUS = struct.Struct("dqqq")
"""The deadline, or 0 for none; and the episode, its seed and its step."""


class Place(NamedTuple):
    episode: int
    seed: int
    step: int

    def __str__(self) -> str:
        return f"Episode {self.episode} (seed {self.seed}), step {self.step}"


class Watchdog:
    """The worker's side."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._seconds, self._spent = seconds, dict[int, float]()
        self.exited_at: Place | None = None
        """Where the user's code asked to end the process."""
        with (folder / str(os.getpid())).open("a+b") as file:
            file.truncate(_STATUS.size)
            self._status = mmap.mmap(file.fileno(), _STATUS.size)

    @contextmanager
    def timing(self, episode: int, seed: int, step: int) -> Iterator[None]:
        """Count the time inside against one episode, and not against those that are played beside it."""
        start, spent = time.monotonic(), self._spent.get(episode, 0.0)
        self._status[:] = _STATUS.pack(start + self._seconds - spent, episode, seed, step)
        try:
            yield
        except SystemExit:
            self.exited_at = Place(episode, seed, step)
            raise
        finally:
            self._status[:] = bytes(_STATUS.size)
            self._spent[episode] = spent + time.monotonic() - start
        if self._spent[episode] > self._seconds:
            raise _timed_out(Place(episode, seed, step), self._seconds)

    def timing_replay(self, episode: int, seed: int) -> AbstractContextManager[None]:
        """For an episode that is played a second time."""
        self._spent.pop(episode, None)
        return self.timing(episode, seed, 0)


def check(folder: Path, seconds: float) -> None:
    """The parent's side."""
    for deadline, place in _statuses(folder):
        if deadline < time.monotonic():
            raise _timed_out(place, seconds)


def last_seen(folder: Path) -> Place | None:
    """Where a worker that died had got to."""
    return next((place for _, place in _statuses(folder)), None)


def _statuses(folder: Path) -> Iterator[tuple[float, Place]]:
    for path in folder.iterdir():
        status = path.read_bytes()
        if len(status) == _STATUS.size and any(status) and path.read_bytes() == status:
            deadline, *place = _STATUS.unpack(status)
            yield deadline, Place(*place)


def _timed_out(place: Place, seconds: float) -> EpisodeError:
    return EpisodeError(f"{place}: over the episode_timeout of {seconds:g} seconds.", place.episode)
