"""Prefect flows: the order of the stages, and how a flow run starts and ends."""

from rleval.runtime.home import switch_off_telemetry

switch_off_telemetry()

from rleval.flows.entry import deployed, pipeline  # noqa: E402
from rleval.flows.watching import watch  # noqa: E402

__all__ = ["deployed", "pipeline", "watch"]
