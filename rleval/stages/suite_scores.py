"""From the scores of a suite's runs to its table, and to the gate's verdict on two methods."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from rleval.config import Config
from rleval.errors import InputError, not_allowed
from rleval.metrics.units import returns_cancel_out
from rleval.report.method_tables import method_headline
from rleval.results import OF_REWARD, Failure, GateResult, Metrics, SuiteCell, SuiteResult, SuiteRun
from rleval.runtime import notices
from rleval.stages.suite_roster import Roster, some
from rleval.verdict.methods import MethodSummary, MethodVerdict, compare_methods, summarize_methods


@dataclass(frozen=True)
class Judged:
    suite: SuiteResult
    verdict: GateResult | Failure | None


def scored(row: SuiteRun, metrics: Metrics, metric: str) -> SuiteRun:
    """A checkpoint's score is the mean of the metric over its episodes."""
    if metric not in metrics:
        raise InputError(f"gate.metric: on this task, {not_allowed(metric, metrics)}")
    found = metrics[metric]
    if not math.isfinite(found["mean"]):
        raise InputError(f"its mean {metric} is {found['mean']}, which is no score.")
    if metric in OF_REWARD and returns_cancel_out(metrics):
        notices.warn(
            f"On {row.task} a run plays all the agents, whose returns add up to 0 in every game, so its "
            "score cannot tell a strong run from a weak one. A suite has no opponents: play a tournament."
        )
    if found["missing"]:
        notices.warn(f"The score of {row.name} leaves out {found['missing']} episodes that have no {metric}.")
    return replace(row, score=found["mean"], low=found["low"], high=found["high"], episodes=found["n"])


def table_of(rows: list[SuiteRun]) -> pd.DataFrame:
    """As `compare_methods` takes it. A run with no final score has one empty row, and no earlier ones."""
    finals = {row.identity for row in rows if row.counts}
    kept = [row for row in rows if row.identity in finals and not math.isnan(row.score)]
    lost = [row for row in rows if row.identity not in finals and row.run and (row.is_final or row.is_gap)]
    kept += [replace(row, score=math.nan, step=None) for row in {row.identity: row for row in lost}.values()]
    table = pd.DataFrame(
        [(row.method, row.task, row.run or "-", row.step, row.score) for row in kept],
        columns=["method", "task", "run", "step", "score"],
    ).astype({"step": "Int64"})
    return table if table["step"].notna().any() else table.drop(columns="step")


def judge(config: Config, roster: Roster, rows: list[SuiteRun]) -> Judged:
    table, gate = table_of(rows), config.gate
    options: dict[str, Any] = {
        "confidence": config.confidence,
        "normalize": {name: task.normalize for name, task in roster.tasks.items() if task.normalize} or None,
    }
    if gate:
        options |= {"statistic": gate.statistic, "direction": gate.direction}
    with notices.gather():  # What is missing has been said, and in more words.
        summary = summarize_methods(table, **options) if table["score"].notna().any() else None
    cells = list(_cells(rows, summary))
    verdict = _verdict(config, rows, table, options) if gate else None
    if isinstance(verdict, MethodVerdict):
        summary = verdict
    suite = SuiteResult(list(roster.tasks), roster.methods, cells, rows, summary)
    return Judged(suite, _outcome(verdict, rows) if isinstance(verdict, MethodVerdict) else verdict)


def _cells(rows: list[SuiteRun], summary: MethodSummary | None) -> Iterator[SuiteCell]:
    by_cell: dict[tuple[str, str], list[SuiteRun]] = defaultdict(list)
    for row in rows:
        by_cell[row.method, row.task].append(row)
    for (method, task), own in by_cell.items():
        counted, ends = [row for row in own if row.counts], [math.nan] * 3
        if len(counted) == 1:
            ends = [counted[0].score, counted[0].low, counted[0].high]
        elif counted and summary:
            ends = [float(summary.by_task[end][method, task]) for end in ("value", "low", "high")]
        gaps = [row.state for row in own if row.is_gap]
        value, low, high = ends
        yield SuiteCell(
            method, task, value, low, high, len(counted), gaps.count("missing"), gaps.count("failed")
        )


def _verdict(
    config: Config, rows: list[SuiteRun], table: pd.DataFrame, options: dict[str, Any]
) -> MethodVerdict | Failure:
    """Runs seldom go missing at random, so the rest may flatter either method."""
    gate = config.gate
    assert gate
    gaps = [row for row in rows if row.is_gap and row.method in (gate.candidate, gate.baseline)]
    if barring := [row for row in gaps if row.state == "failed" or config.missing_runs == "fail"]:
        advice = "Mend them. To judge without a run, remove its model and set `missing_runs: warn`."
        return Failure("gate", f"{some(row.name for row in barring)}: no score. {advice}", is_bad_input=True)
    options = options | {"confidence": gate.confidence or config.confidence, "margin": gate.margin}
    try:
        return compare_methods(table, candidate=str(gate.candidate), baseline=str(gate.baseline), **options)
    except InputError as error:
        return Failure("gate", str(error), is_bad_input=True)


def _outcome(verdict: MethodVerdict, rows: list[SuiteRun]) -> GateResult:
    pair = (verdict.candidate_name, verdict.baseline_name)
    missing = some(row.name for row in rows if row.is_gap and row.method in pair)
    reason = " ".join([method_headline(verdict), *[f"It is judged without {missing}."] * bool(missing)])
    return GateResult(verdict.outcome, reason, candidate=verdict.candidate_name)
