"""The outcome for two matrices of scores, on all tasks together and on each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rleval.config.checks import Criterion
from rleval.metrics.statistics import Interval
from rleval.spaces.trees import Array
from rleval.verdict.comparison import Outcome, fewest_needed, outcome_of
from rleval.verdict.methods.aggregates import aggregate, counts_of
from rleval.verdict.methods.intervals import Difference, runs_to_show
from rleval.verdict.methods.settings import MethodSettings

_ALL_ONE_WAY = 1 / 4
"""If runs fail half the time, the chance that one method's run succeeds while an equal one's fails."""


class Judgement(NamedTuple):
    candidate: float
    baseline: float
    difference: Difference
    gain: Interval
    margin: float
    runs: int
    """Of the method that has fewer, on most tasks."""
    fewest: int

    @classmethod
    def of(cls, candidate: Array, baseline: Array, settings: MethodSettings) -> "Judgement":
        statistic, direction = settings.statistic, settings.direction
        mine, theirs = (float(aggregate(statistic, each, direction)) for each in (candidate, baseline))
        is_more_better = direction == "max" and statistic != "optimality_gap"
        pair = (candidate, baseline) if is_more_better else (baseline, candidate)
        difference = Difference.of(*pair, settings)
        return cls(
            mine,
            theirs,
            difference,
            difference.interval(settings.confidence),
            Criterion.model_construct(margin=settings.margin).margin_for(theirs),
            min(int(np.median(counts_of(each))) for each in pair),
            fewest_needed(settings.confidence, _ALL_ONE_WAY),
        )

    @property
    def by_interval(self) -> Outcome:
        return outcome_of(self.gain.low, self.gain.high, self.margin)

    @property
    def outcome(self) -> Outcome:
        return self.by_interval if self.runs >= self.fewest else "inconclusive"

    def more_runs(self, confidence: float) -> int | None:
        if self.outcome != "inconclusive":
            return 0
        needed = runs_to_show(abs(self.difference.alike + self.margin), self.difference.sides, confidence)
        return None if needed is None else max(needed, self.fewest, self.runs + 1) - self.runs


def by_task(
    candidate: Array, baseline: Array, tasks: Sequence[str], settings: MethodSettings
) -> pd.DataFrame:
    """The means of each task's runs. The tasks share the error rate, so all intervals hold at once.

    No interval knows of a failure that its few runs did not show. So a task also needs so many runs that two
    equal methods, whose runs fail half the time, seldom have a task on which only the candidate's all fail:
    3 runs for up to 4 tasks, 4 for up to 16, and 5 for up to 64.
    """
    error = (1 - settings.confidence) / len(tasks)
    each_task = settings.model_copy(update={"statistic": "mean", "confidence": 1 - error})
    fewest = fewest_needed(settings.confidence, _ALL_ONE_WAY) + max(
        math.ceil(math.log2(len(tasks)) / 2) - 1, 0
    )
    rows = []
    for place in range(len(tasks)):
        found = Judgement.of(candidate[:, [place]], baseline[:, [place]], each_task)._replace(fewest=fewest)
        rows.append(
            {
                "outcome": found.outcome,
                "candidate": found.candidate,
                "baseline": found.baseline,
                "difference": found.gain.value,
                "low": found.gain.low,
                "high": found.gain.high,
                "margin": found.margin,
                "runs": found.runs,
                "runs_needed": fewest,
                "suspected": found.by_interval == "regressed" != found.outcome,
            }
        )
    return pd.DataFrame(rows, index=pd.Index(tasks, name="task"))
