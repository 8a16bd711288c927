"""The gate as one function, with no server."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.config.agents import AgentsConfig
from rleval.config.base import checked_options
from rleval.config.execution import Backend
from rleval.config.fields import Mode
from rleval.config.gate import CHAMPIONS, UNSEEN_RATE, GateConfig
from rleval.config.gate_problems import gate_problems
from rleval.config.playing import Evaluation, evaluation_problems
from rleval.config.statistics import Direction
from rleval.errors import ConfigError
from rleval.metrics.result import EvaluationResult, Metrics
from rleval.policies.loading import as_policy
from rleval.results import CheckRow, GateOutcome
from rleval.rollout.evaluation import EnvSource, policy_and_options
from rleval.runtime import remote
from rleval.verdict.league import pool
from rleval.verdict.league.seats import Seats
from rleval.verdict.match import Match
from rleval.verdict.sequential import Who

_SHOWN = ["kind", "metric", "statistic", "variant", "opponent", "value", "low", "high", "outcome", "episodes"]


@dataclass(frozen=True, eq=False, repr=False)
class GateDecision:
    """What `gate` returns. It is true if the candidate passed, so a test can `assert` it.

    Example:
        >>> import rleval
        >>> lean = rleval.load_policy(lambda batch: (batch[:, 3] > 0).astype(int), output="actions")
        >>> decision = rleval.gate(lean, None, "CartPole-v1", max_episode_steps=20, max_episodes=10)
        >>> decision.outcome, bool(decision), len(decision.candidate.episodes)
        ('first', True, 10)
    """

    outcome: GateOutcome
    """As that of `compare`, `first` with no champion, or `blocked` if a requirement is not shown to hold."""
    reason: str
    """Which guard or requirement stopped the candidate, or what else the checks do not show."""
    checks: pd.DataFrame
    """A row per check: `kind`, `metric`, `statistic`, `variant`, `value`, `low`, `high`, `outcome` and
    `episodes`, then each side's own figure and the limits. Against a champion, `value` is the gain.
    With opponents, `opponent` names the one that a guard is on."""
    candidate: EvaluationResult
    """The candidate's episodes, with those of each variant that it played under `variants`."""
    champion: EvaluationResult | None
    """The champion's. They pair with the candidate's first ones, of which a requirement may want more."""

    @property
    def passed(self) -> bool:
        """Whether the outcome is `first`, `better` or `no_worse`."""
        return self.outcome in ("first", "better", "no_worse")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        shown = self.checks[[name for name in _SHOWN if name in self.checks]]
        table = shown.fillna({"variant": "-", "opponent": "-"}).to_string(
            index=False, float_format="{:.4g}".format
        )
        return f"{self.outcome}{f': {self.reason}' if self.reason else ''}\n{table}"


@checked_options
def gate(
    candidate: Any,
    champion: Any,
    env: EnvSource | None = None,
    *,
    metric: str = "return",
    statistic: str | Mapping[str, float] = "mean",
    direction: Direction = "max",
    margin: float | str = 0.0,
    guards: Sequence[Any] = (),
    requirements: Sequence[Any] = (),
    agents: Mapping[str, Any] | AgentsConfig | None = None,
    opponent_margin: float | str | None = None,
    champions: int = CHAMPIONS,
    unseen_rate: float | None = UNSEEN_RATE,
    confidence: float = 0.95,
    min_episodes: int | None = None,
    max_episodes: int = 2000,
    metrics: Metrics = (),
    variants: Mapping[str, Any] | None = None,
    hooks: Sequence[Any] = (),
    mode: Mode = "greedy",
    epsilon: float = 0.0,
    seed: int = 0,
    gamma: float = 0.99,
    max_episode_steps: int | None = None,
    backend: Backend = "local",
    address: str | None = None,
    workers: int | None = None,
    envs_per_worker: int | None = None,
    block_size: int | None = None,
    episode_timeout: float | None = None,
    retries: int = 2,
    files: Sequence[Any] = (),
) -> GateDecision:
    """Decide whether a candidate may replace the champion, playing only the episodes that this takes.

    Args:
        candidate: A `Policy`, or anything that `load_policy` takes without further options.
        champion: The same, or None if there is none yet. The guards then have nothing to compare.
        env: As for `evaluate`. By default the env that the candidate was trained on.
        metric: The metric of the main check.
        statistic: Its `"mean"`, `"median"`, `"iqm"`, `{"quantile": 0.05}` or `{"cvar": 0.05}`.
        direction: `"max"` if a higher value is better, and `"min"` if a lower one is.
        margin: How much worse still counts as no worse: a number, or a percentage such as `"5%"`.
        guards: Further figures that must be no worse than the champion's. Each has a `metric`, and may have a
            `statistic`, `direction`, `margin` and `variant`.
        requirements: Fixed limits. Each has a `metric` and `at_least` or `at_most`, and may have a
            `statistic` and a `variant`.
        agents: For a PettingZoo env, as for `evaluate`. Both sides meet the same `opponents` on the same
            seeds, and the main check is also made on each opponent, as a guard. Episodes then count seeds.
        opponent_margin: The margin of those guards. By default `margin`.
        champions: Where `champion` or an opponent is `models:/name@champion`: how many of that model's latest
            champions join the opponents. With no `champion`, that alias need not exist yet.
        unseen_rate: The candidate does not pass until a failure this common would have shown.
        confidence: The confidence of the whole decision.
        min_episodes: The episodes at the first look. By default 100.
        max_episodes: The most that a check may take.
        metrics: The custom metrics that checks name, as for `measure`.
        variants: The changes to the env that checks name, as for `evaluate`. No others are played.
        hooks: As for `evaluate`, but `on_result` is not called.
        mode: `"greedy"` takes each policy's most likely action, and `"sample"` draws from it.
        epsilon: The share of actions drawn uniformly.
        seed: Fixes the episodes. Use another than the one on which the candidate was picked.
        gamma: The discount of `discounted_return`.
        max_episode_steps: The time limit of an episode, in place of the env's own.
        backend: As for `evaluate`.
        address: As for `evaluate`.
        workers: How many processes play. The decision is the same for any number.
        envs_per_worker: As for `evaluate`.
        block_size: As for `evaluate`.
        episode_timeout: As for `evaluate`.
        retries: As for `evaluate`.
        files: As for `evaluate`.

    Returns:
        The decision: its `outcome`, a table of the `checks`, and the episodes of both sides.

    Example:
        >>> import rleval
        >>> steady = rleval.load_policy(lambda batch: (batch[:, 3] > 0).astype(int), output="actions")
        >>> left = rleval.load_policy(lambda batch: [0] * len(batch), output="actions")
        >>> lasts = {"metric": "length", "statistic": {"quantile": 0.05}, "at_least": 15}
        >>> rleval.gate(steady, left, "CartPole-v1", max_episode_steps=20, requirements=[lasts]).outcome
        'better'
    """
    options = locals() | {"variants": variants or {}}
    rival = None if options.pop("champion") is None else as_policy(champion)
    options["policy"] = options.pop("candidate")  # The setting of that name is a suite's method.
    stated = {name: options.pop(name) for name in GateConfig.model_fields if name in options}
    options |= {"seed": stated["seed"], "confidence": confidence}
    policy, options = policy_and_options(options)
    settings, checks = Evaluation.of_options(**options), GateConfig.of_options(**stated)
    problems = [
        f"{'.'.join(map(str, path))}: {words}"
        for path, words in gate_problems(checks, dict(settings), settings.metrics, settings.confidence)
    ]
    if problems := problems + list(evaluation_problems(settings)):
        raise ConfigError(*problems)
    with tempfile.TemporaryDirectory() as scratch:
        match = Match(policy, rival, _with_pool(settings, champion, champions, Path(scratch)), checks, seed)
        found = match.decide()
    columns = [name for name in CheckRow.__annotations__ if name != "opponent" or match.opponents]
    return GateDecision(
        outcome=found.outcome,
        reason=found.reason,
        checks=pd.DataFrame(found.checks, columns=columns),
        candidate=_with_variants(match, "candidate"),
        champion=_with_variants(match, "champion") if rival else None,
    )


def _with_pool(settings: Evaluation, champion: Any, most: int, folder: Path) -> Evaluation:
    """Champions join from the model that `champion` names, or else from the first that an opponent does."""
    if not (agents := settings.agents) or not agents.opponents:
        return settings
    sources = [champion, *(each.source for each in agents.opponents)]
    model = next(filter(None, map(pool.champion_of, sources)), None)
    champions = remote.champions(model, most) if model else []
    seats, own = Seats.of(settings.env, agents), model if champions or champion is None else None
    members = pool.members(agents.opponents, own, champions, most * seats.are_all_taken, folder)
    return settings.model_copy(update={"agents": pool.against(agents, members, seats)})


def _with_variants(match: Match, who: Who) -> EvaluationResult:
    result = match.results[who, None]
    result.variants = {name: each for (side, name), each in match.results.items() if side == who and name}
    return result
