"""Children that end with their parent. A killed parent cannot end them itself."""

import atexit
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path


def end_with(parent: int, how: signal.Signals = signal.SIGTERM) -> None:
    """Call in the child."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), how)

    threading.Thread(target=watch, daemon=True).start()


def end_with_us(child: int) -> None:
    """For a child whose code is not ours."""
    watcher = _after_us(f"os.kill({child}, {signal.SIGTERM.value})")

    @atexit.register
    def dismiss() -> None:
        watcher.kill()
        watcher.communicate()


def remove_after_us(folder: Path) -> None:
    """For a process that ends by being killed, along with its children. So the watcher is no child."""
    atexit.register(
        _after_us(f"shutil.rmtree({str(folder)!r}, True)", "os.fork() and os._exit(0)").communicate
    )


def _after_us(statement: str, first: str = "pass") -> "subprocess.Popen[bytes]":
    """A watcher waits on a pipe, which closes however this process ends."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", f"import os, shutil, sys; {first}; sys.stdin.read(); {statement}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
