"""From a suite's result to MLflow."""

from collections import Counter
from typing import get_args

from rleval.results import RunResult, RunState, SuiteRun
from rleval.tracking.methods import record_methods
from rleval.tracking.record import Record


def tags_of(row: SuiteRun) -> dict[str, str]:
    """Of the child run, by which MLflow's table can be filtered and grouped."""
    return {name: value for name, value in zip(("method", "task", "run"), row.identity, strict=True) if value}


def summary(record: Record, result: RunResult) -> None:
    suite = result.suite
    assert suite
    states = Counter(row.state for row in suite.runs)
    record.figures({f"suite/{each}": states[each] for each in get_args(RunState)})
    if suite.comparison:
        record_methods(record, suite.comparison)
    tags = {
        f"suite.{state}": ", ".join(row.name for row in suite.runs if row.state == state)
        for state in ("missing", "failed")
    }
    record.tag(tags | {"rleval.warnings": "\n".join(result.warnings)})
