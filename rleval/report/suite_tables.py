"""A suite in words and tables, for the terminal, Markdown and the report."""

from collections import Counter

from rleval.report.cells import Table, with_interval
from rleval.report.method_tables import aggregate_tables, counted, verdict_tables
from rleval.results import RunResult, SuiteCell, SuiteResult
from rleval.verdict.methods import MethodSummary


def suite_headline(result: RunResult, suite: SuiteResult) -> str:
    states = Counter(row.state for row in suite.runs)
    scored = sum(row.counts for row in suite.runs)
    gaps = " and ".join(f"{states[each]} {each}" for each in ("missing", "failed") if states[each])
    extent = (
        f"{counted(len(suite.methods), 'method')} on {counted(len(suite.tasks), 'task')}: "
        f"{counted(scored, 'run')} scored{f', {gaps}' if gaps else ''}. "
        f"{counted(states['played'], 'checkpoint')} played, {states['kept']} kept from earlier runs."
    )
    if result.gate_failure:
        return f"failed: the gate gave no verdict. {extent}"
    if result.gate:
        return f"{result.gate.outcome}: {result.gate.reason}{f' {extent}' if gaps else ''}"
    return extent


def _cell(cell: SuiteCell | None, shows_runs: bool) -> str:
    if cell is None:
        return "-"
    gaps = [
        f"{count} {word}" for word, count in (("missing", cell.missing), ("failed", cell.failed)) if count
    ]
    if not cell.runs:
        return " and ".join(word for word in ("missing", "failed") if getattr(cell, word))
    remarks = ", ".join([counted(cell.runs, "run")] * shows_runs + gaps)
    figure = with_interval({"value": cell.value, "low": cell.low, "high": cell.high})
    return f"{figure} ({remarks})" if remarks else figure


def scores_table(suite: SuiteResult, metric: str) -> Table:
    """Methods by tasks, with the more numerous as the rows."""
    cells, counts = (
        {(each.method, each.task): each for each in suite.table},
        {c.runs for c in suite.table} - {0},
    )
    grid = [
        [_cell(cells.get((each, task)), len(counts) > 1) for task in suite.tasks] for each in suite.methods
    ]
    notes = []
    if max(counts, default=0) > 1:
        how_many = f"{max(counts)} " * (len(counts) == 1)
        notes.append(
            f"A figure is the mean of a method's {how_many}training runs, with an interval over them."
        )
    if 1 in counts:
        notes.append(
            "With one run, the interval is over its episodes. It describes that agent, and nothing follows "
            "about the method."
        )
    title = f"Mean {metric}, by method and task"
    if len(suite.tasks) > len(suite.methods):
        return Table(
            title, ["task", *suite.methods], list(map(list, zip(suite.tasks, *grid, strict=True))), notes
        )
    rows = [[method, *row] for method, row in zip(suite.methods, grid, strict=True)]
    return Table(title, ["method", *suite.tasks], rows, notes)


def gaps_table(suite: SuiteResult) -> Table | None:
    rows = [[row.name, row.state, row.reason] for row in suite.runs if row.reason]
    return Table("Missing and failed runs", ["run", "state", "why"], rows) if rows else None


def runs_table(suite: SuiteResult, metric: str) -> Table:
    rows = [
        [
            row.name,
            with_interval({"value": row.score, "low": row.low, "high": row.high}),
            str(row.episodes),
            str(row.seed),
            row.state,
            str(row.run_id),
        ]
        for row in suite.runs
        if row.counts
    ]
    return Table("Each run, over its episodes", ["run", metric, "n", "seed", "state", "MLflow run"], rows)


def worth_showing(result: RunResult, suite: SuiteResult) -> MethodSummary | None:
    """Of single agents with no gate and no learning curve, the table says all."""
    has_more = any(cell.runs > 1 for cell in suite.table) or any(row.step is not None for row in suite.runs)
    return suite.comparison if has_more or result.gate else None


def suite_tables(result: RunResult, suite: SuiteResult) -> list[Table]:
    summary = worth_showing(result, suite)
    of_methods = [*aggregate_tables(summary), *verdict_tables(summary)] if summary else []
    return [scores_table(suite, result.metric), *of_methods]
