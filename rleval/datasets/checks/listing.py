"""The one list of checks. Readers and fitting note their failures in the origin, and the rest run here."""

from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from rleval import spaces
from rleval.datasets import runs
from rleval.datasets.checks import continuous, discrete, ends, ranges
from rleval.datasets.checks.continuity import Continuity
from rleval.datasets.checks.sample import Sample, row_hashes
from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import Affects, Check, CheckError, Failure, of_probabilities
from rleval.spaces import Space
from rleval.spaces.trees import Array

NOT_CHECKED, CORRECTED = "Not checked: ", "Corrected."

_NEED_SPACES: tuple[Check, ...] = ("spaces_match", "observation_units", "action_units")
_PASSED: dict[Check, str] = {
    "rows_follow": "Nothing shows a row that does not follow from the one before.",
    "time_runs_forward": "Nothing shows time running backward.",
    "ends_match_flags": "Nothing shows an end without a flag, or a flag without an end.",
    "episodes_finished": "Few episodes are unfinished, or none.",
    "no_copies": "No episode repeats another beyond chance.",
    "one_env": "No parts of the log name different envs.",
    "probabilities_match_actions": "The actions are as frequent as their probabilities say.",
    "spaces_match": "Keys, columns, shapes and actions fit.",
    "normalized_once": "The policy gets observations as it expects them.",
    "observation_units": "Observations keep to their bounds.",
    "action_units": "Nothing shows actions in other units.",
}
_EFFECTS: dict[Affects, str] = {
    "nothing": CORRECTED,
    "weights": "Importance weights are not trusted.",
    "episodes": "Only a bandit's estimates are trusted.",
    "all": "No estimate is trusted.",
}
_FEW_STEPS = 100
_MAX_LEVELS = 12


def checked(dataset: Dataset, *, needs_arrays: bool) -> Dataset:
    """With what its episodes show added to the failures in its origin.

    A user's reader may give episodes of any objects, which serve for metrics though not for estimates.
    """
    if not dataset.with_unfinished or (dataset.agents and not needs_arrays):
        return dataset
    try:
        sample = Sample.of(dataset)
    except (ValueError, LookupError, TypeError) as error:
        if not needs_arrays:
            return dataset
        raise CheckError(f"The episodes are not arrays of one form: {error}", "spaces_match") from error
    known = {each.check for each in dataset.origin.failures if each.affects != "nothing"}
    with np.errstate(all="ignore"):
        found = [each for each in _failures(dataset, sample, known) if each.check not in known]
    origin = dataset.origin.failing(found)
    if ends.AUTO_RESET in found:
        origin = origin.model_copy(update={"final_observations": False})
    return dataset.changed(origin=origin) if found else dataset


def _failures(dataset: Dataset, sample: Sample, known: set[Check]) -> Iterator[Failure]:
    space, is_ours = dataset.action_space, dataset.origin.was_played_by_rleval
    _refuse_strange_actions(sample.actions, space)
    if not (np.abs(sample.actions) < 1e30).all():
        yield Failure("action_units", "all", "The log's actions hold NaN or infinity.")
        return
    if not is_ours and not known & {"rows_follow", "time_runs_forward", "ends_match_flags"}:
        continuity = Continuity(sample)
        yield from list(continuity.failures()) or ends.failures(dataset, sample, continuity)
    if dataset.origin.luck == "repeated":
        detail = "The env had the same luck whatever its seed, so the episodes are not independent draws."
        yield Failure("no_copies", "all", detail)
    if sample.logp is None or not np.isfinite(sample.logp).all():
        return
    is_discrete = _is_discrete(sample, space)
    yield from _copies(sample, is_discrete)
    if not is_discrete and (clipped := continuous.clipping(sample, space)):
        yield of_probabilities(clipped)
        return
    found = (
        discrete.contradictions(sample, space, is_ours=is_ours)
        if is_discrete
        else continuous.contradictions(sample)
    )
    if cause := next(found, None):
        yield of_probabilities(f"The logged probabilities cannot be right: {cause}")


def _refuse_strange_actions(actions: Array, space: Space | None) -> None:
    if not isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        return
    if actions.shape[1] != len(spaces.choices(space)[0]):
        detail = f"The log's actions have {actions.shape[1]} parts, but its space is {space}."
        raise CheckError(detail, "spaces_match")
    if (wrong := ranges.first_outside(actions, space)) is not None:
        raise CheckError(
            f"The log has the action {wrong}, which is not in its space {space}.", "spaces_match"
        )


def _is_discrete(sample: Sample, space: Space | None) -> bool:
    """With no space: whole numbers, or a few levels such as prices. One step at 0.0 may be continuous."""
    if space is not None:
        return not isinstance(space, Box)
    if sample.episodes[0].actions.dtype.kind != "f":
        return True
    assert sample.logp is not None
    if not (sample.actions % 1).any():
        return len(sample) >= 20 or sample.logp.max() <= 0
    return (
        len(np.unique(sample.actions[:500])) <= min(_MAX_LEVELS, len(sample) / 5) and sample.logp.max() <= 0
    )


def _copies(sample: Sample, is_discrete: bool) -> Iterator[Failure]:
    """Episodes that are the same in every step, though their probabilities rule that out."""
    assert sample.logp is not None
    if is_discrete:
        is_unlikely = np.add.reduceat(sample.logp, sample.starts) < -np.log(1e4 * len(sample.lengths))
    else:
        is_random = sample.logp != 0 if sample.point_mass is None else ~sample.point_mass
        is_unlikely = np.add.reduceat(is_random, sample.starts, dtype=int) >= 5
    if is_unlikely.sum() < 2:
        return
    steps = row_hashes(
        np.column_stack([sample.actions, sample.rewards, sample.time, sample.states >> np.uint64(11)])
    )
    keys = np.add.reduceat(steps, sample.starts)[is_unlikely]
    if (copies := len(keys) - len(np.unique(keys))) > max(1, 0.02 * len(sample.lengths)):
        yield Failure(
            "no_copies",
            "all",
            f"At least {copies} episodes repeat another in every step, which their probabilities "
            "rule out. They make every interval too narrow. Was a part of the log written twice, or a seed "
            "used again?",
        )


def require_kept(dataset: Dataset, stored: Dataset) -> None:
    """Refuse a user's `storage` that loses failed checks, since the stored log would be trusted again."""
    kept = {(each.check, each.affects) for each in stored.origin.failures}
    for each in dataset.origin.failures:
        if each.affects != "nothing" and (each.check, each.affects) not in kept:
            raise CheckError(
                f"{each.detail} `storage` does not keep this finding in the dataset's `origin`.", each.check
            )


def table_of(dataset: Dataset, *, has_spaces: bool, has_policy: bool) -> pd.DataFrame:
    """A row per check, for a dataset that has been checked. `has_spaces` is for an env's or a policy's."""
    failures = list(dataset.origin.failures)
    if doubt := dataset.fragment_doubt:
        failures.append(Failure("episodes_finished", "episodes", doubt))
    rows = []
    for check in get_args(Check):
        if own := sorted(
            (each for each in failures if each.check == check), key=lambda each: each.affects != "nothing"
        ):
            rows.append((check, False, " ".join(f"{each.detail} {_EFFECTS[each.affects]}" for each in own)))
        elif check in _NEED_SPACES and not has_spaces:
            rows.append((check, True, f"{NOT_CHECKED}it needs the spaces of a policy or an env."))
        elif check == "normalized_once" and not has_policy:
            rows.append((check, True, f"{NOT_CHECKED}it needs a policy."))
        else:
            rows.append((check, True, _passed(check, dataset)))
    return _frame(rows)


def table_of_refusal(error: CheckError) -> pd.DataFrame:
    return _frame([(error.check, False, f"{error} The log is refused, so nothing else was checked.")])


def _frame(rows: Sequence[tuple[str, bool, str]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["check", "passed", "detail"])


def _passed(check: Check, dataset: Dataset) -> str:
    origin, episodes = dataset.origin, dataset.with_unfinished
    match check:
        case "probabilities_match_actions" | "no_copies" if any(
            each.action_logp is None for each in runs.pieces(episodes)
        ):
            return f"{NOT_CHECKED}the log has no probabilities."
        case "probabilities_match_actions" if (steps := runs.lengths(episodes).sum()) < _FEW_STEPS:
            return f"Nothing contradicts them, but {steps} steps show little."
        case "rows_follow" | "time_runs_forward" | "ends_match_flags" if (runs.lengths(episodes) == 1).all():
            return f"{NOT_CHECKED}each episode is one step."
        case "rows_follow" if not origin.final_observations:
            return f"{_PASSED[check]} With no next observations, little could."
        case "ends_match_flags" if origin.bare_done:
            return f"{_PASSED[check]} The log has only `done`, so a time limit counts as a termination."
    return _PASSED[check]
