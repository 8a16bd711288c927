"""A sweep as a table and as a plot: each policy's curve, and where it breaks."""

import math
from dataclasses import asdict
from typing import Any

from rleval.config.sweeps import is_number
from rleval.errors import brief
from rleval.report.cells import Table, number, with_interval
from rleval.results import RunResult, SweepCurve, SweepPoint, SweepResult


def sweep_tables(result: RunResult) -> list[Table]:
    return list(map(_table, result.sweeps))


def _table(sweep: SweepResult) -> Table:
    names = [
        f"champion ({curve.policy})" if who == "champion" else curve.policy
        for who, curve in sweep.curves.items()
    ]
    rows = [
        [label_of(points[0]), *(cell for each in points for cell in (_figure(each), str(each.n), each.state))]
        for points in zip(*(each.points for each in sweep.curves.values()), strict=True)
    ]
    ends = [f"The {who} {_conclusion(curve)}." for who, curve in sweep.curves.items()]
    return Table(
        f"Sweep over {sweep.over}: {measure_of(sweep)}, mode {sweep.mode}",
        ["level", *(cell for name in names for cell in (name, "n", "state"))],
        rows,
        [" ".join(ends), _rule(sweep)],
    )


def measure_of(sweep: SweepResult) -> str:
    return f"{sweep.statistic} of {sweep.metric}"


def label_of(point: SweepPoint) -> str:
    if not point.is_nominal:
        return _shown(point.level)
    return "nominal" if point.level is None else f"{_shown(point.level)} (nominal)"


def _shown(value: Any) -> str:
    return f"{value:.10g}" if is_number(value) else value if isinstance(value, str) else brief(value)


def _figure(point: SweepPoint) -> str:
    if point.failure is not None:
        return "-"
    figure = with_interval(asdict(point))
    if math.isinf(point.low) != math.isinf(point.high):  # A quantile's one bound may settle the state.
        figure = f"{number(point.value)} [{number(point.low)}, {number(point.high)}]"
    return figure + (f" ({point.missing} missing)" if point.missing else "")


def _conclusion(curve: SweepCurve) -> str:
    if any(each.is_nominal and each.state == "broken" for each in curve.points):
        return "is broken even at the nominal level"
    if curve.breaks:
        return f"breaks at {' and at '.join(map(_shown, curve.breaks))}"
    if all(each.state == "holds" for each in curve.points):
        return "holds at every level"
    return "is not shown to break, nor to hold at every level"


def _rule(sweep: SweepResult) -> str:
    whose = "the champion's" if sweep.champion else "the"
    if not math.isfinite(sweep.limit):
        return f"There is no limit to break, since {whose} nominal value is undefined."
    side = "below" if sweep.direction == "max" else "above"
    rule = f"A level is broken where its whole interval lies {side} {number(sweep.limit)}"
    if isinstance(sweep.breaks_at, str):
        return f"{rule}, which is {sweep.breaks_at} worse than {whose} nominal value."
    return f"{rule}."
