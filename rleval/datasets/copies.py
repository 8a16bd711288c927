"""Episodes that are copies of each other, and so count as one."""

import hashlib
from collections.abc import Sequence

from rleval.datasets.episode import Episode, arrays_of


def content_of(episode: Episode) -> bytes:
    """Equal for episodes that went alike, whatever their seeds."""
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays_of(episode):
        digest.update(array.tobytes())
    return digest.digest()


def are_copies(episodes: Sequence[Episode]) -> bool:
    """Games are held against those in the same seat against the same opponent."""
    first: dict[object, bytes] = {}
    contents = (((each.seat, each.opponent), content_of(each)) for each in episodes)
    return all(first.setdefault(kind, content) == content for kind, content in contents)
