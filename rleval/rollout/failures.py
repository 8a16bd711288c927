"""Errors that name the episode, its seed and the step."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from rleval import trees
from rleval.errors import InputError, RlevalError, explain
from rleval.policies.policy import Actor
from rleval.rollout.watchdog import Watchdog
from rleval.trees import Tree

_UNTIMED = nullcontext()


def charging(watchdog: Watchdog | None, index: int, seed: int, step: int) -> AbstractContextManager[None]:
    """Counts time against an episode, if there is a limit."""
    return watchdog.charging(index, seed, step) if watchdog else _UNTIMED


def failure(index: int, seed: int, when: str, error: Exception) -> RlevalError:
    kind = InputError if isinstance(error, InputError) else RlevalError
    return kind(f"Episode {index} (seed {seed}), {when}: {explain(error)}")


def blame_policy(
    actor: Actor, inputs: tuple[Tree, Tree, Tree], episodes: Iterable[tuple[int, int, int]], error: Exception
) -> RlevalError:
    """Find the episode that a batched call failed on, by asking for each alone.

    `inputs` are the call's observations, state and masks. `episodes` has each row's number, seed and step.
    """
    for row, (index, seed, step) in enumerate(episodes):
        try:
            actor(*(None if each is None else trees.take(each, slice(row, row + 1)) for each in inputs))
        except Exception:
            return failure(index, seed, f"choosing step {step}", error)
    rows = trees.count(inputs[0])
    return InputError(f"The policy takes one observation, but fails on a batch of {rows}: {explain(error)}")
