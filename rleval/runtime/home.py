"""Where rleval keeps its state, and the settings that keep it on this machine."""

import json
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


def prefect_home() -> Path:
    folder = Path(os.environ.get("PREFECT_HOME") or home() / "prefect").expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def is_held(lock: Path) -> bool:
    """Whether a live process holds the lock. The system frees it however that process ends."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


def running_servers() -> dict[str, str]:
    """The addresses, under `prefect` and `mlflow`, of the servers of a live `rleval up` on this home."""
    try:
        addresses = dict(json.loads((home() / "up.json").read_bytes()))
    except FileNotFoundError:
        return {}
    return addresses if is_held(home() / "up.lock") else {}
