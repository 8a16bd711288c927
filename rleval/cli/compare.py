"""`rleval compare`"""

import json
from dataclasses import asdict
from typing import Any

from rleval.cli import terminal
from rleval.cli.logs import read_log
from rleval.datasets import monitor
from rleval.errors import InputError, not_allowed
from rleval.report.tables import verdicts_table
from rleval.results import jsonable
from rleval.verdict import compare


def show_comparison(
    candidate: str, baseline: str, as_json: bool, columns: list[str], policy_id: str | None, **options: Any
) -> int:
    mine, theirs = (_scores(path, options["metric"], columns, policy_id) for path in (candidate, baseline))
    verdict = compare(mine, theirs, **options)
    if as_json:
        print(json.dumps(jsonable(asdict(verdict)), indent=1))
    else:
        pairing = "paired" if options["paired"] else "unpaired"
        title = f"{verdict.outcome} ({pairing}, {100 * options['confidence']:g}% interval)"
        terminal.show(verdicts_table(title, [asdict(verdict)], "baseline"))
    return 3 if verdict.outcome == "regressed" else 0


def _scores(path: str, metric: str, columns: list[str], policy_id: str | None) -> Any:
    if not (monitors := monitor.files_at(path)):
        return read_log([path], "auto", columns, policy_id)
    table = monitor.read(monitors)
    if metric not in table:
        raise InputError(f"{path}: the metric {not_allowed(metric, table.columns)}")
    return table[metric]
