"""The versions of the code and the packages that made a run."""

import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

from rleval import __version__

_PACKAGES = ("gymnasium", "mlflow", "numpy", "pandas", "prefect", "pyarrow", "stable-baselines3", "torch")


def version_tags(code: Path) -> dict[str, str]:
    """With the commit of the user's own code, if `code` lies in a git checkout."""
    tags = {"version.rleval": __version__, "version.python": platform.python_version()}
    tags |= {f"version.{package}": version(package) for package in _PACKAGES}
    if commit := _git(code, "rev-parse", "HEAD"):
        changes = _git(code, "status", "--porcelain", "--untracked-files=no")
        tags |= {"mlflow.source.git.commit": commit, "git.dirty": str(bool(changes)).lower()}
    return tags


def _git(folder: Path, *arguments: str) -> str:
    try:
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, timeout=10, check=True
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
