"""`rleval compare`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rleval.cli import terminal
from rleval.cli.logs import read_log
from rleval.config import load_config
from rleval.config.metrics import Measuring
from rleval.config.policy_formats import BY_SUFFIX
from rleval.datasets.formats import monitor
from rleval.errors import InputError, not_allowed
from rleval.metrics import measure
from rleval.metrics.result import column_for
from rleval.report.tables import verdict_table
from rleval.results import jsonable
from rleval.verdict import compare


def show_comparison(
    paths: tuple[str, str],
    config: Path | None,
    columns: list[str],
    policy_id: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    with terminal.stdout_to_stderr():
        measuring = load_config(config) if config else Measuring()
        scores = [_scores(path, options["metric"], measuring, columns, policy_id) for path in paths]
    verdict = compare(*scores, **options)
    discount = {"gamma": measuring.gamma} if verdict.metric == "discounted_return" else {}
    if as_json:
        print(json.dumps(jsonable(asdict(verdict) | discount), indent=1))
    else:
        terms = ["paired" if options["paired"] else "unpaired", f"{100 * options['confidence']:g}% interval"]
        terms += [f"gamma {measuring.gamma:g}"] if discount else []
        terminal.show(verdict_table(f"{verdict.outcome} ({', '.join(terms)})", asdict(verdict)))
    return 3 if verdict.outcome == "regressed" else 0


def _scores(path: str, metric: str, measuring: Measuring, columns: list[str], policy_id: str | None) -> Any:
    if Path(path).suffix in BY_SUFFIX or path.startswith("models:/"):
        raise InputError(
            f"{path} is a policy, and this command compares stored episodes. Evaluate it with `rleval run`, "
            "and name its run as runs:/<id>."
        )
    if monitors := monitor.files_at(path):
        table = monitor.read(monitors)
        if column_for(metric, table) not in table:
            raise InputError(f"{path}: the metric {not_allowed(metric, table.columns)}")
        return table
    wanted = [each for each in measuring.metrics if each.name == metric]
    result = measure(read_log([path], "auto", columns, policy_id), metrics=wanted, gamma=measuring.gamma)
    if column_for(metric, result.summary.index) not in result.summary.index:
        known = [*result.summary.index, *(each.name for each in measuring.metrics)]
        advice = "" if measuring.metrics else " For one of a config's `metrics`, add --config."
        raise InputError(f"--metric: {not_allowed(metric, known)}{advice}")
    return result
