"""Methods over tasks and training runs, in MLflow. Recording them twice does no harm."""

import json
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from rleval.runtime import keys
from rleval.tracking.record import Record
from rleval.verdict.methods import MethodSummary, MethodVerdict

_OF_A_VERDICT = (
    *("difference", "low", "high", "candidate", "baseline", "n", "more_runs"),
    *("probability_of_improvement", "probability_low", "probability_high"),
)


def record_methods(record: Record, summary: MethodSummary) -> None:
    """The figures as metrics, and all of them with each run's score as `methods.json`."""
    at_step: dict[int, dict[str, float]] = defaultdict(dict)
    methods, tasks = (set(summary.runs[each]) for each in ("method", "task"))
    for row in summary.aggregates.reset_index().to_dict("records"):
        at_step[0] |= _with_ends(f"method/{keys.key(row['method'])}/{row['statistic']}", row)
    for row in summary.by_task.reset_index().to_dict("records"):
        name = f"{keys.key(row['task'])}/{keys.metric_key(row['method'], methods)}"
        at_step[0] |= _with_ends(f"task/{name}", row) | {f"task_runs/{name}": row["runs"]}
    for row in summary.curves.reset_index().to_dict("records"):
        at_step[round(row["step"])] |= _with_ends(f"curve/{keys.key(row['method'])}/{summary.statistic}", row)
    for method, rows in summary.profiles.groupby("method"):
        for place, row in enumerate(rows.reset_index().to_dict("records")):
            at_step[place] |= _with_ends(f"profile/{keys.key(str(method))}/share", row)
            at_step[place]["profile/threshold"] = row["threshold"]
    if isinstance(summary, MethodVerdict):
        figures = {f"gate/{name}": getattr(summary, name) for name in _OF_A_VERDICT}
        at_step[0] |= {name: value for name, value in figures.items() if value is not None}
        for row in summary.task_verdicts.reset_index().to_dict("records"):
            at_step[0] |= _with_ends(f"task_gain/{keys.metric_key(row['task'], tasks)}", row, "difference")
        record.tag(
            {
                "outcome": summary.outcome,
                "gate.reason": summary.reason,
                "gate.regressed_tasks": ", ".join(summary.regressed_tasks),
                "gate.suspected_tasks": ", ".join(summary.suspected_tasks),
            }
        )
    for step in sorted(at_step):
        record.figures(at_step[step], step)
    record.text("methods.json", json.dumps(summary.to_json(), indent=1))


def _with_ends(name: str, row: Mapping[Hashable, Any], value: str = "value") -> dict[str, float]:
    return {name: row[value], f"{name}_low": row["low"], f"{name}_high": row["high"]}
