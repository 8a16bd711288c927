"""The report.html of a suite, and its table of scores as a file."""

import pandas as pd

from rleval.config import Config
from rleval.report import page
from rleval.report.headline import headline
from rleval.report.suite_tables import gaps_table, runs_table, scores_table
from rleval.results import RunResult
from rleval.verdict.methods import MethodSummary


def render(result: RunResult, config: Config, summary: MethodSummary | None) -> str:
    assert result.suite
    label, _, rest = headline(result).partition(": ")
    return page.template("suite.html").render(
        result=result,
        config=config,
        label=label if result.gate else None,
        headline=rest if result.gate else headline(result),
        scores=scores_table(result.suite, result.metric),
        gaps=gaps_table(result.suite),
        runs=runs_table(result.suite, result.metric),
        methods="",
    )


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would take a name that starts with `=` for a formula, so that gets a space first."""
    names = {
        column: table[column].replace(r"^([=+@\t\r]|-(?=.))", r" \1", regex=True)
        for column in ("method", "task", "run")
    }
    return table.assign(**names).to_csv(index=False, lineterminator="\n")
