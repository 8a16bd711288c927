"""Methods over tasks and training runs, as a headline and as tables."""

from collections.abc import Iterator
from typing import Any, get_args

import pandas as pd

from rleval.report.cells import Table, number, with_interval
from rleval.verdict.methods import MethodSummary, MethodVerdict
from rleval.verdict.methods.settings import Aggregate
from rleval.verdict.methods.table import named

LABELS = {"iqm": "IQM", "mean": "mean", "median": "median", "optimality_gap": "optimality gap"}

_CLAIMS = {
    "better": "is better than",
    "no_worse": "is no worse than",
    "regressed": "is worse than",
    "inconclusive": "is not shown to be better or worse than",
}
_MOST_RUNS_LISTED = 200


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _gain(verdict: MethodVerdict) -> str:
    return with_interval({"value": verdict.difference, "low": verdict.low, "high": verdict.high})


def method_headline(summary: MethodSummary) -> str:
    """A few sentences that can stand alone. They do not start with the outcome."""
    if not isinstance(summary, MethodVerdict):
        runs = summary.runs
        methods, tasks = (counted(runs[each].nunique(), each) for each in ("method", "task"))
        return f"{methods} on {tasks}, from {counted(int(runs['score'].count()), 'training run')}."
    sentences = [
        f"{summary.candidate_name} {_CLAIMS[summary.outcome]} {summary.baseline_name}: its gain in the "
        f"{LABELS[summary.statistic]} is {_gain(summary)}, over {counted(len(summary.tasks), 'task')} with "
        f"{counted(summary.n, 'run')} a method.",
        summary.reason,
    ]
    if summary.regressed_tasks and len(summary.tasks) > 1:
        sentences.append(f"It regressed on {named(summary.regressed_tasks)}.")
    if summary.suspected_tasks and len(summary.tasks) > 1:
        sentences.append(
            f"It looks worse on {named(summary.suspected_tasks)}, which takes "
            f"{summary.task_verdicts['runs_needed'].max()} runs to confirm among so many tasks."
        )
    return " ".join(filter(None, sentences))


def method_tables(summary: MethodSummary) -> list[Table]:
    """All that there is to show, the most important first."""
    return [*verdict_tables(summary), *summary_tables(summary)]


def verdict_tables(verdict: MethodSummary) -> Iterator[Table]:
    if not isinstance(verdict, MethodVerdict):
        return
    names, level = [verdict.candidate_name, verdict.baseline_name], f"{100 * verdict.settings.confidence:g}%"
    chance = f"{verdict.probability_of_improvement:.0%}"
    if pd.notna(verdict.probability_low):
        chance += f" [{verdict.probability_low:.0%}, {verdict.probability_high:.0%}]"
    row = [
        f"{LABELS[verdict.statistic]} ({verdict.direction})",
        verdict.outcome,
        *map(number, (verdict.candidate, verdict.baseline)),
        _gain(verdict),
        number(verdict.margin) if verdict.margin else "0",
        chance,
        str(verdict.n),
    ]
    unseen = f"On any task, a failure in up to {verdict.unseen_rate:.0%} of runs could have gone unseen."
    header = ["statistic", "outcome", *names, "gain", "margin", "P(improvement)", "runs"]
    yield Table(f"The verdict ({level} intervals over training runs)", header, [row], [unseen])
    if len(verdict.tasks) > 1:
        rows = [
            [
                each["task"],
                "suspected" if each["suspected"] else each["outcome"],
                number(each["candidate"]),
                number(each["baseline"]),
                with_interval(each),
                str(each["runs"]),
            ]
            for each in _records(verdict.task_verdicts.sort_values("difference", kind="stable"))
        ]
        note = (
            f"Means of {'normalised ' * bool(verdict.settings.normalize)}scores. The intervals are widened "
            f"to hold for all {len(rows)} tasks at once, and a task's verdict needs "
            f"{verdict.task_verdicts['runs_needed'].max()} runs."
        )
        yield Table("The verdict by task", ["task", "outcome", *names, "gain", "runs"], rows, [note])


def aggregate_tables(summary: MethodSummary) -> Iterator[Table]:
    if len(summary.aggregates):
        cells = {
            (each["method"], each["statistic"]): with_interval(each) for each in _records(summary.aggregates)
        }
        rows = [
            [method, *(cells[method, each] for each in get_args(Aggregate))]
            for method in summary.aggregates.index.unique("method")
        ]
        note = (
            "Of normalised scores."
            if summary.settings.normalize
            else "Of the scores as given. Unless they are normalised, tasks with large scores decide the "
            "aggregates, and the optimality gap has no meaning."
        )
        yield Table(
            f"Aggregates over {counted(len(summary.tasks), 'task')}",
            ["method", *LABELS.values()],
            rows,
            [note],
        )


def summary_tables(summary: MethodSummary) -> Iterator[Table]:
    yield from aggregate_tables(summary)
    yield _scores_table(summary)
    if len(missing := summary.missing):
        rest = [f"And {len(missing) - _MOST_RUNS_LISTED} more."] if len(missing) > _MOST_RUNS_LISTED else []
        yield Table(
            "Runs that are left out", list(missing), missing.to_numpy()[:_MOST_RUNS_LISTED].tolist(), rest
        )


def _scores_table(summary: MethodSummary) -> Table:
    def cell(row: dict[str, Any]) -> str:
        if row["runs"] <= 1:
            return f"{number(row['value'])} (1)" if row["runs"] else "no score"
        return f"{with_interval(row)} ({row['runs']})"

    cells = {(each["task"], each["method"]): cell(each) for each in _records(summary.by_task)}
    tasks, methods = (sorted(set(each)) for each in zip(*cells, strict=True))
    rows = [[task, *(cells.get((task, method), "-") for method in methods)] for task in tasks]
    notes = ["The mean of the training runs in the task's own units, and in parentheses their number."]
    if (summary.by_task["runs"] == 1).any():
        notes.append(
            "One run has no interval: it describes that agent, and nothing follows about the method."
        )
    return Table("Scores by task", ["task", *methods], rows, notes)


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.reset_index().to_dict("records")
