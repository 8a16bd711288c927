"""`rleval run`"""

import json
import os
import shlex
import shutil
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

from rleval.cli import terminal
from rleval.config import Config, load_config
from rleval.errors import RlevalError, explain
from rleval.report import junit
from rleval.report.headline import headline
from rleval.report.tables import tables
from rleval.results import STOPPED, BadNewsError, RunResult
from rleval.runtime import masking
from rleval.runtime.home import prefect_home, running_servers, use_prefect_profile
from rleval.usercode.own_code import raised_at

_TERMINATED = 128 + signal.SIGTERM


def run_once(path: Path, overrides: list[str], as_json: bool, resume: bool, cases: Path | None) -> int:
    # Written first, so that a CI system never shows an earlier run's cases for one that was killed.
    _write(cases, junit.of_error(path.stem, "The run did not come to its end."))
    try:
        with terminal.stdout_to_stderr() if as_json else nullcontext():
            result = _run(load_config(path, overrides), resume)
    except Exception as error:
        _write(cases, junit.of_error(path.stem, masking.masked(explain(error))))
        raise
    _write(cases, junit.of_run(result))
    if as_json:
        print(json.dumps(result.to_json(), indent=1))
    else:
        _show(result)
    for line in result.failures:
        print(line, file=sys.stderr)
    failures = [failure for each in result.checkpoints for failure in each.failures]
    if not all(failure.is_bad_input for failure in failures) and not os.environ.get("RLEVAL_TRACEBACK"):
        print("To see where it was raised, run again with RLEVAL_TRACEBACK=1.", file=sys.stderr)
    if result.outcome in STOPPED:
        return 3
    if not result.failures:
        return 0
    only_bad_input = not result.gate_failure and all(
        any(failure.is_bad_input for failure in each.failures) for each in result.checkpoints
    )
    return 2 if only_bad_input else 1


def _write(path: Path | None, text: str) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def _run(config: Config, resume: bool) -> RunResult:
    print(f"{config.name}: starting Prefect and MLflow", file=sys.stderr, flush=True)
    # Prefect reads these on import. Its console would repeat each error with a traceback.
    use_prefect_profile()
    os.environ["PREFECT_HOME"] = str(prefect_home())
    if not os.environ.get("RLEVAL_TRACEBACK"):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    # An orderly exit, unlike the default for SIGTERM, stops the embedded server.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    from rleval.flows import pipeline

    try:
        with terminal.showing_progress(), terminal.showing_log():
            result: RunResult = pipeline(config, resume=resume)
    except BadNewsError as error:
        return error.result
    except SystemExit as error:
        if error.code == _TERMINATED:
            raise
        # Its code is not ours to pass on: 0 would mean that all is well, and 3 a regression.
        raise RlevalError(f"Your code called sys.exit({error.code!r}){raised_at(error)}.") from error
    return result


def _show(result: RunResult) -> None:
    print()
    for table in tables(result):
        terminal.show(table)
    print(headline(result), end="\n\n")
    print(f"Report: {Path(result.report).as_uri()}")
    print(f"In MLflow: {result.url}")
    if not result.tracking_uri.startswith(("http:", "https:")) and "mlflow" not in running_servers():
        command = "rleval" if shutil.which("rleval") else shlex.quote(sys.argv[0])
        print(f"To open it, start the UIs from this folder: {command} up")
