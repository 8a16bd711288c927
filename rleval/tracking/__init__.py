"""The record of a run in MLflow. No other package imports it.

Everything goes through `MlflowClient` with explicit run ids, so a run that the caller has open is
never touched.
"""

import os

from rleval.runtime.home import switch_off_telemetry

switch_off_telemetry()
# MLflow would print the address of each run that ends, with any password in it.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
