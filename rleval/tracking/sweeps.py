"""Sweeps in MLflow: a curve for each policy, whose steps are the places of the levels."""

import json
from collections.abc import Sequence

from rleval.config.sweeps import is_number
from rleval.results import SweepResult
from rleval.runtime import keys
from rleval.tracking.record import Record


def record_sweeps(record: Record, sweeps: Sequence[SweepResult]) -> None:
    for sweep in sweeps:
        group = f"sweep/{keys.key(sweep.over)}"
        record.figures({f"{group}/limit": sweep.limit})
        for step, points in enumerate(zip(*(each.points for each in sweep.curves.values()), strict=True)):
            figures = {f"{group}/level": points[0].level} if is_number(points[0].level) else {}
            for who, point in zip(sweep.curves, points, strict=True):
                name = f"{group}/{who}"
                figures |= {name: point.value, f"{name}_low": point.low, f"{name}_high": point.high}
            record.figures(figures, step)
        record.tag(
            {
                keys.shortened(f"{group}/{who}_breaks"): json.dumps(curve.breaks)
                for who, curve in sweep.curves.items()
            }
        )
