"""Where rleval keeps its state, and the settings that keep it on this machine."""

import json
import os
import tomllib
from pathlib import Path

from rleval.errors import InputError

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


def use_prefect_profile() -> None:
    """If the active profile names a server. Moving Prefect's home into ours would hide that profile."""
    usual = Path(os.environ.get("PREFECT_HOME") or "~/.prefect", "profiles.toml")
    path = Path(os.environ.get("PREFECT_PROFILES_PATH") or usual).expanduser()
    if "PREFECT_API_URL" in os.environ or not path.is_file():
        return
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"Prefect's profiles in {path} cannot be read: {error}") from None
    active = stored.get("profiles", {}).get(os.environ.get("PREFECT_PROFILE") or stored.get("active"), {})
    if url := active.get("PREFECT_API_URL"):
        os.environ.update(PREFECT_PROFILES_PATH=str(path.resolve()), PREFECT_API_URL=url)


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
