"""Episodes that are copies of each other, and so count as one."""

import hashlib
from collections.abc import Sequence

from rleval.datasets.episode import Episode
from rleval.spaces import trees


def content_of(episode: Episode) -> bytes:
    """Equal for episodes that went alike, whatever their seeds."""
    digest = hashlib.blake2b(digest_size=16)
    seen = trees.leaves(episode.observations) if episode.has("observations") else ()
    for array in (*seen, episode.actions, episode.rewards):
        digest.update(array.tobytes())
    return digest.digest()


def are_copies(episodes: Sequence[Episode]) -> bool:
    first = content_of(episodes[0])
    return all(content_of(each) == first for each in episodes[1:])
