"""PettingZoo's envs, parallel and turn-based. PettingZoo itself is never imported."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.spaces import Dict

from rleval.errors import InputError, brief


def is_game(env: object) -> bool:
    """Whoever made such an env has imported PettingZoo."""
    module = sys.modules.get("pettingzoo.utils.env")
    return module is not None and isinstance(env, module.AECEnv | module.ParallelEnv)


def apart(observation: Any, info: Mapping[Any, Any], *, sees_dicts: bool) -> tuple[Any, Any]:
    """What an agent's space describes, and its action mask. The space may leave the mask out."""
    mask = info.get("action_mask")
    if not (isinstance(observation, dict) and "action_mask" in observation):
        return observation, mask
    mask = observation["action_mask"] if mask is None else mask
    return observation if sees_dicts else observation["observation"], mask


class Game(gymnasium.Env[Any, Any]):
    """Lets an env of several agents be made, described, drawn and closed as any other is.

    Its spaces are Dicts by agent. `rollout.multiagent` steps the `env` within.
    """

    def __init__(self, env: Any, limit: int | None, name: str, *, obeys_masks: bool = True) -> None:
        self.env, self.limit, self.obeys_masks = env, limit, obeys_masks
        self.faults: Mapping[str, Callable[[], Any]] = {}
        """For each agent that `perturb` applies to, what makes its `Faults` for an episode."""
        self.has_turns = isinstance(env, sys.modules["pettingzoo.utils.env"].AECEnv)
        if not (agents := list(getattr(env, "possible_agents", ()))):
            raise InputError(
                f"{name} has no `possible_agents`. List there every agent that may appear, so that each can "
                "be given a policy."
            )
        self.ids = {str(agent): agent for agent in agents}
        """What the env calls each agent, by its name."""
        if len(self.ids) < len(agents):
            raise InputError(f"Two agents of {name} have the same name: {brief(agents)}.")
        self.observation_space: Dict = Dict([(str(each), env.observation_space(each)) for each in agents])
        self.action_space: Dict = Dict([(str(each), env.action_space(each)) for each in agents])
        self.metadata, self.render_mode = getattr(env, "metadata", {}), getattr(env, "render_mode", None)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """The observations and the infos by agent. A turn-based env has none until it is asked."""
        returned = (
            self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        )
        if self.has_turns:
            return {}, {}
        if not isinstance(returned, tuple) or len(returned) != 2 or not isinstance(returned[0], Mapping):
            raise InputError(f"reset returned {brief(returned)}, not PettingZoo's (observations, infos)")
        return returned[0], returned[1] or {}

    def beneath_guards(self) -> Any:
        """The env within PettingZoo's own guards, for a caller that steps in order and takes only allowed
        actions. They then do nothing, and take half of a board game's time."""
        guards = sys.modules.get("pettingzoo.utils.wrappers")
        names = ["OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"]
        names += ["TerminateIllegalWrapper"] * self.obeys_masks
        env, kinds = self.env, [getattr(guards, name, None) for name in names]
        while type(env) in kinds and not vars(env).keys() & {"step", "observe", "last"}:
            env = env.env
        return env

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
