"""The report.html of a suite, and its table of scores as a file."""

import pandas as pd

from rleval.config import Config
from rleval.report import page
from rleval.report.headline import headline
from rleval.report.methods import methods_section
from rleval.report.suite_tables import gaps_table, runs_table, scores_table, worth_showing
from rleval.results import RunResult


def render(result: RunResult, config: Config) -> str:
    assert result.suite
    summary = worth_showing(result, result.suite)
    label, _, rest = headline(result).partition(": ")
    return page.template("suite.html").render(
        result=result,
        config=config,
        label=label if result.gate else None,
        headline=rest if result.gate else headline(result),
        scores=scores_table(result.suite, result.metric),
        gaps=gaps_table(result.suite),
        runs=runs_table(result.suite, result.metric),
        methods=methods_section(summary) if summary else "",
        notes=[each for each in summary.notes if each not in result.warnings] if summary else [],
    )


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would take a name that starts with `=` for a formula, so that gets a space first."""
    names = {
        column: table[column].replace(r"^([=+@\t\r]|-(?=.))", r" \1", regex=True)
        for column in ("method", "task", "run")
    }
    return table.assign(**names).to_csv(index=False, lineterminator="\n")
