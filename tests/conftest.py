import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import settings
from toys import SUPPORT

from rleval.runtime.home import switch_off_telemetry

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

for variable in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_HOME"):
    os.environ.pop(variable, None)
switch_off_telemetry()
os.environ["PREFECT_LOGGING_LEVEL"] = (
    "WARNING"  # The embedded server logs at exit, after pytest's streams close.
)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One home, so that the tests share one Prefect database and one MLflow store."""
    folder = tmp_path_factory.mktemp("home")
    os.environ["RLEVAL_HOME"] = str(folder)
    os.environ["PREFECT_HOME"] = str(folder / "prefect")
    (folder / "prefect").mkdir()
    return folder


@pytest.fixture
def store(home):
    from mlflow import MlflowClient

    return lambda: MlflowClient(f"sqlite:///{home / 'mlflow.db'}")


@pytest.fixture
def pipeline():
    from rleval.flows import pipeline

    return pipeline


@pytest.fixture
def write_config(tmp_path):
    def write(**settings):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump(json.loads(json.dumps(settings, default=str)), sort_keys=False))
        return path

    return write


@pytest.fixture
def cli(tmp_path):
    """Run the installed command in a process of its own. With `wait=False`, give the process."""

    def run(*arguments, wait=True, **variables):
        command = [str(Path(sys.executable).with_name("rleval")), *map(str, arguments)]
        path = os.pathsep.join(filter(None, [str(SUPPORT), os.getenv("PYTHONPATH")]))
        env = os.environ | {"PYTHONPATH": path} | variables
        env = {name: str(value) for name, value in env.items() if value is not None}
        options = {
            "cwd": tmp_path,
            "env": env,
            "text": True,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        return (
            subprocess.run(command, timeout=400, **options) if wait else subprocess.Popen(command, **options)
        )

    return run
