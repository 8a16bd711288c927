"""What all the blocks of one evaluation share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rleval.config.fields import Mode
from rleval.config.scenarios import Scenario
from rleval.datasets.episode import MAY_BE_LEFT_OUT
from rleval.envs.making import EnvFacts, EnvMaker
from rleval.errors import InputError
from rleval.policies.policy import Actor, Policy
from rleval.rollout.checks.policy_checks import CheckedActor
from rleval.rollout.hooks import Hooks
from rleval.rollout.multiagent.lineup import Lineup
from rleval.rollout.seeds import NoiseKey


@dataclass(frozen=True)
class Job:
    policy: Policy
    make_env: EnvMaker
    hooks: Hooks
    mode: Mode
    epsilon: float
    seed: int
    envs: int
    episodes: range
    """The numbers of all its episodes. The block with the first of them checks the env."""
    step_budget: int | None
    """No episode is started once the block has taken this many steps."""
    timeout: float | None
    """The seconds that an episode may take."""
    keep: tuple[str, ...] = MAY_BE_LEFT_OUT
    noise: Sequence[NoiseKey] = ()
    """For episodes that the user chose, the action noise of each."""
    cap: int | None = None
    """Where episodes are cut, if sooner than the env would."""
    scenarios: Sequence[Scenario] = ()
    """For named scenarios, which each episode is."""
    lineup: Lineup = field(default_factory=lambda: Lineup((), {}, "greedy"))
    has_stated_envs: bool = False
    """Whether `envs` is the user's choice."""
    renews_envs: bool = False
    """Whether each game of several agents gets a new env, as a used one would keep something of the last."""

    def noise_of(self, index: int) -> NoiseKey:
        return self.noise[index] if self.noise else (self.seed, index)

    def actor(self, facts: EnvFacts, episodes: range) -> Actor:
        """For an env of a single agent."""
        if self.lineup.is_stated:
            raise InputError(f"agents: {self.make_env.name} has a single agent. Leave this setting out.")
        self.policy.check_fit(facts.observation_space, facts.action_space, "env")
        return self.kind_of_actor(episodes)(self.policy, facts.action_space, self.mode, self.epsilon)

    def kind_of_actor(self, episodes: range) -> type[Actor]:
        """The policy is checked early where a memory would mix episodes, and else when it can do no harm."""
        checked_at = self.episodes[-1 if self.envs == 1 and not self.step_budget else 0]
        return CheckedActor if checked_at in episodes else Actor
