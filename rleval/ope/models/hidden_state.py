"""Giving a model the history where the observation is not the whole state, and doubts where that fails."""

from collections.abc import Iterator
from typing import NamedTuple

from rleval.ope.models.choice import Models
from rleval.ope.models.clues import GLARING, SIGNIFICANT, Clue
from rleval.ope.models.history import Window
from rleval.ope.target import Target

WINDOWS = (Window(1, 0), Window(0, 1), Window(1, 1), Window(2, 0), Window(2, 2))
MISSED = 0.5
"""Fading means may miss this much again of what they change in the value."""

_HAS_MEMORY = "The target has a memory, which a Q-function of the observation and recent steps cannot follow."


class Remedy(NamedTuple):
    models: Models
    doubts: list[str]
    rival: Models | None = None
    share: float = 0.0
    """Of the distance to the rival's value, which the interval allows for."""


def confounding_doubts(models: Models) -> Iterator[str]:
    """Whether the logger went by a cause of the outcomes that the log lacks."""
    if found := [each for each in _significant(models) if each.source == "logged probabilities"]:
        yield (
            "The log is confounded: its probabilities vary within a state, and predict the "
            f"{found[0].outcome}. So the logger knew something that no model of the log does. Add that to "
            "the observation, or go by importance weights from the logged probabilities."
        )
    else:
        yield from unlogged_cause_doubts(models)


def unlogged_cause_doubts(models: Models) -> Iterator[str]:
    """A lasting cause of actions that no logged probability accounts for. It misleads the weights too."""
    if any(each.outcome == "action" for each in _significant(models)):
        yield (
            "The log may be confounded: earlier steps predict both the logger's action and its outcome, "
            "where the observation does not. Log what the logger saw, or its true probabilities."
        )


def remedy_for(models: Models) -> Remedy:
    """The models to use for a target without memory. They are the given ones if nothing helps."""
    return next(_remedies(models), None) or Remedy(models, _doubts(models))


def remedy_for_memory(models: Models, target: Target) -> Remedy:
    """The same for backups of a recurrent target, whose actions must follow from the model's state."""
    found = next((each for each in _remedies(models) if each.models.follows(target)), None)
    return found or Remedy(models, [*_doubts(models), _HAS_MEMORY])


def _of_outcomes(clues: list[Clue]) -> list[Clue]:
    """That the history predicts the logger's action is no fault by itself."""
    return [each for each in clues if each.outcome != "action"]


def _significant(models: Models) -> list[Clue]:
    found = [each for each in models.clues if each.chance < SIGNIFICANT]
    return found if _of_outcomes(found) else []


def _doubts(models: Models) -> list[str]:
    return list(confounding_doubts(models)) or [
        f"The observation is not the whole state: {each.source} predict the {each.outcome} where it does "
        "not, and this model cannot use them. Add what is missing to the observation."
        for each in _significant(models)[:1]
    ]


def _remedies(models: Models) -> Iterator[Remedy]:
    """The simplest first."""
    clues, is_confounded = _significant(models), any(confounding_doubts(models))
    if not clues:
        yield Remedy(models, [])
        wider = map(models.with_window, WINDOWS if models.table else ())
        yield from (Remedy(each, []) for each in wider if each)
    # Where the probabilities do not show it, no test could tell that a window has removed the confounding.
    elif models.table and not any(unlogged_cause_doubts(models)):
        yield from _windows_that_leave_no_clue(models)
    if not is_confounded and models.with_fading_means:
        yield Remedy(models.with_fading_means, [], models, MISSED)


def _windows_that_leave_no_clue(models: Models) -> Iterator[Remedy]:
    """A faint clue would vanish under any window, so its vanishing would prove nothing."""
    is_glaring = any(each.chance < GLARING for each in _of_outcomes(models.clues))
    for window in WINDOWS if is_glaring else ():
        if (wider := models.with_window(window)) and not _of_outcomes(wider.clues):
            deeper = models.with_window(window._replace(actions=window.actions + 1))
            yield Remedy(wider, [], deeper or models, 1.0 if deeper else MISSED)
