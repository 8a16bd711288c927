"""What rleval assumes of a policy and an env, and what it says and does where that does not hold.

Every evaluation runs the checks once: `policy_checks` and `env_checks` have them.
"""

from enum import Enum
from typing import NamedTuple

_COUNT_AS_ONE = "Every figure is for that luck alone, and equal episodes count as one."
_USE_THE_SEED = "Call super().reset(seed=seed), and draw only from self.np_random."


class Cause(Enum):
    MEMORY = (
        "The policy {name} has a hidden memory: it answered otherwise when it was asked again, and its state "
        "had changed. What it remembers passes from one episode to the next. To declare it, give the policy "
        "`initial_state(self)`, and have `__call__(self, observations, state)` return (outputs, next state)."
    )
    UNSTEADY = (
        "The policy {name} answered otherwise when it was asked again, so it has a hidden memory or draws "
        "its own random numbers. To be random, give probabilities. To remember, give it "
        "`initial_state(self)`, and have `__call__(self, observations, state)` return (outputs, next "
        "state)."
    )
    OWN_DRAWS = (
        "The policy {name} draws its own random numbers: it gave other actions for the same observations. "
        "Results will not repeat, and the logged probabilities are wrong. Each block on a worker gets a new "
        "copy of it, which may draw the same numbers again and make the intervals too narrow. To be random, "
        "give probabilities; to remember, use `initial_state`."
    )
    MIXES_ROWS = (
        "What the policy {name} answers for one observation depends on the others in its batch. It must "
        "treat each row alone: look for `observations[0]`, a mean over the batch, or batch norm in training "
        "mode."
    )
    LEARNING_WRAPPER = (
        "The wrapper {detail} of {name} learns its statistics as it goes, in each new env, and so lacks "
        "those that the policy was trained with. Load them into its `obs_rms` and set `update_running_mean "
        "= False`, or normalise inside the policy."
    )
    SHARED_SIMULATOR = (
        "The instances of the env {name} share state, such as a simulator or a global random generator: an "
        "episode goes otherwise when another is played beside it."
    )
    OUTSIDE_STATE = (
        "The env {name} changes state outside its instance{detail}, and new instances do not repeat an "
        "episode. Keep all state on `self`, and set it anew in `reset`."
    )
    IGNORES_SEED = (
        "The env {name} ignores its seed: the same seed and actions gave another episode. Results will not "
        f"repeat, and policies do not meet the same episodes. {_USE_THE_SEED}"
    )
    OWN_SEED = (
        "The env {name} ignores its seed: every new instance starts the generator `{detail}` at the same "
        f"point. {_COUNT_AS_ONE} {_USE_THE_SEED}"
    )
    OVERRIDES_SEED = (
        "The env {name} overrides its seed: every reset puts the generator `{detail}` to the same fixed "
        f"point. {_COUNT_AS_ONE} Pass the `seed` of `reset` on, through every wrapper."
    )
    RANDOM_INSTANCES = (
        "The env {name} is built at random: an instance repeats its own episodes, but a new one gives "
        "others. Results will not repeat, and policies do not meet the same episodes. Draw in `reset`, from "
        "self.np_random, and not in the constructor."
    )
    CARRIES_OVER = (
        "The env {name} keeps state from one episode to the next{detail}: an episode goes otherwise on an "
        "instance that has played before. Results then depend on the block settings. Set all state anew in "
        "`reset`."
    )
    SAME_SERIES = (
        "The env {name} keeps state from one episode to the next{detail}, and its seed makes no difference, "
        "so every new instance starts on the same series of episodes. Equal episodes count as one. Choose "
        "the episode in `reset`, with self.np_random."
    )
    SAME_ROUNDS = (
        "The vector env of {name} ignores its seed: its sub-envs play the same episodes whatever it is "
        f"given. {_COUNT_AS_ONE} Seed its generators in `reset`."
    )
    REWARDS_DISAGREE = (
        "The env {name} tells of other rewards in `last()` than in `rewards`: {detail}. The returns are "
        "those of `last()`. Each `step` must set the mover's `_cumulative_rewards` to 0, set `rewards` anew "
        "for all agents, and call `_accumulate_rewards()`."
    )
    UNEXPLAINED = (
        "An episode of the env {name} went otherwise when it was played again, though new instances repeat "
        "it. The env may take a rare event from outside its seed, or its instances may share state."
    )


class Finding(NamedTuple):
    cause: Cause
    name: str
    """The policy's or the env's."""
    detail: str = ""

    def __str__(self) -> str:
        return self.cause.value.format(name=self.name, detail=self.detail)

    @property
    def mixes_episodes(self) -> bool:
        """Whether episodes that are played side by side would affect each other."""
        return self.cause in (
            Cause.MEMORY,
            Cause.UNSTEADY,
            Cause.MIXES_ROWS,
            Cause.SHARED_SIMULATOR,
            Cause.OUTSIDE_STATE,
            Cause.UNEXPLAINED,
        )

    @property
    def repeats_episodes(self) -> bool:
        """Whether episodes with different seeds may be copies of each other."""
        return self.cause in (Cause.OWN_SEED, Cause.OVERRIDES_SEED, Cause.SAME_SERIES, Cause.SAME_ROUNDS)
