"""The verdict on two methods."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rleval.config import looks
from rleval.config.base import checked_options
from rleval.config.statistics import Direction
from rleval.errors import InputError, nearest
from rleval.metrics.statistics import sign_of
from rleval.results import jsonable
from rleval.spaces.trees import Array
from rleval.verdict.comparison import Outcome
from rleval.verdict.methods import intervals, judging
from rleval.verdict.methods.aggregates import counts_of, wins
from rleval.verdict.methods.judging import Judgement
from rleval.verdict.methods.settings import Aggregate, MethodSettings
from rleval.verdict.methods.summary import MethodSummary, summary_of
from rleval.verdict.methods.table import ABSENT, Scores, matrix, named


@dataclass(frozen=True, eq=False)
class MethodVerdict(MethodSummary):
    """What `compare_methods` returns: the outcome and its figures, and all that a `MethodSummary` has.

    Example:
        >>> import pandas as pd, rleval
        >>> scores = pd.DataFrame({"method": ["new", "old"], "task": "hop", "run": 1, "score": [900, 400]})
        >>> verdict = rleval.compare_methods(scores, candidate="new", baseline="old")
        >>> verdict.outcome, verdict.difference, verdict.low, verdict.n
        ('inconclusive', 500.0, nan, 1)
    """

    outcome: Outcome
    """`better`, `no_worse`, `inconclusive` or `regressed`."""
    difference: float
    """The candidate's aggregate less the baseline's, turned so that above 0 is better."""
    low: float
    """The lower end of the difference's interval."""
    high: float
    """Its upper end."""
    probability_of_improvement: float
    """How often a candidate's run beats a baseline's run on the same task. A tie counts half."""
    probability_low: float
    """The lower end of that probability's interval."""
    probability_high: float
    """Its upper end."""
    n: int
    """The training runs a task, of the method that has fewer. Where tasks differ, the median."""
    more_runs: int | None
    """Further runs of each method on each task that would likely settle it. None if that cannot be said."""
    candidate: float
    """The candidate's own aggregate."""
    baseline: float
    """The baseline's."""
    candidate_name: str
    """The method that is judged."""
    baseline_name: str
    """The method that it is judged against."""
    margin: float
    """How much worse still counts as no worse, in the units of the normalised scores."""
    reason: str
    """What the interval does not show, and what would settle an open verdict."""

    @property
    def unseen_rate(self) -> float:
        """A failure in this share of training runs could well have missed all `n` of a task."""
        return looks.unseen_rate(self.n)

    @cached_property
    def task_verdicts(self) -> pd.DataFrame:
        """By task, on the mean of its runs and corrected for the number of tasks.

        The columns are outcome, candidate, baseline, difference, low, high, margin, runs and runs_needed, and
        `suspected`: the interval says `regressed`, but the task has fewer runs than needed.
        """
        pair = self._matrices[self.candidate_name], self._matrices[self.baseline_name]
        return judging.by_task(*pair, self.tasks, self.settings)

    @property
    def regressed_tasks(self) -> list[str]:
        """The tasks on which the candidate is shown to be worse. They do not change `outcome`."""
        return list(self.task_verdicts.index[self.task_verdicts["outcome"] == "regressed"])

    @property
    def suspected_tasks(self) -> list[str]:
        """Those on which it looks clearly worse, in too few runs for so many tasks."""
        return list(self.task_verdicts.index[self.task_verdicts["suspected"]])

    def to_json(self) -> dict[str, Any]:
        """All figures as plain values, and each table as a list of rows. Undefined figures are None."""
        own = {each.name: getattr(self, each.name) for each in fields(self)[len(fields(MethodSummary)) :]}
        own |= {name: getattr(self, name) for name in ("unseen_rate", "regressed_tasks", "suspected_tasks")}
        own["task_verdicts"] = self.task_verdicts.reset_index().to_dict("records")
        return dict(jsonable(own)) | super().to_json()


@checked_options
def compare_methods(
    scores: pd.DataFrame,
    *,
    candidate: str,
    baseline: str,
    statistic: Aggregate = "iqm",
    direction: Direction = "max",
    margin: float | str = 0.0,
    confidence: float = 0.95,
    normalize: Mapping[str, Sequence[float]] | None = None,
    shared_seeds: bool = True,
    columns: Mapping[str, str] | None = None,
) -> MethodVerdict:
    """Say whether one method is better than another over tasks and training runs, and how sure that is.

    Args:
        scores: A table with the columns `method`, `task`, `run` and `score`. Several rows of one run are its
            episodes, and count as one run. With a column `step`, each run's last step counts, and all of them
            give learning curves. A run that failed has NaN as its score.
        candidate: The method that is judged.
        baseline: The method that it is judged against.
        statistic: `"iqm"`, `"mean"`, `"median"` or `"optimality_gap"`, as rliable defines them.
        direction: `"max"` if a higher score is better, and `"min"` if a lower one is.
        margin: How much worse still counts as no worse: a number, or a percentage such as `"5%"` of the
            baseline's absolute value.
        confidence: The level of the two-sided intervals.
        normalize: `[low, high]` by task: the scores that count as 0 and as 1.
        shared_seeds: Whether runs of one name on several tasks may have their luck in common, as when one
            policy plays every task. False gives narrower intervals, which hold only for unrelated runs.
        columns: The table's own names, as in `{"method": "algo", "run": "seed"}`.

    Returns:
        The verdict, on the tasks that both methods have. Its `outcome` follows from the interval as that of
        `compare` does, and is `inconclusive` with fewer than three runs.

    Example:
        >>> import pandas as pd, rleval
        >>> runs = {"new": [7.1, 6.8, 7.4], "old": [5.0, 5.6, 5.3]}
        >>> rows = [(name, "hop", run, score) for name in runs for run, score in enumerate(runs[name])]
        >>> scores = pd.DataFrame(rows, columns=["method", "task", "run", "score"])
        >>> verdict = rleval.compare_methods(scores, candidate="new", baseline="old")
        >>> verdict.outcome, round(verdict.low, 2), round(verdict.high, 2)
        ('better', 1.12, 2.48)
    """
    settings = MethodSettings.of_options(
        statistic=statistic,
        direction=direction,
        margin=margin,
        confidence=confidence,
        normalize=normalize,
        shared_seeds=shared_seeds,
        columns=columns,
    )
    table, names = Scores.of(scores, settings), (str(candidate), str(baseline))
    _require_methods(table, names)
    summary = summary_of(table, settings, names)
    mine, theirs = (matrix(table.runs, name, summary.tasks) for name in names)
    found = Judgement.of(mine, theirs, settings)
    outcome, more_runs = found.outcome, found.more_runs(settings.confidence)
    reasons = list(_reasons(found, more_runs, dict(zip(names, (mine, theirs), strict=True)), summary.tasks))
    if doubt := _doubt_from_failures(table, names, summary, outcome):
        outcome, more_runs, reasons = "inconclusive", None, [doubt]
    sign = sign_of(settings.direction)
    chance = intervals.of_share(
        [wins(sign * mine, sign * theirs), wins(sign * theirs, sign * mine)], settings
    )
    is_void = found.runs < found.fewest and found.gain.low == found.gain.high
    return MethodVerdict(
        **{each.name: getattr(summary, each.name) for each in fields(summary)},
        outcome=outcome,
        difference=found.gain.value,
        low=math.nan if is_void else found.gain.low,
        high=math.nan if is_void else found.gain.high,
        probability_of_improvement=chance.value,
        probability_low=chance.low,
        probability_high=chance.high,
        n=found.runs,
        more_runs=more_runs,
        candidate=found.candidate,
        baseline=found.baseline,
        candidate_name=names[0],
        baseline_name=names[1],
        margin=found.margin,
        reason=" ".join(reasons),
    )


def _require_methods(table: Scores, names: tuple[str, str]) -> None:
    has = table.tasks_by_method()
    for role, name in zip(("candidate", "baseline"), names, strict=True):
        if name not in has:
            raise InputError(
                f"{role}: the scores have no method {name!r}.{nearest(name, has)} ({named(has)})"
            )
    if names[0] == names[1]:
        raise InputError(f"The candidate and the baseline are the same method, {names[0]!r}.")
    if not has[names[0]] & has[names[1]]:
        each = "; ".join(f"{name} has scores on {named(sorted(has[name])) or 'none'}" for name in names)
        raise InputError(f"The two methods have no task in common: {each}.")


def _reasons(found: Judgement, more: int | None, pair: dict[str, Array], tasks: list[str]) -> Iterator[str]:
    single = {name: np.array(tasks)[counts_of(each) == 1] for name, each in pair.items()}
    if lone := [name for name in pair if len(single[name]) == len(tasks)]:
        yield (
            f"With one training run of {' and of '.join(lone)}, nothing follows about the method: "
            f"another seed could turn the difference round. Train at least {found.fewest} runs of each."
        )
    elif lone := [f"{name} on {task}" for name in pair for task in single[name]]:
        yield (
            f"There is one training run of {named(lone)}, so its spread is unknown and nothing follows about "
            "the method. Add runs there, or leave that task out."
        )
    elif found.outcome == "inconclusive":
        if found.runs < found.fewest:
            yield f"Too few training runs: a verdict needs {found.fewest}, and there are {found.runs}."
        if more is None:
            yield (
                f"A difference this small would stay open with {intervals.MOST_RUNS} runs. "
                "To show that the candidate is no worse, set a `margin`."
            )
        else:
            yield (
                f"If the difference is as it seems, about {more} more run{'s' * (more > 1)} of each method "
                "on each task would settle it."
            )
    elif found.gain.low == found.gain.high:
        yield "The runs that count show no spread, so the interval has no width."
    if abs(found.difference.value - found.difference.alike) > (found.gain.high - found.gain.low) / 20:
        yield (
            "The methods have unequal numbers of runs, which moves this statistic. At equal numbers the "
            f"difference is about {found.difference.alike:.3g}, and the interval covers both."
        )


def _doubt_from_failures(
    table: Scores, names: tuple[str, str], summary: MethodSummary, outcome: Outcome
) -> str:
    """A run may have no score because it diverged. A method must not win by losing its worst runs.

    Most tools write no row for such a run. That counts too, unless the other method lacks it as well.
    """
    winner, loser = names[::-1] if outcome == "regressed" else names
    absent = summary.missing.loc[(summary.missing["method"] == winner) & (summary.missing["why"] == ABSENT)]
    absent = absent.merge(table.runs.loc[table.runs["method"] == loser, ["task", "run"]])
    runs = pd.concat([table.runs, absent], ignore_index=True)
    failed = runs["score"].isna() & (runs["method"] == winner)
    if outcome == "inconclusive" or not failed.any():
        return ""
    of_both = runs["score"].where(runs["method"].isin(names)).groupby(runs["task"])
    worst = of_both.transform("min" if summary.direction == "max" else "max")
    filled = runs.assign(score=runs["score"].mask(failed, worst))
    has = Scores(filled, table.history, []).tasks_by_method()
    tasks = sorted(has[names[0]] & has[names[1]])
    mine, theirs = (matrix(filled, name, tasks) for name in names)
    then = Judgement.of(mine, theirs, summary.settings).outcome
    if then == outcome or (then, outcome) == ("better", "no_worse"):
        return ""
    return (
        f"The runs that have a score say `{outcome}`, but that does not hold if those of {winner} that have "
        "none were the worst on their task. Train them again, or give them the score of a failure."
    )
