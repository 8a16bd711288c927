"""Children that end with their parent. A killed parent cannot end them itself."""

import atexit
import os
import signal
import subprocess
import sys
import threading
import time


def end_with(parent: int, how: signal.Signals = signal.SIGTERM) -> None:
    """Call in the child."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), how)

    threading.Thread(target=watch, daemon=True).start()


def end_with_us(child: int) -> None:
    """For a child whose code is not ours: a watcher waits on a pipe that closes if this process is killed."""
    script = f"import os, sys; sys.stdin.read(); os.kill({child}, {signal.SIGTERM.value})"
    watcher = subprocess.Popen(
        [sys.executable, "-I", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    @atexit.register
    def dismiss() -> None:
        watcher.kill()
        watcher.communicate()
