"""The successors of Humanoid and HumanoidStandup v2 and v3, whose contact forces were always 0.

A policy that was trained on those zeros has never seen real forces, and its statistics blow them up.
"""

from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator


def without_contact_forces(original: str, **kwargs: Any) -> Any:
    env: Any = load_env_creator(str(gymnasium.spec(original).entry_point))(**kwargs)
    simulate = env.do_simulation

    def do_simulation(control: Any, frames: int) -> None:
        simulate(control, frames)
        env.data.cfrc_ext[:] = 0

    env.do_simulation = do_simulation
    return env


for _name in ("Humanoid", "HumanoidStandup"):
    gymnasium.register(
        f"{_name}NoContact-v4",
        f"{__name__}:without_contact_forces",
        max_episode_steps=1000,
        kwargs={"original": f"{_name}-v4"},
    )
