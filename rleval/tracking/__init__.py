"""The record of a run in MLflow. No other package imports it.

Everything goes through `MlflowClient` with explicit run ids, so a run that the caller has open is
never touched.
"""

from rleval.runtime.home import switch_off_telemetry

switch_off_telemetry()
