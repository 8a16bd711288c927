"""Starting, watching and ending the processes of `rleval up`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rleval.errors import RlevalError
from rleval.runtime import masking

_STARTUP_SECONDS = 300


class StoppedError(Exception):
    """SIGINT, SIGTERM or SIGHUP arrived."""


class Children:
    def __init__(self, env: dict[str, str], logs: Path) -> None:
        self.env, self._logs = env, logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self.is_asked_to_stop = False
        logs.mkdir(parents=True, exist_ok=True)

    def start(self, role: str, *arguments: object) -> None:
        """Each has its own process group, so Ctrl-C reaches only us, and we choose the order of ending."""
        # With -P, a `tasks.py` or `mlflow/` in the working folder is not imported in place of the real one.
        command = [sys.executable, "-P", "-m", "rleval.serving", str(os.getpid()), role, *map(str, arguments)]
        with self._log(role).open("wb") as log:
            self._running[role] = subprocess.Popen(
                command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def finish(self, role: str, *arguments: object) -> tuple[int, str]:
        """Run a function of `__main__` to its end, and give its exit code and what it printed."""
        self.start(role, *arguments)
        process = self._running[role]
        self.wait_until(lambda: process.poll() is not None, role, ending=role)
        self.stop(role, 0)
        return process.returncode, self.printed(role)

    def wait_until(self, condition: Callable[[], bool], what: str | None, ending: str | None = None) -> None:
        """`what` names the wait, and None means no time limit. It fails if any child but `ending` exits."""
        deadline = time.monotonic() + _STARTUP_SECONDS
        while not condition():
            if self.is_asked_to_stop:
                raise StoppedError
            for role, process in self._running.items():
                if role != ending and process.poll() is not None:
                    raise RlevalError(
                        f"The {role} process ended. From {self._log(role)}:\n{self.printed(role)[-2000:]}"
                    )
            if what and time.monotonic() > deadline:
                raise RlevalError(
                    f"{what} was not ready within {_STARTUP_SECONDS} seconds. See {self._logs}."
                )
            time.sleep(0.2)

    def stop(self, role: str, seconds: float) -> None:
        """Send SIGTERM, wait up to `seconds`, and then send SIGKILL to what is left of its process group."""
        if process := self._running.pop(role, None):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def stop_all(self, seconds: float) -> None:
        for role in reversed(list(self._running)):
            self.stop(role, seconds)

    def printed(self, role: str) -> str:
        return masking.masked(self._log(role).read_text(encoding="utf-8", errors="replace").strip())

    def _log(self, role: str) -> Path:
        return self._logs / f"{role}.log"
