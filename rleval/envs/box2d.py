"""Gymnasium's BipedalWalker keeps its Box2D world, so its contacts depend on earlier episodes."""

import functools
from typing import Any

from rleval.envs.layers import Env


def renew_world_at_resets(env: Env) -> None:
    """As Gymnasium's LunarLander does for itself. An episode is then a function of its seed."""
    walker: Any = env.unwrapped
    if type(walker).__module__ != "gymnasium.envs.box2d.bipedal_walker":
        return
    reset = walker.reset

    @functools.wraps(reset)
    def in_a_new_world(**options: Any) -> Any:
        walker._destroy()
        walker.world = type(walker.world)(gravity=walker.world.gravity)
        return reset(**options)

    walker.reset = in_a_new_world
