"""A dataset's digest, which any change to an episode changes. Only wall time in infos does not count."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rleval.datasets import infos, reset_options
from rleval.datasets.episode import Episode
from rleval.spaces import Space
from rleval.spaces.categorical import Columns, NamedActions

EncodedInfos = list[tuple[str, str | None]]
_NO_INFO = ("{}", None)


class Stored(NamedTuple):
    """The digest in a manifest, and `extras_of` the episodes that were read with it."""

    digest: str
    extras: bytes


class Excerpt(NamedTuple):
    """What some episodes add to a digest."""

    episodes: int
    content: bytes
    extras: bytes


def encoded_infos(episode: Episode, lost: set[str] | None = None) -> EncodedInfos:
    """The reset info and then each step's, as they are stored."""
    return [infos.encode(info, lost) if info else _NO_INFO for info in _infos(episode)]


class Digest:
    """Built up episode by episode, so that a writer encodes each info only once.

    Datasets written by rleval 0.1.0 have a digest that counts wall time, and leaves out the extras. Such a
    dataset keeps it for as long as it is unchanged.
    """

    def __init__(self, spaces: Iterable[Space | None] = (), stored: Stored | None = None) -> None:
        self._hash, self._first_form = hashlib.blake2b(digest_size=16), hashlib.blake2b(digest_size=16)
        self._extras, self._stored = _Extras(spaces), stored
        self._update: Callable[[bytes], object] = self._hash.update

    def add(self, episode: Episode, encoded: EncodedInfos, *, is_complete: bool) -> str:
        """Gives the episode's fingerprint, which is costly for images."""
        fingerprint, texts = episode.fingerprint, [values for values, _ in encoded]
        steps = repr((fingerprint, episode.terminated, episode.truncated)).encode() + b"".join(
            array.tobytes() for array in (episode.action_logp, episode.action_masks) if array is not None
        )
        listed = f"[{', '.join(texts)}]"
        if self._stored:
            self._first_form.update(steps + listed.encode())
        if '"t": ' in listed:
            timeless = (
                infos.encode(_without_wall_time(info))[0] if '"t": ' in text else text
                for info, text in zip(_infos(episode), texts, strict=True)
            )
            listed = f"[{', '.join(timeless)}]"
        self._update(steps + listed.encode())
        self._extras.add(episode, is_complete)
        return fingerprint

    def extend(self, excerpt: Excerpt) -> None:
        self._update(excerpt.content)
        self._extras.count += excerpt.episodes
        self._extras.take(excerpt.extras)

    def text(self) -> str:
        if self._stored == (self._first_form.hexdigest(), extras := self._extras.digest()):
            return self._first_form.hexdigest()
        whole = self._hash.copy()
        whole.update(extras)
        return whole.hexdigest()


class Excerpting(Digest):
    """For episodes `first`, `first + 1`, ... of a dataset whose digest is taken elsewhere."""

    def __init__(self, first: int) -> None:
        super().__init__()
        self._content, self._notes, self._first = bytearray(), bytearray(), first
        self._update, self._extras.take, self._extras.count = self._content.extend, self._notes.extend, first

    def excerpt(self) -> Excerpt:
        return Excerpt(self._extras.count - self._first, bytes(self._content), bytes(self._notes))


def of_episode(episode: Episode) -> str:
    digest = Digest()
    digest.add(episode, encoded_infos(episode), is_complete=True)
    return digest.text()


def extras_of(complete: list[Episode], unfinished: list[Episode], spaces: Iterable[Space | None]) -> bytes:
    extras = _Extras(spaces)
    for place, episode in enumerate([*complete, *unfinished]):
        extras.add(episode, place < len(complete))
    return extras.digest()


class _Extras:
    """What only some datasets have. For the others its digest is empty."""

    def __init__(self, spaces: Iterable[Space | None]) -> None:
        self.count = 0
        self.take: Callable[[bytes], object] = self._hashed
        self._hash, self._is_empty = hashlib.blake2b(digest_size=16), True
        for space in spaces:
            if isinstance(space, Columns | NamedActions):
                self._note(repr(space.columns if isinstance(space, Columns) else space.names).encode())

    def add(self, episode: Episode, is_complete: bool) -> None:
        self.count += 1
        if (wrapped := episode.wrapped_rewards) is not None and not np.array_equal(wrapped, episode.rewards):
            self._note(b"wrapped" + wrapped.tobytes())
        if (point_mass := episode.point_mass) is not None:
            self._note(b"mass" + point_mass.tobytes())
        if metrics := episode.metrics:
            self._note(repr(sorted((name, float(value)) for name, value in metrics.items())).encode())
        if episode.scenario or episode.options:
            self._note(repr((episode.scenario, reset_options.as_text(episode.options))).encode())
        if episode.opponent is not None:
            self._note(repr((episode.seat, episode.opponent)).encode())
        for own in (episode.agents or {}).values():
            chances = (own.action_logp, own.action_masks, own.point_mass, np.array(own.terminated))
            self._note(b"agent" + b"".join(each.tobytes() for each in chances if each is not None))
        if episode.ended and not is_complete:
            self._note(b"lacks its start")

    def _note(self, content: bytes) -> None:
        self.take(b"%d:" % self.count + content)

    def _hashed(self, notes: bytes) -> None:
        self._hash.update(notes)
        self._is_empty = self._is_empty and not notes

    def digest(self) -> bytes:
        return b"" if self._is_empty else self._hash.digest()


def _infos(episode: Episode) -> list[Any]:
    return [episode.reset_info, *(episode.infos if episode.has("infos") else ())]


def _without_wall_time(value: Any) -> Any:
    """Gymnasium's and Stable-Baselines3's wrappers report an episode as `r`, `l` and `t`, under any key."""
    if isinstance(value, Mapping):
        is_report = {"r", "l", "t"} <= value.keys()
        return {key: _without_wall_time(part) for key, part in value.items() if key != "t" or not is_report}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        return list(map(_without_wall_time, value.flat if isinstance(value, np.ndarray) else value))
    return value
