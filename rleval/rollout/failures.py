"""Errors that name the episode, its seed and the step."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from rleval.errors import InputError, RlevalError, explain
from rleval.policies.policy import Actor
from rleval.rollout.checks.findings import Cause
from rleval.rollout.checks.policy_checks import CheckedActor
from rleval.spaces import trees
from rleval.spaces.trees import Tree
from rleval.usercode.own_code import raised_at
from rleval.workers.retries import EpisodeError
from rleval.workers.watchdog import Watchdog

IF_SHARED = ". If the env's instances share a simulator, set `envs_per_worker: 1`."
_UNTIMED = nullcontext()


def timing(watchdog: Watchdog | None, index: int, seed: int, step: int) -> AbstractContextManager[None]:
    """Counts time against an episode, if there is a limit."""
    return watchdog.timing(index, seed, step) if watchdog else _UNTIMED


def timing_replay(watchdog: Watchdog | None, index: int, seed: int) -> AbstractContextManager[None]:
    return watchdog.timing_replay(index, seed) if watchdog else _UNTIMED


def failure(index: int, seed: int, when: str, error: Exception, hint: str = "") -> RlevalError:
    message = f"Episode {index} (seed {seed}), {when}: {explain(error)}{raised_at(error)}{hint}"
    return InputError(message) if isinstance(error, InputError) else EpisodeError(message, index)


def policy_failure(
    actor: Actor,
    inputs: tuple[Tree, Tree, Tree],
    episodes: Iterable[tuple[int, int, int]],
    error: Exception,
    doing: Sequence[str] = (),
) -> RlevalError:
    """Find the episode that a batched call failed on, by asking for each alone.

    `inputs` are the call's observations, state and masks. `episodes` has each row's number, seed and step.
    With several agents, `doing` says for each row who was choosing.
    """
    # A memory with a row for each env fails as soon as the batch shrinks.
    for finding in actor.findings() if isinstance(actor, CheckedActor) else ():
        if finding.cause is Cause.MEMORY:
            return InputError(f"{explain(error)}{raised_at(error)}. {finding}")
    for row, (index, seed, step) in enumerate(episodes):
        try:
            actor(*(None if each is None else trees.take(each, slice(row, row + 1)) for each in inputs))
        except Exception:
            shapes = trees.apply(np.shape, inputs[0])
            is_at_once = not (index or step or isinstance(error, RlevalError))
            hint = f". A policy gets a batch of observations, here of shape {shapes}." if is_at_once else ""
            return failure(index, seed, f"{doing[row] if doing else 'choosing'} step {step}", error, hint)
    rows = trees.count(inputs[0])
    return InputError(f"The policy takes one observation, but fails on a batch of {rows}: {explain(error)}")
