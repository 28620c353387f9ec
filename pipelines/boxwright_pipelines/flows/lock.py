"""Mutual exclusion with DVC commands that a user runs by hand.

DVC lets go of the project's lock while a stage's command runs, and records instead, in a file
named rwlock, which process is using which paths. So at any moment a `dvc repro` holds one or the
other, and a flow that has the lock and finds no live process in that file has the project alone.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from dvc.repo import Repo, lock_repo
from dvc.rwlock import RWLOCK_FILE, rwlock


class RepoLock:
    def __init__(self, repo: Repo, log: Callable[[str], None]) -> None:
        self._repo, self._log = repo, log
        self._record = Path(repo.tmp_dir) / RWLOCK_FILE
        self._reading = False

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Wait until no other DVC command is at work, and keep them all out during the block."""
        for attempt in itertools.count():
            with lock_repo(self._repo):
                if not any(map(_is_dvc, self._recorded_processes())):
                    if not self._reading:
                        # DVC would refuse a record that a power cut truncated, or whose process
                        # numbers have gone to other programs since.
                        self._record.unlink(missing_ok=True)
                    yield
                    return
            if attempt == 0:
                self._log("Waiting for a DVC command in this project to end.")
            time.sleep(1)

    @contextmanager
    def read_lock(self, path: Path) -> Iterator[None]:
        """Mark `path` as being read, so that DVC refuses to run the stage that writes it."""
        repo, command = self._repo, " ".join(sys.argv)
        hardlink = repo.config["core"].get("hardlink_lock", False)
        with ExitStack() as stack:
            with self.exclusive():
                stack.enter_context(
                    rwlock(repo.tmp_dir, repo.fs, command, [str(path)], [], hardlink)
                )
            self._reading = True
            try:
                yield
            finally:
                self._reading = False

    def _recorded_processes(self) -> set[int]:
        try:
            paths = json.loads(self._record.read_bytes())
        except (FileNotFoundError, ValueError):
            return set()
        readers = [user for users in paths.get("read", {}).values() for user in users]
        return {user["pid"] for user in [*readers, *paths.get("write", {}).values()]}


def _is_dvc(pid: int) -> bool:
    try:
        words = psutil.Process(pid).cmdline()
    except psutil.Error:
        return False
    return pid != psutil.Process().pid and any(Path(word).name == "dvc" for word in words[:4])
