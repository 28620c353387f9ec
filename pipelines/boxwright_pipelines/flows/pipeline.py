"""The project's DVC pipeline, run one stage at a time."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo
from dvc.repo.reproduce import get_active_graph, plan_repro
from dvc.stage import Stage

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError, TransientError
from boxwright_pipelines.flows.cache import CacheLedger
from boxwright_pipelines.flows.lock import RepoLock
from boxwright_pipelines.flows.processes import process_group
from boxwright_pipelines.project.paths import Project

# What DVC says about its own bookkeeping, which would bury what the stages say.
_CHATTER = re.compile(
    r"\s*$|> |Running stage |(Updating|Generating) lock file |To (track|enable auto staging)"
    r"|\s+(git add|dvc config) |Use `dvc push`"
)
_EXIT_STATUS = re.compile(r"ERROR: failed to reproduce .* exited with (-?\d+)$")


class Pipeline:
    def __init__(self, project: Project, repo: Repo, log: Callable[[str], None]) -> None:
        self.project, self.repo, self.log = project, repo, log
        self.lock = RepoLock(repo, log)
        self.ledger = CacheLedger(project, repo)
        self._lock_file = project.pipeline.with_suffix(".lock")
        self._lock_backup = project.state / "dvc.lock.before"

    def stage_names(self) -> list[str]:
        """The stages of dvc.yaml, in the order in which `dvc repro` runs them."""
        with self.lock.exclusive():
            self._recover()
            stages = self.repo.stage.collect(str(self.project.pipeline))
            graph = get_active_graph(self.repo.index.graph)
            return [self._name(stage) for stage in plan_repro(graph, stages)]

    def is_up_to_date(self, name: str) -> bool:
        with self.lock.exclusive():
            return not self._stage(name).changed()

    def reproduce(self, name: str) -> None:
        """Run one stage, passing on each line that it prints."""
        command = [sys.executable, "-P", "-m", "dvc", "--wait-for-lock", "repro", "-s", name]
        search_path = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
        environment = {**os.environ, "PATH": os.pathsep.join(search_path), "PYTHONUNBUFFERED": "1"}
        complaint: list[str] = []
        with self._recording(), process_group(command, self.project.root, environment) as process:
            for line in map(str.rstrip, process.stdout or ()):
                if _CHATTER.match(line):
                    continue
                if complaint or line.startswith(("Error: ", "ERROR: failed to reproduce")):
                    complaint.append(line)
                else:
                    self.log(line)
            if process.wait():
                raise _failure(name, complaint, process.returncode)
        for line in complaint:
            self.log(line)

    def verify(self, paths: Collection[Path]) -> None:
        """Check outputs against dvc.lock. A damaged one is deleted, so that it is built again.

        DVC restores a file from its cache without reading it, and from then on believes its hash.
        """
        outputs = [out for out in self.repo.index.outs if Path(out.fs_path) in paths]
        for output in outputs:
            path = Path(output.fs_path)
            files = list(self.repo.dvcignore.find(output.fs, str(path))) if path.is_dir() else []
            if _dvc_hash(path, files) == output.hash_info.value:
                continue
            cache = self.repo.cache.local
            for name in self.ledger.with_contents({output.hash_info.value}):
                cached = Path(cache.oid_to_path(name))
                if cached.exists() and _md5(cached) != name.removesuffix(".dir"):
                    cached.unlink()
            output.remove()
            raise BoxwrightError(
                f"{output} is not what its stage wrote: its hash differs from dvc.lock's. It was "
                "deleted, and the next run builds it again. Check the disk that holds .dvc/cache."
            )

    def record_report(self) -> None:
        """Tell DVC that the report, as it is now, is its stage's output."""
        with self._recording(), lock_repo(self.repo):
            (output,) = self.repo.find_outs_by_path(str(self.project.report))
            if output.stage.changed_deps():  # the stage has to run anyway
                return
            # Not into the run cache, from which `dvc repro` would bring back an old decision.
            output.stage.save(run_cache=False)
            output.stage.commit()
            output.stage.dump(update_pipeline=False)

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """For a block that writes dvc.lock: keep a copy, and note what it adds to the cache."""
        before = self._read_lock_file()
        write_atomically(self._lock_backup, before)
        try:
            yield
        finally:
            self._recover()
        self.ledger.note(before, self._read_lock_file())

    def _recover(self) -> None:
        """DVC writes dvc.lock in place. Put back one that a crash or a full disk cut short."""
        if not self._lock_backup.exists():
            return
        try:
            whole = bool(Lockfile(self.repo, str(self._lock_file)).load().get("stages"))
        except DvcException:
            whole = False
        if not whole and self._lock_file.exists():
            if before := self._lock_backup.read_bytes():
                write_atomically(self._lock_file, before)
            else:
                self._lock_file.unlink()
        self._lock_backup.unlink()

    def _read_lock_file(self) -> bytes:
        return self._lock_file.read_bytes() if self._lock_file.exists() else b""

    def _name(self, stage: Stage) -> str:
        """What DVC calls the stage when it runs in the project's root."""
        file = os.path.relpath(stage.path, self.project.root)
        name = getattr(stage, "name", None)
        return (name if file == self.project.pipeline.name else f"{file}:{name}") if name else file

    def _stage(self, name: str) -> Stage:
        return next(stage for stage in self.repo.index.stages if self._name(stage) == name)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _dvc_hash(path: Path, files: list[str]) -> str | None:
    """What dvc.lock records for a file, or for a folder of `files`."""
    if not path.is_dir():
        return _md5(path) if path.exists() else None
    names = sorted(Path(file).relative_to(path).as_posix() for file in files)
    listing = json.dumps([{"md5": _md5(path / name), "relpath": name} for name in names])
    return f"{hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest()}.dir"


def _failure(name: str, complaint: list[str], status: int) -> BoxwrightError:
    """The stage's own message if it gave one, else DVC's."""
    statuses = [int(found[1]) for line in complaint if (found := _EXIT_STATUS.match(line))]
    status = statuses[-1] if statuses else status
    lines = [line for line in complaint if not _EXIT_STATUS.match(line)]
    message = "\n".join(lines).removeprefix("Error: ").removeprefix("ERROR: ")
    if status == TransientError.exit_status or " is busy, " in message:
        return TransientError(message or f"The {name} stage could not reach what it needs.")
    ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return BoxwrightError(message or f"The {name} stage {ending}. The next run takes it up again.")
