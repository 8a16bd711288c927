"""A policy: a model, and what its output means."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, assert_never

from rleval import spaces
from rleval.config.env import EnvConfig
from rleval.config.fields import Device, Mode, Output, keywords_of
from rleval.errors import InputError
from rleval.policies.distributions import Categorical, Certain, Distribution, Gaussian, Mixture
from rleval.policies.outputs import ActionReader, as_array
from rleval.runtime import notices
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree


class Model(Protocol):
    """Any function of a batch of observations. With a parameter `masks` it gets the action masks too.

    A model may also have `unmet_need(what, space)`, which describes the "observations" or "actions" that it
    needs if `space` does not fit, and `ready_to_act(mode)`, which returns the model to call in that mode.
    """

    def __call__(self, observations: Tree, /) -> Any: ...


class RecurrentModel(Protocol):
    """A model with memory. States are arrays, or dicts or tuples of them, batched along the first axis."""

    def initial_state(self) -> Tree:
        """The state of one episode at its start, with no batch axis."""

    def __call__(self, observations: Tree, state: Tree, /) -> tuple[Any, Tree]:
        """The outputs and the next states."""


@dataclass(frozen=True, eq=False)
class Policy:
    """A model, and what its output means. `collect`, `evaluate` and `estimate` take one.

    `load_policy` makes one from a file or from code. Build one yourself to state its name or its spaces.

    Args:
        model: A function of a batch of observations. If it has a parameter `masks`, it also gets the action
            masks. A recurrent model has a method `initial_state()`, is called with the observations and the
            states, and returns the outputs and the next states.
        output: What the model returns: `probs`, `logits`, `q_values`, `actions`, `gaussian` or
            `squashed_gaussian`.
        name: What results and messages call it.
        temperature: Divides logits, Q-values or log-probabilities before the softmax.
        observation_space: The observations that it was made for, if known. Any others are refused.
        action_space: The actions that it was made for, if known. Any others are refused.
        trained_on: The fingerprints of the episodes that it is known to have been trained on.
        env: The env that it was trained with, where its files say so, as those of the RL Zoo do.

    Example:
        >>> import numpy as np
        >>> import rleval
        >>> coin = rleval.Policy(lambda observations: np.full((len(observations), 2), 0.5), "probs", "coin")
        >>> coin
        Policy('coin', output='probs')
        >>> len(rleval.collect(coin, "CartPole-v1", duration=3))
        3
    """

    model: Model | RecurrentModel
    output: Output
    name: str = "policy"
    temperature: float = 1.0
    observation_space: Space | None = None
    action_space: Space | None = None
    trained_on: frozenset[str] = frozenset()
    env: EnvConfig | None = None

    def __repr__(self) -> str:
        return f"Policy({self.name!r}, output={self.output!r})"

    @property
    def is_recurrent(self) -> bool:
        """Whether the model carries a state from one step to the next."""
        return hasattr(self.model, "initial_state")

    def check_fit(self, observation_space: Space | None, action_space: Space | None, other: str) -> None:
        """Refuse an env or a log that this policy was not made for.

        Args:
            observation_space: That of the env or the log. None is not checked.
            action_space: That of the env or the log. None is not checked.
            other: What the message calls the env or the log.

        Raises:
            InputError: A space does not fit.
        """
        pairs = {
            "observations": (self.observation_space, observation_space),
            "actions": (self.action_space, action_space),
        }
        for what, (mine, theirs) in pairs.items():
            if theirs is not None and (need := self._unmet_need(what, mine, theirs)):
                raise InputError(
                    f"The policy {self.name} is for {what} {need}, but the {other} has {theirs}."
                )

    def _unmet_need(self, what: str, mine: Space | None, theirs: Space) -> str | None:
        if mine is None:  # A model that suits several spaces, or knows only shapes, judges for itself.
            return self.model.unmet_need(what, theirs) if hasattr(self.model, "unmet_need") else None
        same = spaces.same_actions if what == "actions" else spaces.same_layout
        return None if same(mine, theirs) else f"in {mine}"


class Actor:
    """Turns a policy's outputs into distributions over the actions of one space, greedy or sampling."""

    def __init__(self, policy: Policy, action_space: Space, mode: Mode, epsilon: float = 0.0) -> None:
        self._model: Any = policy.model
        if hasattr(self._model, "ready_to_act"):
            self._model = self._model.ready_to_act(mode)
        self._reader = ActionReader(policy.output, action_space, policy.temperature)
        self._takes_masks = takes_masks(policy.model)
        self._is_recurrent, self._mode, self._epsilon = policy.is_recurrent, mode, epsilon

    def initial_state(self) -> Tree | None:
        if not self._is_recurrent:
            return None
        return trees.apply(lambda part: as_array(part).copy(), self._model.initial_state())

    def initial_states(self, count: int) -> Tree | None:
        return trees.stack([self.initial_state() for _ in range(count)]) if self._is_recurrent else None

    def read(
        self, observations: Tree, state: Tree | None, masks: Array | None
    ) -> tuple[Categorical | Gaussian | Certain, Tree]:
        """The model's own distribution for a batch, before mode and epsilon, and the next states."""
        rows = trees.count(observations)
        extra = {"masks": masks} if self._takes_masks else {}
        if self._is_recurrent:
            returned, state = self._model(observations, state, **extra)
            state = trees.apply(lambda part: as_array(part).copy(), state)
            if any(leaf.shape[:1] != (rows,) for leaf in trees.leaves(state)):
                raise InputError(
                    f"the policy's next state needs a first axis of {rows}, a row per observation"
                )
        else:
            returned = self._model(observations, **extra)
        return self._reader.read(returned, rows, masks), state

    def __call__(
        self, observations: Tree, state: Tree | None, masks: Array | None
    ) -> tuple[Distribution, Tree]:
        """The distribution that actions are drawn from, and the next states."""
        read, state = self.read(observations, state, masks)
        choices: Distribution
        match self._mode:
            case "greedy":
                choices = Certain(read.most_likely())
            case "sample":
                choices = read
            case _:
                assert_never(self._mode)
        if self._epsilon:
            choices = Mixture(choices, self._reader.uniform(trees.count(observations), masks), self._epsilon)
        return choices, state


def takes_masks(function: Any) -> bool:
    with suppress(ValueError, TypeError):  # Functions written in C may have no signature.
        return "masks" in keywords_of(function)
    return False


def warn_cannot_move(name: str, device: Device | None) -> None:
    """For a policy whose network, if it has one, is out of rleval's reach."""
    if device not in (None, "cpu", "auto"):
        notices.warn(f"device: rleval cannot move {name}, so it computes where its own code puts it.")
