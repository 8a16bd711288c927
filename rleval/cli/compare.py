"""`rleval compare`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rleval.cli import terminal
from rleval.datasets import monitor, read_dataset
from rleval.errors import InputError, not_allowed
from rleval.report.tables import verdicts_table
from rleval.results import jsonable
from rleval.verdict import compare


def show_comparison(candidate: str, baseline: str, as_json: bool, **options: Any) -> int:
    verdict = compare(_scores(candidate, options["metric"]), _scores(baseline, options["metric"]), **options)
    if as_json:
        print(json.dumps(jsonable(asdict(verdict)), indent=1))
    else:
        pairing = "paired" if options["paired"] else "unpaired"
        title = f"{verdict.outcome} ({pairing}, {100 * options['confidence']:g}% interval)"
        terminal.show(verdicts_table(title, [asdict(verdict)], "baseline"))
    return 3 if verdict.outcome == "regressed" else 0


def _scores(path: str, metric: str) -> Any:
    if not monitor.recognises(Path(path)):
        return read_dataset(path)
    table = monitor.read(Path(path))
    if metric not in table:
        raise InputError(f"{path}: the metric {not_allowed(metric, table.columns)}")
    return table[metric]
