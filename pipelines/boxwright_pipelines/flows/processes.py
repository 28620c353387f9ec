"""Child processes that cannot outlive this one, even if it is killed outright."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

SECONDS_TO_STOP = 10

# The guard's input is a pipe from this process, which the kernel closes however this process ends.
_GUARD = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
os.killpg(0, signal.SIGKILL)
"""


@contextmanager
def process_group(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    output: int | IO[bytes] = subprocess.PIPE,
) -> Iterator["subprocess.Popen[str]"]:
    """Run `command` in a process group of its own, all of which ends when the block does."""
    guard_command = [sys.executable, "-I", "-S", "-c", _GUARD]
    with (
        subprocess.Popen(guard_command, stdin=subprocess.PIPE, process_group=0) as guard,
        subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            process_group=guard.pid,
        ) as process,
    ):
        try:
            yield process
        finally:
            try:
                if process.poll() is None:
                    os.killpg(guard.pid, signal.SIGTERM)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(SECONDS_TO_STOP)
            finally:
                with suppress(ProcessLookupError, PermissionError):  # macOS, if all are dead
                    os.killpg(guard.pid, signal.SIGKILL)


def end_with_runner() -> None:
    """Prefect's runner gives each run a process, which would go on if the runner were killed."""
    runner = multiprocessing.parent_process()
    if runner is None:
        return

    def watch() -> None:
        runner.join()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
