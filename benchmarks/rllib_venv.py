"""Running a script in RLlib's own venv, where nothing can leave the machine."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

_LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_RAY_STAYS_HERE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def python():
    """The venv's Python, or None if `make bench` has not made it."""
    path = Path(os.environ.get("RLLIB_VENV", ".venv-rllib")) / "bin" / "python"
    return path if path.exists() else None


def run(script, *arguments):
    """What the script prints as JSON on its last line."""
    command = [python(), Path(__file__).with_name(script), *map(str, arguments)]
    if (
        shutil.which("unshare")
        and not subprocess.run([*_LOOPBACK_ONLY, "true"], capture_output=True).returncode
    ):
        command = [*_LOOPBACK_ONLY, *command]
    with tempfile.TemporaryDirectory() as home:  # Ray and RLlib leave files in the home folder.
        variables = os.environ | _RAY_STAYS_HERE | {"OMP_NUM_THREADS": "1", "HOME": home}
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{script} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])
