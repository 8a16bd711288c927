"""Where rleval keeps its state, and the settings that keep it on this machine."""

import os
from pathlib import Path

NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def home() -> Path:
    return Path(os.environ.get("RLEVAL_HOME") or ".rleval").expanduser().resolve()


def switch_off_telemetry() -> None:
    """Call before Prefect or MLflow is imported: both read these variables then."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
