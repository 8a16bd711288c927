"""report.html: one file that needs nothing else, so it renders inside MLflow."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rleval.config import Config
from rleval.report.plots import plots
from rleval.report.tables import headline, summary_table, tables
from rleval.results import RunResult


def render(result: RunResult, config: Config) -> str:
    templates = Environment(
        loader=PackageLoader("rleval.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(
        result=result,
        config=config,
        headline=headline(result),
        plots=list(plots(result)),
        tables=list(tables(result)),
        details=[summary_table(each.name, each.online) for each in result.checkpoints if each.online],
    )
