"""`rleval run`"""

import json
import os
import shlex
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

from rleval.cli import terminal
from rleval.config import Config, load_config
from rleval.home import home
from rleval.report.tables import headline, tables
from rleval.results import CheckpointsFailedError, RunResult


def run_once(path: Path, overrides: list[str], as_json: bool) -> int:
    with terminal.output_reserved() if as_json else nullcontext():
        result = _run(load_config(path, overrides))
    if as_json:
        print(json.dumps(result.to_json(), indent=1))
    else:
        _show(result)
    for line in result.failures:
        print(line, file=sys.stderr)
    if not result.failures:
        return 0
    only_bad_input = all(
        any(failure.is_bad_input for failure in each.failures) for each in result.checkpoints
    )
    return 2 if only_bad_input else 1


def _run(config: Config) -> RunResult:
    print(f"{config.name}: starting Prefect and MLflow", file=sys.stderr, flush=True)
    # Prefect reads these on import. Its console would repeat each error with a traceback.
    os.environ.setdefault("PREFECT_HOME", str(home() / "prefect"))
    Path(os.environ["PREFECT_HOME"]).expanduser().mkdir(parents=True, exist_ok=True)
    if not os.environ.get("RLEVAL_TRACEBACK"):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    # An orderly exit, unlike the default for SIGTERM, stops the embedded server.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    from rleval.flows import pipeline

    try:
        with terminal.showing_progress():
            return pipeline(config)
    except CheckpointsFailedError as error:
        return error.result


def _show(result: RunResult) -> None:
    print()
    for table in tables(result):
        terminal.show(table)
    print(headline(result), end="\n\n")
    print(f"Report: {Path(result.report).as_uri()}")
    if not result.tracking_uri.startswith(("http:", "https:")):
        mlflow = Path(sys.executable).with_name("mlflow")
        server = [
            str(mlflow) if mlflow.exists() else "mlflow",
            "server",
            "--workers",
            "1",
            "--backend-store-uri",
        ]
        print("To open the run in MLflow, start its UI:")
        print("  MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \\")
        print(f"    {shlex.join([*server, result.tracking_uri])}")
    print(f"Run: {result.url}")
