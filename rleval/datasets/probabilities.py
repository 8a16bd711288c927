"""Behaviour probabilities in logs that other tools wrote: taking them in, and seeing when they are wrong."""

from collections.abc import Callable

import numpy as np

from rleval import trees
from rleval.datasets.dataset import Dataset
from rleval.errors import InputError
from rleval.trees import Array

_ROUNDING = 1e-5


def log_probabilities(
    prob: Array | None, logp: Array | None, actions: Array, place: Callable[[int], str]
) -> tuple[Array | None, tuple[str, ...]]:
    """One log-probability per row from either column, and any reasons to doubt them.

    Where both are logged the probability is used: writers that lack a logarithm fill that column with 0.
    """
    # A continuous action has a density, which may exceed 1.
    largest = np.inf if actions.dtype.kind == "f" else 1 + _ROUNDING
    if prob is None:
        if logp is not None:
            expected = "a finite number, and at most 0 for a discrete action"
            _refuse(~(np.isfinite(logp) & (logp <= np.log(largest))), "action_logp", logp, expected, place)
        return logp, ()
    underflowed = np.zeros(len(prob), bool) if logp is None else (prob < 1e-30) & (prob >= 0) & (logp < -69)
    valid = np.isfinite(prob) & (prob > 0) & (prob <= largest)
    expected = "above 0, and at most 1 for a discrete action. Logarithms belong in action_logp"
    _refuse(~(valid | underflowed), "action_prob", prob, expected, place)
    derived = np.log(np.where(underflowed, 1.0, prob.astype(float)))
    if logp is None:
        return derived, ()
    derived = np.where(underflowed, logp, derived)
    _refuse(~np.isfinite(derived), "action_logp", logp, "a finite number", place)
    conflicts = np.flatnonzero(~np.isclose(derived, logp, rtol=1e-3, atol=1e-2))
    if not conflicts.size:
        return derived, ()
    row = int(conflicts[0])
    return derived, (
        f"action_prob and action_logp conflict in {conflicts.size} of {len(prob)} rows, first at "
        f"{place(row)}: {prob[row]:g} against a logarithm of {logp[row]:g}. action_prob is used.",
    )


def _refuse(wrong: Array, column: str, values: Array, expected: str, place: Callable[[int], str]) -> None:
    if wrong.any():
        row = int(np.argmax(wrong))
        raise InputError(f"{place(row)}: {column} is {values[row]:g}, but must be {expected}.")


def impossible_certainty(dataset: Dataset) -> tuple[str, ...]:
    """A doubt if two different actions were each logged as certain in one state."""
    certain: dict[bytes, bytes] = {}
    for episode in dataset.with_unfinished:
        if episode.action_logp is None or (episode.actions.astype(float) % 1).any():
            continue
        steps = np.flatnonzero(np.abs(episode.action_logp) < 1e-9)
        if not steps.size:
            continue
        states = trees.flatten(trees.take(episode.observations, steps))
        if episode.action_masks is not None:
            states = trees.flatten((states, episode.action_masks[steps]))
        for state, action in zip(states, episode.actions[steps], strict=True):
            if certain.setdefault(state.tobytes(), action.tobytes()) != action.tobytes():
                return (
                    "The logged probabilities cannot be right: two different actions each have probability "
                    "1 in the same state. Log the probability under exploration, not the greedy one.",
                )
    return ()
