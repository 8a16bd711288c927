"""The candidate and the champion play the same fresh episodes."""

from dataclasses import dataclass, field, replace

import numpy as np

from rleval.config import AgentsConfig, Evaluation
from rleval.config.gate import GateConfig
from rleval.datasets import Dataset, runs
from rleval.errors import RlevalError
from rleval.metrics.result import EvaluationResult, column_for, measured
from rleval.metrics.units import require_one_side, returns_cancel_out
from rleval.policies import Policy
from rleval.results import OF_REWARD, GateResult
from rleval.rollout import play
from rleval.rollout.hooks import Hooks
from rleval.rollout.multiagent.lineup import with_loaded_opponents
from rleval.rollout.scenarios import in_variant
from rleval.runtime import notices, progress
from rleval.verdict.league.seats import Seats
from rleval.verdict.sequential import Played, Who, decide
from rleval.workers.shared import shared_workers

PROBE_EPISODES = 10


@dataclass
class Match:
    candidate: Policy
    champion: Policy | None
    settings: Evaluation
    gate: GateConfig
    seed: int
    results: dict[tuple[Who, str | None], EvaluationResult] = field(default_factory=dict)
    """The episodes so far, by who played them and in which variant."""

    def __post_init__(self) -> None:
        self.settings = with_loaded_opponents(self.settings)
        self.gate = self.gate.guarding(self.opponents)

    @property
    def opponents(self) -> list[str]:
        return [str(each.name) for each in self.settings.agents.opponents] if self.settings.agents else []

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
        summary = self.results["candidate", None].summary.to_dict("index")
        if self.gate.metric in OF_REWARD and not self.opponents and returns_cancel_out(summary):
            notices.warn(
                "The candidate plays all the agents, whose returns add up to 0 in every game, so the gate "
                "cannot tell a strong policy from a weak one. Name some `agents.opponents`."
            )
        return replace(found, seed=self.seed, opponents=self.opponents)

    def play(self, who: Who, variant: str | None, size: int) -> Played:
        """Go on until there are `size` episodes or, against opponents, seeds."""
        settings, before = in_variant(self.settings, variant), self.results.get((who, variant))
        so_far, place = before.dataset.complete if before else [], f" ({variant})" if variant else ""
        policy = self.champion if self.champion and who == "champion" else self.candidate
        try:
            with progress.stage(f"{who}{place} to {size}"):
                numbers = range(len(so_far) // games_per_seed(before.dataset) if before else 0, size)
                more = numbered_episodes(policy, settings, self.seed, numbers, Hooks(settings.hooks))
        except RlevalError as error:
            if variant is None:
                raise
            raise type(error)(f"Variant {variant!r}: {error}") from error
        all_played = more.changed(episodes=runs.joined(so_far, more.complete))
        self.results[who, variant] = result = measured(all_played, settings, as_played=True)
        table, luck, absent = (
            result.episodes,
            result.dataset.origin.luck,
            np.full(len(result.dataset), np.nan),
        )
        for check in self.gate.checks:
            require_one_side(check.metric, table)
        shape = (size, -1) if self.opponents else (size,)
        return Played(
            scores={
                each.metric: np.asarray(table.get(column_for(each.metric, table), absent), float).reshape(
                    shape
                )
                for each in self.gate.checks
            },
            independent=table.attrs["independent"] if luck == "repeated" else None,
            is_exact=luck == "none" and table.attrs["independent"] == 1,
            opponents=list(table["opponent"][: games_per_seed(result.dataset)]) if self.opponents else (),
        )


def games_per_seed(dataset: Dataset) -> int:
    seating = dataset.origin.agents
    return len(seating.seats) * len(seating.opponents) if seating and seating.opponents else 1


def probe(policy: Policy, settings: Evaluation) -> list[float] | None:
    """The returns on a few episodes that never change, so they move only if the env or the code does.

    A pool of opponents changes, so the policy meets itself. None if it may not fit the other side.
    """
    greedy = settings.model_copy(update={"mode": "greedy", "epsilon": 0.0})
    if (agents := settings.agents) and agents.opponents:
        if not Seats.of(settings.env, agents).are_all_taken:
            return None
        itself = AgentsConfig.of_options(play=agents.play, opponents=[policy])
        greedy = greedy.model_copy(update={"agents": itself})
    with progress.stage("probe"):
        return [
            episode.total_reward
            for episode in numbered_episodes(policy, greedy, 0, range(PROBE_EPISODES), Hooks(()))
        ]


def numbered_episodes(
    policy: Policy, settings: Evaluation, seed: int, numbers: range, hooks: Hooks
) -> Dataset:
    changes = {"seed": seed, "seeds": None, "scenarios": None, "duration": len(numbers), "unit": "episodes"}
    return play(policy, settings.model_copy(update=changes), hooks, numbers.start, measuring=settings)
