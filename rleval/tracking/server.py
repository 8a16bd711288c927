"""MLflow's own web app on rleval's store, in one process."""

import os
from typing import Any

from rleval.tracking import store


def create_app() -> Any:
    """`mlflow server` configures its workers in this way, and would add a process that only waits."""
    store.ensure()
    os.environ |= {
        "_MLFLOW_SERVER_FILE_STORE": store.tracking_uri(),
        "_MLFLOW_SERVER_REGISTRY_STORE": store.tracking_uri(),
        "_MLFLOW_SERVER_ARTIFACT_ROOT": store.artifact_root(),
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    from mlflow.server.fastapi_app import app

    return app
