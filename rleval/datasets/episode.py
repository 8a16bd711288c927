"""One episode, with everything that happened in it."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from rleval.errors import InputError
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

Info = dict[Any, Any]

MAY_BE_LEFT_OUT = ("observations", "infos")


class LeftOut:
    """Stands for a field that `keep` left out. Whatever tries to use it gets an error that says so."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name} left out>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"The {self._name} of these episodes were not kept. Play them again with `{self._name}` in "
            "`evaluate.keep`."
        )

    __array__ = __getitem__ = __iter__ = __len__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


class ByAgent(LeftOut):
    """Stands for a field that each agent of an episode has for itself."""

    def __repr__(self) -> str:
        return f"<{self._name} by agent>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"These episodes have several agents, each with its own {self._name}. Use "
            f"`episode.agents[name].{self._name}`, or `dataset.of_agent(name)` for one agent's log."
        )

    __array__ = __getitem__ = __iter__ = __len__ = _refuse


@dataclass(eq=False, repr=False, kw_only=True)
class Episode:
    """One episode of T steps, built from keywords: the attributes below. `len(episode)` is T.

    `actions[t]` was taken on `observations[t]`, and returned `rewards[t]` and `infos[t]`. With several
    agents, observations and actions are under `agents`, `rewards` are those of `seat`, and infos by agent.

    Example:
        >>> import rleval
        >>> episode = rleval.Episode(observations=[0, 1, 2], actions=[1, 0], rewards=[1, 4], terminated=True)
        >>> len(episode), episode.total_reward, episode.discounted_return(0.5)
        (2, 5.0, 3.0)
    """

    observations: Tree
    """T+1 rows. For a Dict or Tuple space, a dict or tuple of such arrays."""
    actions: Array
    """T rows."""
    rewards: Array
    """The env's own rewards, before any wrapper."""
    terminated: bool = False
    """Whether the last step reached a terminal state."""
    truncated: bool = False
    """Whether the episode was cut short, as by a time limit."""
    action_logp: Array | None = None
    """The behaviour policy's log-probability of each action; for continuous ones, its log-density."""
    infos: list[Info] = field(default_factory=list)
    """The info that each step returned."""
    reset_info: Info = field(default_factory=dict)
    """The info that `reset` returned."""
    seed: int | None = None
    """The seed that the env was reset with."""
    noise: tuple[int, int] | None = None
    """Where rleval drew the actions: the seed and the index of the random numbers that it drew them with."""
    options: dict[str, Any] | None = None
    """The `options` that the env was reset with."""
    scenario: str | None = None
    """The name of the scenario that it is. Such an episode was selected, so it enters no interval."""
    id: str | None = None
    """What the log that it came from calls this episode."""
    action_masks: Array | None = None
    """For each step, which actions were allowed."""
    wrapped_rewards: Array | None = None
    """The rewards after the wrappers, where those change them."""
    point_mass: Array | None = None
    """For continuous actions, the steps whose `action_logp` is a probability, not a density: a
    deterministic action, or one clipped to its bounds. None where a log does not tell them apart."""
    metrics: dict[str, float] = field(default_factory=dict)
    """What the hooks reported."""
    agents: "dict[str, Episode] | None" = None
    """With several agents: the own episode of each that made a move, with a step for each of its moves."""
    returns: dict[str, float] | None = None
    """With several agents: the return of each that was there, even if it made no move."""
    seat: tuple[str, ...] = ()
    """With several agents: those whose rewards are the policy's."""
    opponent: str | None = None
    """The name of the policy that played the others, if another did."""
    turns: Array | None = None
    """For one of several agents: the step of the whole episode at which it made each move."""

    def __post_init__(self) -> None:
        self.rewards = np.asarray(self.rewards, dtype=np.float64)
        self.terminated, self.truncated = bool(self.terminated), bool(self.truncated)
        if self.rewards.ndim != 1 or not self.rewards.size:
            raise InputError(
                f"An episode needs one reward per step, not an array of shape {self.rewards.shape}."
            )
        steps = len(self.rewards)
        if not isinstance(self.actions, ByAgent):
            self.actions = np.asarray(self.actions)
            _check_count("actions", self.actions, steps)
        if not isinstance(self.infos, LeftOut):
            self.infos = list(self.infos) or [{} for _ in range(steps)]
            _check_count("infos", self.infos, steps)
        for name, dtype in OPTIONAL_STEP_ARRAYS.items():
            if (given := getattr(self, name)) is not None:
                setattr(self, name, values := np.asarray(given, dtype))
                _check_count(name, values, steps)

        def checked(leaf: Any) -> Array:
            if (rows := np.asarray(leaf)).shape[:1] != (steps + 1,):
                raise InputError(
                    f"An episode of {steps} steps needs {steps + 1} observations, the last included."
                )
            return rows

        if not isinstance(self.observations, LeftOut):
            self.observations = trees.apply(checked, self.observations)

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Episode(length={len(self)}, return={self.total_reward:g}, seed={self.seed})"

    @property
    def ended(self) -> bool:
        """Whether it terminated or was truncated."""
        return self.terminated or self.truncated

    @property
    def total_reward(self) -> float:
        """The undiscounted return."""
        return math.fsum(self.rewards.tolist())

    @property
    def moves(self) -> list[dict[str, Any]]:
        """With several agents: for each step, the action of each agent that made one."""
        moves: list[dict[str, Any]] = [{} for _ in range(len(self))]
        for name, own in (self.agents or {}).items():
            for turn, action in zip(np.asarray(own.turns).tolist(), own.actions, strict=True):
                moves[turn][name] = action
        return moves

    def discounted_return(self, gamma: float) -> float:
        """Compute the sum of `gamma**t * rewards[t]`. Each of several agents counts its own moves for `t`.

        Args:
            gamma: The discount.

        Returns:
            The discounted return.
        """
        if agents := self.agents:
            returns = self.returns or {}
            return math.fsum(
                agents[name].discounted_return(gamma) if name in agents else returns.get(name, 0.0)
                for name in self.seat
            )
        steps = len(rewards := self.rewards)
        return math.fsum((rewards * _discounts(gamma, steps.bit_length())[:steps]).tolist())

    def has(self, name: str) -> bool:
        """Tell whether a field was kept. Using one that an evaluation's `keep` left out is an error.

        Args:
            name: `observations` or `infos`.

        Returns:
            True if it was kept.
        """
        return not isinstance(vars(self).get(name), LeftOut)  # Not getattr, which may read them from disk.

    def keeping(self, keep: Collection[str]) -> "Episode":
        """Drop the observations, the infos or both, to save memory.

        Args:
            keep: Which of `observations` and `infos` to keep.

        Returns:
            The episode without the others.
        """
        changes: dict[str, Any] = {name: LeftOut(name) for name in MAY_BE_LEFT_OUT if name not in keep}
        if changes and self.agents:
            changes.pop("observations", None)
            changes["agents"] = {name: own.keeping(keep) for name, own in self.agents.items()}
        return replace(self, **changes) if changes else self

    @property
    def fingerprint(self) -> str:
        """Identifies this episode wherever it is stored, and whatever spaces it is fitted to.

        One that was assigned holds until the episode is changed.
        """
        content = self._content()
        assigned: str = getattr(self, "_assigned", "")
        return assigned.removeprefix(content) if assigned.startswith(content) else content

    @fingerprint.setter
    def fingerprint(self, fingerprint: str) -> None:
        content = self._content()
        self._assigned = "" if fingerprint == content else content + fingerprint

    def _content(self) -> str:
        return content_digest(self.seed, self.id, arrays_of(self))


def arrays_of(episode: Episode) -> Iterator[Array]:
    """What was seen, done and earned."""
    if agents := episode.agents:
        yield np.array(repr((episode.seat, episode.opponent, episode.returns)))
        for own in agents.values():
            yield from (*arrays_of(own), np.asarray(own.turns))
    else:
        yield from trees.leaves(episode.observations) if episode.has("observations") else ()
        yield episode.actions
    yield episode.rewards


def content_digest(seed: int | None, name: str | None, arrays: Iterable[Array]) -> str:
    digest = hashlib.blake2b(repr((seed, name)).encode(), digest_size=8)
    for array in arrays:
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()


def _check_count(name: str, values: Sized, steps: int) -> None:
    if len(values) != steps:
        raise InputError(f"An episode with {steps} rewards has {len(values)} {name}.")


def mask_filler(episodes: Iterable[Episode]) -> Callable[[Episode], Array | None]:
    """Gives an episode's masks. Where only some of these episodes have any, the others allow everything."""
    known = next((each.action_masks for each in episodes if each.action_masks is not None), None)
    if known is None:
        return lambda _: None
    shape = known.shape[1:]
    return lambda each: np.ones((len(each), *shape), bool) if each.action_masks is None else each.action_masks


@lru_cache(maxsize=32)
def _discounts(gamma: float, bits: int) -> Array:
    return np.asarray(gamma ** np.arange(2**bits))


OPTIONAL_STEP_ARRAYS: dict[str, type] = {
    "action_logp": float,
    "action_masks": bool,
    "wrapped_rewards": float,
    "point_mass": bool,
    "turns": np.int64,
}
