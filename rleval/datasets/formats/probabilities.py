"""Behaviour probabilities in logs that other tools wrote, as logarithms."""

from collections.abc import Callable

import numpy as np

from rleval.datasets.failures import CheckError, Failure, of_probabilities
from rleval.spaces.trees import Array

_ROUNDING = 1e-5


def log_probabilities(
    prob: Array | None, logp: Array | None, actions: Array, place: Callable[[int], str]
) -> tuple[Array | None, tuple[Failure, ...]]:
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
    if 1 < prob.max() <= 100 and prob.min() > 0:
        expected = "at most 1 for a discrete action. Divide percent by 100"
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
        of_probabilities(
            f"action_prob and action_logp conflict in {conflicts.size} of {len(prob)} rows, first at "
            f"{place(row)}: {prob[row]:g} against a logarithm of {logp[row]:g}. action_prob is used."
        ),
    )


def _refuse(wrong: Array, column: str, values: Array, expected: str, place: Callable[[int], str]) -> None:
    if wrong.any():
        row = int(np.argmax(wrong))
        raise CheckError(
            f"{place(row)}: {column} is {values[row]:g}, but must be {expected}.",
            "probabilities_match_actions",
        )
