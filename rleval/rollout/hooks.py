"""The user's hooks, and the view of an episode that they get."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from rleval.datasets.episode import Info
from rleval.envs.layers import Env
from rleval.metrics.values import as_number
from rleval.spaces.trees import Tree
from rleval.usercode import references
from rleval.usercode.variables import state_of


@dataclass(slots=True, eq=False)
class RunningEpisode:
    """What a hook's methods get. Episodes run side by side, so per-episode state belongs in `user_data`.

    Example:
        >>> import rleval
        >>> class CountPushes:
        ...     def on_episode_start(self, episode):
        ...         episode.metrics["pushes"] = 0
        ...
        ...     def on_episode_step(self, episode):
        ...         episode.metrics["pushes"] += episode.action
        >>> right = rleval.load_policy(lambda batch: [1] * len(batch), output="actions")
        >>> env = {"id": "CartPole-v1", "max_episode_steps": 5}
        >>> result = rleval.evaluate(right, env, duration=2, hooks=[CountPushes])
        >>> result.episodes["pushes"].tolist()
        [5.0, 5.0]
    """

    env: Env
    """The env that plays this episode, with its wrappers. A native vector env has none."""
    index: int
    """The episode's number, from 0."""
    seed: int | None
    """The seed that the env was reset with."""
    observation: Tree
    """The latest one: from the reset, or from the step just taken."""
    info: Info
    """The info that came with `observation`."""
    training: bool = False
    """Whether this episode is part of online training."""
    action: Any = None
    """The action just taken, or None after the reset."""
    reward: float = 0.0
    """The env's own reward for the step just taken."""
    length: int = 0
    """The number of steps taken so far."""
    terminated: bool = False
    """Whether the episode has reached a terminal state."""
    truncated: bool = False
    """Whether the episode has been cut short, as by a time limit."""
    user_data: dict[Any, Any] = field(default_factory=dict)
    """Yours, and new for each episode."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """Numbers to report for this episode."""
    rewards: dict[str, float] = field(default_factory=dict)
    """With several agents: what the step just taken gave each. `reward` is the sum over `seat`, and
    `observation`, `info` and `action` are dicts by agent."""
    seat: tuple[str, ...] = ()
    """With several agents: those whose rewards are the policy's."""
    opponent: str | None = None
    """The name of the policy that plays the others, if another does."""

    def reported(self) -> dict[str, float]:
        """Convert `metrics` to the numbers that are stored with the episode.

        Returns:
            Each metric as a float, by name.

        Example:
            >>> import rleval
            >>> rleval.RunningEpisode(None, 0, 0, None, {}, metrics={"crashed": True}).reported()
            {'crashed': 1.0}
        """
        return {
            str(name): as_number(value, f"the hook's metric {name!r}") for name, value in self.metrics.items()
        }


class Hooks:
    """The user's hooks. A class is instantiated anew for each evaluation; an object is used as it is."""

    def __init__(self, hooks: Iterable[Any]) -> None:
        self.objects = [hook() if inspect.isclass(hook) else hook for hook in map(references.resolve, hooks)]

        def methods(name: str) -> list[Any]:
            return [getattr(hook, name) for hook in self.objects if hasattr(hook, name)]

        self.start, self.step = methods("on_episode_start"), methods("on_episode_step")
        self.end, self.result = methods("on_episode_end"), methods("on_result")
        self.watch_episodes = bool(self.start or self.step or self.end)

    def state(self) -> object:
        """What `on_result` may read of its own hook and of the user's modules. It shows a tally."""
        owners = [getattr(each, "__self__", None) for each in self.result]
        attributes = repr([getattr(each, "__dict__", None) for each in owners])
        return owners and (attributes, state_of([list(_members(each)) for each in owners]))


def _members(hook: object) -> Iterator[object]:
    """Those of its classes. A copy of a method is pickled with the globals that it names."""
    for kind in type(hook).__mro__[:-1]:
        for name, member in vars(kind).copy().items():
            member = inspect.unwrap(member) if hasattr(type(member), "__get__") else member
            if name.startswith(("__", "_abc_", "on_episode_")):
                continue
            if isinstance(member, FunctionType):
                member = FunctionType(member.__code__, member.__globals__, closure=member.__closure__)
            yield member
