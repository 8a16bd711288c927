"""Whether episodes end where their flags say, by how each one's end meets the start of the next."""

from collections.abc import Iterator

import numpy as np

from rleval.datasets import runs
from rleval.datasets.checks.continuity import Continuity
from rleval.datasets.checks.sample import Sample, features_and_hashes, stacked
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.failures import Affects, Failure
from rleval.spaces import trees
from rleval.spaces.trees import Array

AUTO_RESET = Failure(
    "ends_match_flags",
    "nothing",
    "Each episode's last observation is the first of another, as where an env resets itself. What "
    "the last steps led to is taken as unknown. Log the final observation in its place.",
)

_MIN_ENDS, _MAX_ENDS = 5, 150


def failures(dataset: Dataset, sample: Sample, continuity: Continuity) -> Iterator[Failure]:
    if sample.lengths.max() < 2 or not sample.states.any():
        return
    chosen = [
        number
        for number in np.flatnonzero(sample.places < len(dataset) - 1)[:_MAX_ENDS].tolist()
        if sample.lengths[number] == len(sample.episodes[number])
    ]
    if len(chosen) < _MIN_ENDS:
        return
    episodes = [sample.episodes[number] for number in chosen]
    later = list(runs.take(dataset.complete, sample.places[chosen] + 1))
    lasts = sample.lasts[chosen]
    features, firsts = _observed(later, 0)
    finals = _observed(episodes, -1)[1] if dataset.origin.final_observations else None
    has_idle_start = not any(each.rewards[0] for each in later)

    if continuity.is_smooth:
        goes_on, by_chance = (~continuity.jumps(lasts, np.roll(features, shift, axis=0)) for shift in (0, 2))
        if _is_beyond_chance(goes_on, by_chance):
            yield from _of_continued(
                sample, continuity, goes_on.mean() - by_chance.mean(), goes_on, has_idle_start
            )
            return
    if finals is None:
        return
    if has_idle_start and (finals == firsts).all():
        start, seconds = sample.states[0], _observed(later, 1)[1]
        if start not in firsts and start in seconds:
            yield _reset_row()
            return
    moved = finals != sample.states[sample.starts[chosen]]
    same, by_chance = (finals == firsts)[moved], (finals == np.roll(firsts, 2))[moved]
    all_firsts = sample.states[sample.starts]
    are_distinct = len(np.unique(sample.states)) > 0.95 * len(sample)
    restarts = are_distinct and np.isin(finals[moved], all_firsts).sum() >= max(0.8 * len(finals), _MIN_ENDS)
    if restarts or (_is_beyond_chance(same, by_chance) and same.mean() > 0.9):
        # A task that never resets, cut into equal days, looks the same if any state may be a start.
        is_reset = (
            continuity.is_smooth
            or np.ptp(sample.lengths[chosen]) > 0
            or (
                not are_distinct
                and np.isin(sample.states, all_firsts).mean() < 0.5
                and len(np.unique(all_firsts)) < len(all_firsts) / 4
            )
        )
        if is_reset and (dataset.origin.bare_done or not runs.terminated(dataset.complete).all()):
            yield AUTO_RESET
    elif _is_beyond_chance(same, by_chance):
        yield _in_the_middle(same.mean() - by_chance.mean())


def _observed(episodes: list[Episode], step: int) -> tuple[Array, Array]:
    return features_and_hashes(
        stacked([trees.take(each.observations, slice(step, step + 1 or None)) for each in episodes])
    )


def _is_beyond_chance(found: Array, by_chance: Array) -> bool:
    """McNemar's test, at 3.7 standard deviations or for ten ends with no exception."""
    gain, differing = int(found.sum()) - int(by_chance.sum()), int((found != by_chance).sum())
    return gain > 3.7 * np.sqrt(differing) or (gain == len(found) >= 10)


def _of_continued(
    sample: Sample, continuity: Continuity, share: float, goes_on: Array, has_idle_start: bool
) -> Iterator[Failure]:
    """A task that never resets, cut into days, goes on at every end and has no jumps. That is no fault."""
    before, jumps = continuity.inner_jumps
    is_first, is_last = sample.time[before] == 0, np.append(sample.time, 0)[before + 2] == 0
    if jumps[is_first].mean() > 0.6 + jumps.mean() / 3:
        early = "Observations go on across each flag and jump a row later. The flags come a row early."
        yield _reset_row() if has_idle_start else _failure("episodes", early)
    elif is_last.any() and jumps[is_last].mean() > 0.6 + jumps.mean() / 3:
        yield _failure(
            "episodes",
            "Observations jump a row before each flag, and go on across it. The flags come a row late, on "
            "the first row of the next episode, or the rows run from the newest to the oldest.",
        )
    elif goes_on.mean() < 0.9:
        yield _in_the_middle(share)


def _reset_row() -> Failure:
    return _failure(
        "all",
        "Episodes start with a row that holds the last observation of the one before, and no reward. "
        "Gymnasium's vector envs reset in the step after an end, and ignore its action. Drop those rows.",
    )


def _in_the_middle(share: float) -> Failure:
    return _failure(
        "episodes",
        f"After about {share:.0%} of the ends, the next episode goes on from where the last one stopped. "
        "Flags stand in the middle of episodes, as at a lost life or the end of a batch. Flag only the "
        "real ends.",
    )


def _failure(affects: Affects, detail: str) -> Failure:
    return Failure("ends_match_flags", affects, detail)
