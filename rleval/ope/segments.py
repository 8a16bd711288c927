"""Splitting the episodes of an estimate by a value in their infos, such as the customer's country."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from rleval.datasets import Dataset, Episode, infos, runs
from rleval.datasets.checks import listing
from rleval.datasets.checks.sample import MAX_EPISODES
from rleval.datasets.dataset import doubt_of_fragments
from rleval.datasets.episode import Info
from rleval.errors import InputError, brief
from rleval.metrics.result import absent_key
from rleval.ope.logs.selection import Selection
from rleval.ope.trust import MIN_EFFECTIVE_EPISODES
from rleval.runtime import notices
from rleval.spaces import trees
from rleval.spaces.trees import Array

MOST = 50
MISSING = "(missing)"
_SAMPLE_BYTES = 2**24

Name = str | int | float


@dataclass(frozen=True)
class Segment:
    name: Name
    selection: Selection | None
    """None if the estimate uses none of its episodes."""
    doubts: list[str]
    """Beyond those about the whole log."""


def segments(whole: Selection, by: str) -> Iterator[Segment]:
    """In the order of their names, with the missing values last."""
    dataset, labels = whole.dataset, _Labels(by)
    if whole.cut:
        complete, unfinished = labels.of_episodes(dataset.complete), labels.of_episodes(dataset.unfinished)
    else:
        complete, unfinished = labels.of_steps(whole.episodes), np.zeros(0, int)
    labels.require_known(dataset, len(complete) + len(unfinished))
    used = (complete if whole.drawn is None else complete[whole.drawn])[whole.owners]
    for code, name in labels.names():
        count, fragments = int((used == code).sum()), int((unfinished == code).sum())
        if not count:
            cause = "`duration` drew none of them" if code in complete else "none of them is complete"
            yield Segment(name, None, [f"The segment has episodes, but {cause}."])
            continue
        part, doubts = whole.part(used == code), []
        if count < MIN_EFFECTIVE_EPISODES:
            doubts.append(
                f"The segment has only {count} of the {MIN_EFFECTIVE_EPISODES} episodes that an estimate "
                "needs. Use a longer log, or join small segments."
            )
        if not whole.doubts and (doubt := doubt_of_fragments(int((complete == code).sum()), fragments)):
            doubts.append(f"In this segment, {doubt}")
        if count < len(used) and _follows_from_actions(part):
            doubts.append(
                f"The segment's first actions do not fit their logged probabilities. Either {by} follows "
                "from the action, and is no segment, or the probabilities are wrong here."
            )
        yield Segment(name, part, doubts)


class _Labels:
    """Numbers the values as it meets them. Those that are written alike, such as 7 and "7", are one."""

    def __init__(self, by: str) -> None:
        self._by, self._key, self._changing = by, by.removeprefix("info."), 0
        self._values: list[Name | None] = []
        self._codes: dict[str | None, int] = {}

    def of_episodes(self, episodes: Sequence[Episode]) -> Array:
        """The value at the start. A later one may follow from the policy's actions."""

        def code(reset: Info, steps: Sequence[Info]) -> int:
            values = [self._value(info) for info in chain([reset], steps)]
            first = values[1] if values[0] is None else values[0]
            self._changing += any(each is not None and str(each) != str(first) for each in set(values))
            return self._code(first)

        return np.fromiter((code(*each) for each in runs.infos(episodes)), np.int8)

    def of_steps(self, episodes: Sequence[Episode]) -> Array:
        """An env that tells the value at a reset tells it with each observation, and so a step ahead."""

        def codes(reset: Info, steps: Sequence[Info]) -> Iterator[int]:
            latest = self._value(reset)
            is_ahead = latest is not None
            for value in map(self._value, steps):
                yield self._code(latest if is_ahead else value)
                latest = latest if value is None else value

        return np.fromiter(chain.from_iterable(codes(*each) for each in runs.infos(episodes)), np.int8)

    def _value(self, info: Info) -> Name | None:
        if not info:
            return None
        value: Any = info[self._key] if self._key in info else infos.lookup(info, self._key)
        if type(value) is str:
            return value if value.strip() else None
        if isinstance(value, np.generic | np.ndarray) and value.size == 1:
            return self._value(
                {self._key: float(str(value.flat[0])) if value.dtype.kind == "f" else value.item()}
            )
        if value is None or value is infos.ABSENT:
            return None
        if isinstance(value, float):
            return None if math.isnan(value) else int(value) if value.is_integer() else value
        if not isinstance(value, str | int):
            raise InputError(
                f"by: {self._by} is {brief(value)}, but a segment needs text, a number or a flag."
            )
        return value

    def _code(self, value: Name | None) -> int:
        if (text := None if value is None else str(value)) not in self._codes:
            if text is not None and len(self._codes) - (None in self._codes) == MOST:
                raise InputError(
                    f"by: {self._by} has more than {MOST} values, and there may be at most {MOST} segments. "
                    "Log a key that groups them, or make one with `dataset.map_infos`."
                )
            self._codes[text] = len(self._values)
            self._values.append(value)
        return self._codes[text]

    def require_known(self, dataset: Dataset, episodes: int) -> None:
        if self._values == [None]:
            if self._changing:
                raise InputError(
                    f"by: no episode has {self._by} at its start, only later. What comes later may follow "
                    "from the policy's actions, so it is no segment."
                )
            if self._key not in (keys := dataset.info_keys):
                raise InputError(f"by: {absent_key(self._key, keys)}")
        if self._changing:
            notices.warn(
                f"{self._by} changes within {self._changing} of {episodes} episodes. Each counts, whole, for "
                "the value at its start."
            )

    def names(self) -> list[tuple[int, Name]]:
        """Beside text, numbers are text too, and so are flags beside numbers: Python takes True for 1."""
        known = {code: value for code, value in enumerate(self._values) if value is not None}
        if len({float if type(value) is int else type(value) for value in known.values()}) > 1:
            known = {code: str(value) for code, value in known.items()}
        missing = MISSING
        while missing in self._codes:
            missing = f"({missing})"
        last = [(self._codes[None], missing)] if None in self._codes else []
        return [*sorted(known.items(), key=lambda each: each[1]), *last]


def _follows_from_actions(part: Selection) -> bool:
    """A step's info comes after its action. If the action decided it, the segment holds too many of some."""
    log, origin = part.log, part.dataset.origin
    if log.logp is None or origin.doubts:
        return False
    steps = log.starts[: min(MAX_EPISODES, _SAMPLE_BYTES // log.states.row_bytes + 1)]
    at = log.at[steps]
    seen = log.states[at]
    firsts = [
        Episode(
            observations=trees.take(seen, np.array([place, place])),
            actions=log.actions[[step]],
            rewards=log.rewards[[step]],
            action_logp=log.logp[[step]],
            action_masks=None if log.masks is None else log.masks[[at[place]]],
            point_mass=None if log.point_mass is None else log.point_mass[[step]],
            terminated=True,
        )
        for place, step in enumerate(steps.tolist())
    ]
    return bool(
        listing.checked(part.dataset.changed(episodes=firsts, unfinished=()), needs_arrays=True).origin.doubts
    )
