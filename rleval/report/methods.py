"""The part of a report that shows methods, and a page that has only that."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rleval.report import columns
from rleval.report.method_plots import method_plots
from rleval.report.method_tables import aggregate_tables, method_headline, summary_tables, verdict_tables
from rleval.verdict.methods import MethodSummary, MethodVerdict


def _rendered(template: str, summary: MethodSummary, title: str = "") -> str:
    templates = Environment(
        loader=PackageLoader("rleval.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.globals["layout"] = columns.layout
    return templates.get_template(template).render(
        title=title,
        outcome=summary.outcome if isinstance(summary, MethodVerdict) else "",
        headline=method_headline(summary),
        notes=summary.notes,
        verdicts=list(verdict_tables(summary)),
        plots=list(method_plots(summary)),
        tables=list(summary_tables(summary) if title else aggregate_tables(summary)),
    )


def methods_section(summary: MethodSummary) -> str:
    """HTML for a page that has page.css: all but the headline, the notes and the scores."""
    return _rendered("methods.html", summary)


def methods_page(summary: MethodSummary, title: str) -> str:
    """One file that needs nothing else."""
    return _rendered("methods_page.html", summary, title)
