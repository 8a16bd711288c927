"""report.html: one file that needs nothing else, so it renders inside MLflow."""

import base64
from collections.abc import Iterator

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from rleval.config import Config
from rleval.report import columns, estimate_plots, plots, review_plots, tables
from rleval.report.cells import Table
from rleval.report.checks import checks_table, next_steps
from rleval.report.estimate_tables import diagnostics_table
from rleval.report.headline import headline
from rleval.report.league import league_plots, league_tables
from rleval.report.review import Review
from rleval.report.scenarios import scenarios_table
from rleval.report.sweep_plots import sweep_plots
from rleval.report.sweeps import sweep_tables
from rleval.results import RunResult


def _plots_or_note(plots: Iterator[str]) -> list[str]:
    """A number too large to plot must not fail the report. The tables still show it."""
    drawn: list[str] = []
    try:
        drawn.extend(plots)
    except (ValueError, OverflowError):
        drawn.append('<p class="note">A plot is left out, since its figures cannot be drawn.</p>')
    return drawn


def template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader("rleval.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.globals["layout"] = columns.layout
    return templates.get_template(name)


def render(result: RunResult, config: Config, review: Review, why_it_lost: str = "") -> str:
    label, _, rest = headline(result).partition(": ")
    changes = Table(
        "Settings that changed since the last run",
        ["setting", "before", "now"],
        list(map(list, review.changes or [])),
    )
    return template("page.html").render(
        result=result,
        config=config,
        label=label if result.gate else None,
        headline=rest if result.gate else headline(result),
        checks=checks_table(result.gate),
        next_steps=list(next_steps(result, config)),
        match_plots=_plots_or_note(review_plots.match_plots(result, review)),
        why_it_lost=why_it_lost,
        worst=review.worst(result.run_id, result.best),
        scenarios=scenarios_table(result),
        videos={path.stem: base64.b64encode(path.read_bytes()).decode() for path in review.videos},
        curves=_plots_or_note(plots.curves(result))
        + _plots_or_note(review_plots.returns_plot(result, review)),
        tables=list(tables.checkpoint_tables(result)),
        diagnostics=diagnostics_table(result),
        diagnostic_plots=_plots_or_note(estimate_plots.diagnostic_plots(result)),
        league=league_tables(result.league),
        league_plots=_plots_or_note(league_plots(result.league)),
        sweeps=sweep_tables(result),
        sweep_plots=_plots_or_note(sweep_plots(result)),
        trend=_plots_or_note(review_plots.trend_plot(result, review)),
        changes=None if review.changes is None else changes,
        details=[tables.summary_table(each.name, each.online) for each in result.checkpoints if each.online],
    )
