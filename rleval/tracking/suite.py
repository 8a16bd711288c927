"""From a suite's result to MLflow."""

from collections import Counter

from rleval.results import RunResult, SuiteRun
from rleval.runtime import keys
from rleval.tracking.record import Record
from rleval.verdict.methods import MethodSummary


def tags_of(row: SuiteRun) -> dict[str, str]:
    """Of the child run, by which MLflow's table can be filtered and grouped."""
    return {name: value for name, value in zip(("method", "task", "run"), row.identity, strict=True) if value}


def summary(record: Record, result: RunResult, methods: MethodSummary | None) -> None:
    suite = result.suite
    assert suite
    states = Counter(row.state for row in suite.runs)
    figures: dict[str, float] = {
        f"suite/{each}": states[each] for each in ("played", "kept", "missing", "failed")
    }
    for cell in suite.table:
        key = f"{keys.key(cell.method)}/{keys.metric_key(cell.task, suite.tasks)}"
        figures |= {f"score/{key}": cell.value, f"score/{key}_low": cell.low, f"score/{key}_high": cell.high}
        figures[f"score_runs/{key}"] = cell.runs
    record.figures(figures)
    tags = {
        f"suite.{state}": ", ".join(row.name for row in suite.runs if row.state == state)
        for state in ("missing", "failed")
    }
    record.tag(tags | {"rleval.warnings": "\n".join(result.warnings), "outcome": result.outcome})
