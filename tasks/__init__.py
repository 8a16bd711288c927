"""Prefect tasks: each calls a stage of the library, then records its result. Use them in your own flows."""

from rleval.runtime.home import switch_off_telemetry

switch_off_telemetry()

from rleval.tasks.checkpoints import (  # noqa: E402
    attempt,
    conclude,
    evaluate,
    evaluate_each,
    find_policies,
    register,
    train,
)
from rleval.tasks.datasets import collect, prepare_datasets  # noqa: E402
from rleval.tasks.estimates import estimate, estimate_metrics, estimate_segments, truth  # noqa: E402
from rleval.tasks.explain import explain  # noqa: E402
from rleval.tasks.gate import gate  # noqa: E402
from rleval.tasks.league import league  # noqa: E402
from rleval.tasks.reporting import remember, report, videos  # noqa: E402
from rleval.tasks.run import Run, tracked_run  # noqa: E402
from rleval.tasks.scenarios import scenarios  # noqa: E402
from rleval.tasks.sweeps import check_sweeps, sweeps  # noqa: E402

__all__ = [
    "Run",
    "attempt",
    "check_sweeps",
    "collect",
    "conclude",
    "estimate",
    "estimate_metrics",
    "estimate_segments",
    "evaluate",
    "evaluate_each",
    "explain",
    "find_policies",
    "gate",
    "league",
    "prepare_datasets",
    "register",
    "remember",
    "report",
    "scenarios",
    "sweeps",
    "tracked_run",
    "train",
    "truth",
    "videos",
]
