"""The candidate and the champion play the same fresh episodes."""

from dataclasses import dataclass, field, replace

import numpy as np

from rleval.config import Evaluation
from rleval.config.gate import GateConfig
from rleval.datasets import Dataset
from rleval.errors import RlevalError
from rleval.metrics.result import EvaluationResult, column_for, measured
from rleval.policies import Policy
from rleval.results import GateResult
from rleval.rollout import play
from rleval.rollout.hooks import Hooks
from rleval.rollout.scenarios import in_variant
from rleval.runtime import notices, progress
from rleval.verdict.sequential import Played, Who, decide
from rleval.workers.shared import shared_workers

PROBE_EPISODES = 10


@dataclass(frozen=True)
class Match:
    candidate: Policy
    champion: Policy | None
    settings: Evaluation
    gate: GateConfig
    seed: int
    results: dict[tuple[Who, str | None], EvaluationResult] = field(default_factory=dict)
    """The episodes so far, by who played them and in which variant."""

    def decide(self) -> GateResult:
        with shared_workers(self.settings):
            found = decide(
                self.gate, self.settings.confidence, self.play, has_champion=self.champion is not None
            )
        mine, *theirs = (
            (each.dataset.origin.env or {})["wrappers"]
            for key, each in self.results.items()
            if key[1] is None
        )
        if theirs and mine != theirs[0]:
            notices.warn(
                f"{self.candidate.name} and the champion were played each within its own wrappers: {mine} "
                f"against {theirs[0]}. The verdict holds only if those leave the task as it is, which a time "
                "limit or noise does not."
            )
        return replace(found, seed=self.seed)

    def play(self, who: Who, variant: str | None, size: int) -> Played:
        """Go on until there are `size` episodes."""
        settings, before = in_variant(self.settings, variant), self.results.get((who, variant))
        so_far, place = list(before.dataset) if before else [], f" ({variant})" if variant else ""
        policy = self.champion if self.champion and who == "champion" else self.candidate
        try:
            with progress.stage(f"{who}{place} to {size}"):
                numbers = range(len(so_far), size)
                more = numbered_episodes(policy, settings, self.seed, numbers, Hooks(settings.hooks))
        except RlevalError as error:
            if variant is None:
                raise
            raise type(error)(f"Variant {variant!r}: {error}") from error
        self.results[who, variant] = result = measured(more.changed(episodes=[*so_far, *more]), settings)
        table, luck, absent = result.episodes, result.dataset.origin.luck, np.full(size, np.nan)
        return Played(
            scores={
                each.metric: np.asarray(table.get(column_for(each.metric, table), absent), float)
                for each in self.gate.checks
            },
            independent=table.attrs["independent"] if luck == "repeated" else None,
            is_exact=luck == "none" and table.attrs["independent"] == 1,
        )


def probe(policy: Policy, settings: Evaluation) -> list[float]:
    """The returns on a few episodes that never change, so they move only if the env or the code does."""
    greedy = settings.model_copy(update={"mode": "greedy", "epsilon": 0.0})
    with progress.stage("probe"):
        return [
            episode.total_reward
            for episode in numbered_episodes(policy, greedy, 0, range(PROBE_EPISODES), Hooks(()))
        ]


def numbered_episodes(
    policy: Policy, settings: Evaluation, seed: int, numbers: range, hooks: Hooks
) -> Dataset:
    changes = {"seed": seed, "seeds": None, "scenarios": None, "duration": len(numbers), "unit": "episodes"}
    return play(policy, settings.model_copy(update=changes), hooks, first=numbers.start)
