"""Prefect flows: the order of the stages, and nothing else."""

from rleval.home import switch_off_telemetry

switch_off_telemetry()

from rleval.flows.stages import pipeline  # noqa: E402

__all__ = ["pipeline"]
