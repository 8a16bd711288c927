"""Which checkpoint files a config's `policies` lead to just now. No model is downloaded."""

import hashlib
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rleval.config import Config, PolicyConfig
from rleval.config.policy_formats import BY_SUFFIX
from rleval.config.suite_paths import as_wildcards, is_pattern
from rleval.errors import ConfigError
from rleval.policies import fetching, formats, sources
from rleval.policies.half_written import HalfWrittenError
from rleval.runtime import files, masking, stores, urls

SETTLE_SECONDS = 2
_SUFFIXES = {*BY_SUFFIX, ".pkl", ".msgpack"}
"""With those of VecNormalize's statistics and of RLlib's checkpoints. A trainer's logs start no night."""


def _saved(policy: PolicyConfig) -> list[PolicyConfig]:
    """The policy, or those members of a team, that lie in files."""
    return [each for each in (policy.agents or {"": policy}).values() if sources.is_saved(each.source)]


def watched(config: Config) -> list[PolicyConfig]:
    if not (found := [each for policy in config.policies for each in _saved(policy)]):
        raise ConfigError("trigger: none of `policies` is a file, a folder, a glob or a URL to look at.")
    return found


def whole(config: Config, known: Set[str]) -> dict[str, str]:
    """The name of each file, by a mark of its name and content. One that is being written is left out."""
    found = _listing(config)
    if found.keys() <= known:
        return found
    time.sleep(SETTLE_SECONDS)
    still, unready = _listing(config), tuple(f"{each}/" for each in _going_up(config))
    return {
        mark: name
        for mark, name in found.items()
        if mark in known or (mark in still and not f"{name}/".startswith(unready) and _is_whole(name))
    }


def _going_up(config: Config) -> Iterator[str]:
    """The checkpoints in a store that a night would skip. What they lack need not match their glob."""
    for policy in watched(config):
        if urls.is_url(policy.source) and not is_pattern(policy.source):
            for path in sources.saved_models(listed := fetching.listed(policy)):
                try:
                    fetching.require_uploaded(listed.model_copy(update={"source": str(path)}))
                except HalfWrittenError:
                    yield masking.renamed(str(path))


def _listing(config: Config) -> dict[str, str]:
    return {
        hashlib.sha256(repr((name, stamp)).encode()).hexdigest()[:16]: name
        for policy in watched(config)
        for name, stamp in _stamped(policy.source)
        if policy.loader is not None or PurePosixPath(name).suffix in _SUFFIXES
    }


def _stamped(source: str) -> Iterator[tuple[str, object]]:
    """Every file that a path, a URL, a glob or a suite's pattern matches or holds, with a stamp."""
    if urls.is_url(pattern := as_wildcards(source)):
        store = stores.Store(pattern)
        for held in store.each(store.held_in, store.matching()):
            yield from ((store.url_of(each.name), each.stamp) for each in held)
        return
    for path in (file for match in files.matching(pattern) for file in files.held_in(match)):
        with suppress(FileNotFoundError):  # A trainer may delete old checkpoints at any time.
            facts = path.stat()
            yield str(path), (facts.st_size, facts.st_mtime_ns)


def _is_whole(name: str) -> bool:
    """A store shows an object only once all of it is there."""
    with suppress(FileNotFoundError):
        return urls.is_url(name) or not formats.is_cut_off(Path(name))
    return False
