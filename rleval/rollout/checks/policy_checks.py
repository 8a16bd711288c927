"""Whether a policy's answer is a function of one observation, and of the state that it declares."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import cycle, islice
from typing import NamedTuple, assert_never

import numpy as np

from rleval.config.fields import Mode
from rleval.datasets.episode import Episode, mask_filler
from rleval.policies.distributions import Categorical, Certain, Gaussian
from rleval.policies.policy import Actor, Policy
from rleval.rollout.checks.findings import Cause, Finding
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree
from rleval.usercode.variables import state_of

Timer = Callable[[], AbstractContextManager[None]]
"""Gives what is done inside it the time limit of an episode."""

_CALLS_KEPT = frozenset({1, 2, 7, 40, 250})
_FEWEST_ASKED, _MOST_ASKED = 3, 12
_EPISODES_ASKED, _STEPS_ASKED, _ROWS_ASKED = 16, 7, 8
_ROUNDING = 1e-3


class _Call(NamedTuple):
    inputs: tuple[Tree, Tree | None, Array | None]
    outputs: Array
    """A row of numbers for each observation."""


class CheckedActor(Actor):
    """An actor that keeps a few of its calls, to repeat them later and in another order.

    Each batch keeps its shape, so that a network rounds as it did.
    """

    def __init__(self, policy: Policy, action_space: Space, mode: Mode, epsilon: float = 0.0) -> None:
        super().__init__(policy, action_space, mode, epsilon)
        self._policy, self._calls = policy, 0
        self._kept: list[_Call] = []

    def read(
        self, observations: Tree, state: Tree | None, masks: Array | None
    ) -> tuple[Categorical | Gaussian | Certain, Tree]:
        self._calls += 1
        if self._calls not in _CALLS_KEPT:
            return super().read(observations, state, masks)
        inputs = copy.deepcopy((observations, state, masks))
        output, state = super().read(observations, state, masks)
        self._kept.append(_Call(inputs, _numbers(output)))
        return output, state

    def findings(self, timer: Timer = nullcontext) -> list[Finding]:
        cause = None
        twice = cycle([each for each in reversed(self._kept) for _ in range(2)])
        asked = islice(twice, int(np.clip(self._calls + 1, _FEWEST_ASKED, _MOST_ASKED)))
        if not all(self._answers_same(each, timer) for each in asked):
            cause = self._why_it_varies(timer)
        elif self._kept and not self._answers_same(_spliced(self._kept), timer):
            cause = Cause.MIXES_ROWS
        return [Finding(cause, self._policy.name)] if cause else []

    def _answers_same(self, call: _Call, timer: Timer) -> bool:
        with timer():
            try:
                again = _numbers(super().read(*copy.deepcopy(call.inputs))[0])
            except Exception:  # It did not fail the first time.
                return False
        slack = _ROUNDING * (1 + np.abs(again)) if again.dtype.kind == "f" else 0
        return bool((np.abs(again.astype(float) - call.outputs) <= slack).all())

    def _why_it_varies(self, timer: Timer) -> Cause:
        """Random generators do not count as state."""
        before = state_of(self._policy.model)
        for call in self._kept * 2:
            self._answers_same(call, timer)
            if state_of(self._policy.model) != before:
                return Cause.MEMORY
        return Cause.UNSTEADY if any(each.is_partial for each in before.values()) else Cause.OWN_DRAWS


def findings_on_log(
    policy: Policy, episodes: Sequence[Episode], space: Space, most_rows: int
) -> list[Finding]:
    """The same checks, on a few small batches of logged steps."""
    actor, chosen = CheckedActor(policy, space, "sample"), episodes[:_EPISODES_ASKED]
    masks_of = mask_filler(chosen)
    steps = [(each, step) for each in chosen for step in range(min(len(each), _STEPS_ASKED))]
    rows = min(most_rows, _ROWS_ASKED)
    for places in np.random.default_rng(0).integers(len(steps), size=(_STEPS_ASKED, rows)):
        asked = [steps[place] for place in places]
        masks = [found[step] for each, step in asked if (found := masks_of(each)) is not None]
        observations = trees.stack([trees.take(each.observations, step) for each, step in asked])
        actor.read(observations, actor.initial_states(rows), np.array(masks) if masks else None)
    return actor.findings()


def _spliced(kept: list[_Call]) -> _Call:
    """The first call, with half of its rows taken from a call that got another answer."""
    first = kept[0]
    alike = [each for each in kept if (each.inputs[2] is None) == (first.inputs[2] is None)]
    other = next((each for each in alike if not np.allclose(each.outputs[0], first.outputs[0])), alike[-1])
    count = len(first.outputs)
    theirs, own = np.arange(count // 2) % len(other.outputs), np.arange(count // 2, count)[::-1]

    def joined(of_other: Tree, of_first: Tree) -> Tree:
        if of_first is None:
            return None
        return trees.concatenate([trees.take(of_other, theirs), trees.take(of_first, own)])

    observations, state, masks = map(joined, other.inputs, first.inputs)
    return _Call((observations, state, masks), joined(other.outputs, first.outputs))


def _numbers(output: Categorical | Gaussian | Certain) -> Array:
    match output:
        case Categorical():
            return trees.flatten(np.exp(output.scores - output.scores.max(axis=2, keepdims=True)))
        case Gaussian():
            return trees.flatten((output.mean, output.std))
        case Certain():
            return trees.flatten(output.actions)
        case _:
            assert_never(output)
