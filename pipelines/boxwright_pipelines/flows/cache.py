"""Keeps DVC's cache from growing by a dataset and a checkpoint every night.

`dvc gc` would also take what users put there themselves and have not committed. So the flow notes
what its own runs add, and deletes only that, once nothing refers to it.
"""

import json
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from dvc.repo import Repo
from dvc.scm import NoSCM

from boxwright.atomic import write_atomically
from boxwright_pipelines.project.paths import Project

# A file's hash, or with ".dir" that of a folder's listing, as DVC's own files write them.
_HASH = re.compile(rb"\b[0-9a-f]{32}(?:\.dir)?\b")
_DVC_FILES = ("--", ":(top)*dvc.lock", ":(top)*.dvc")
_AS_TEXT = ("--patch", "--text", "--no-color", "--no-ext-diff", "--no-textconv")


class CacheLedger:
    def __init__(self, project: Project, repo: Repo) -> None:
        self._project, self._repo = project, repo
        self._file = project.state / "cached-by-runs.v1.txt"
        self._objects = Path(repo.cache.local.path)

    def note(self, lock_before: bytes, lock_after: bytes) -> None:
        if added := _hashes(lock_after) - _hashes(lock_before):
            self._write(self._read() | added)

    def sweep(self) -> int:
        """Delete what runs added and nothing needs any more. Returns the bytes freed."""
        if isinstance(self._repo.scm, NoSCM):
            return 0
        if not self._objects.resolve().is_relative_to(Path(self._repo.dvc_dir).resolve()):
            return 0  # the cache may be shared with projects whose needs cannot be seen from here
        noted, in_use = self._read(), self._in_use()
        if not noted - in_use:
            return 0
        committed = self._committed()
        doomed = self.with_contents(noted) - self.with_contents(in_use | committed)
        for entry in Path(self._repo.stage_cache.cache_dir).glob("*/*/*"):
            if _hashes(entry.read_bytes()) & doomed:
                entry.unlink()
                _remove_if_empty(entry.parent)
        freed = 0
        # Listings go last, so that a sweep that is killed can still find their files.
        for path in map(self._path, sorted(doomed, key=lambda name: name.endswith(".dir"))):
            if path.exists():
                freed += path.stat().st_size
                path.unlink()
        self._write(noted - doomed - committed)
        return freed

    def _in_use(self) -> set[str]:
        """What the work tree and the releases that are kept refer to."""
        names = self._git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        files = [self._project.root / os.fsdecode(name) for name in names.split(b"\0") if name]
        files += [self._project.root / "dvc.lock", *self._project.releases.glob("*/dvc.lock")]
        in_files = b"\n".join(file.read_bytes() for file in files if file.is_file())
        return _hashes(in_files + self._git("diff", "--cached", *_AS_TEXT))

    def _committed(self) -> set[str]:
        """What any commit refers to, on any branch, in a stash or in an experiment."""
        every_commit = ("--all", "--reflog", "--full-history", "--root", "-m", "--format=")
        return _hashes(self._git("log", *every_commit, *_AS_TEXT))

    def with_contents(self, names: set[str]) -> set[str]:
        listings = [self._path(name) for name in names if name.endswith(".dir")]
        return names | {
            entry["md5"]
            for listing in listings
            if listing.exists()
            for entry in json.loads(listing.read_bytes())
        }

    def _git(self, *arguments: str) -> bytes:
        command = ["git", *arguments, *_DVC_FILES]
        return subprocess.check_output(command, cwd=self._project.root)

    def _path(self, name: str) -> Path:
        return self._objects / name[:2] / name[2:]

    def _read(self) -> set[str]:
        return _hashes(self._file.read_bytes()) if self._file.exists() else set()

    def _write(self, names: Iterable[str]) -> None:
        write_atomically(self._file, "\n".join(sorted(names)))


def _hashes(text: bytes) -> set[str]:
    return {name.decode() for name in _HASH.findall(text)}


def _remove_if_empty(folder: Path) -> None:
    if not any(folder.iterdir()):
        folder.rmdir()
