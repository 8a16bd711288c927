"""The candidate and the champion play the same fresh episodes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rleval.config import Evaluation
from rleval.config.gate import GateConfig
from rleval.datasets import Dataset
from rleval.metrics.result import EvaluationResult, measured
from rleval.policies import Policy
from rleval.rollout import play
from rleval.rollout.hooks import Hooks
from rleval.runtime import progress
from rleval.verdict.comparable import Side, independent
from rleval.verdict.comparison import with_copies_as_one
from rleval.verdict.sequential import Conclusion, Scores, decide

PROBE_EPISODES = 10


@dataclass(frozen=True)
class Match:
    conclusion: Conclusion
    candidate: EvaluationResult
    champion: EvaluationResult


def play_match(
    candidate: Policy, champion: Policy, settings: Evaluation, gate: GateConfig, seed: int
) -> Match:
    results: dict[str, EvaluationResult] = {}

    def extend(who: str, policy: Policy, size: int) -> None:
        so_far = list(results[who].dataset) if who in results else []
        with progress.stage(f"{who} to {size}"):
            more = _episodes(policy, settings, seed, range(len(so_far), size), Hooks(settings.hooks))
        results[who] = measured(more.changed(episodes=[*so_far, *more]), settings)

    def scores(table: pd.DataFrame) -> Scores:
        return {
            each.metric: np.asarray(table.get(each.metric, np.full(len(table), np.nan)), float)
            for each in (gate, *gate.guards)
        }

    def played_to(size: int) -> tuple[Scores, Scores]:
        extend("candidate", candidate, size)
        extend("champion", champion, size)
        return scores(results["candidate"].episodes), scores(results["champion"].episodes)

    def sides() -> Iterator[Side]:
        return (Side.of(each, "return", who) for who, each in results.items())

    conclusion = decide(
        gate, gate.confidence or settings.confidence, played_to, lambda: independent(*sides())
    )
    verdicts = [with_copies_as_one(each, *sides()) for each in conclusion.verdicts]
    return Match(replace(conclusion, verdicts=verdicts), results["candidate"], results["champion"])


def probe(policy: Policy, settings: Evaluation) -> list[float]:
    """The returns on a few episodes that never change, so they move only if the env or the code does."""
    greedy = settings.model_copy(update={"mode": "greedy", "epsilon": 0.0})
    with progress.stage("probe"):
        return [
            episode.total_reward for episode in _episodes(policy, greedy, 0, range(PROBE_EPISODES), Hooks(()))
        ]


def _episodes(policy: Policy, settings: Evaluation, seed: int, numbers: range, hooks: Hooks) -> Dataset:
    changes = {"seed": seed, "seeds": None, "scenarios": None, "duration": len(numbers), "unit": "episodes"}
    return play(policy, settings.model_copy(update=changes), hooks, first=numbers.start)
