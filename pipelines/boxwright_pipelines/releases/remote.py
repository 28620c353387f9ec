"""Releases on the project's DVC remote.

They lie in a folder of their own there, with their index, and not among DVC's objects. So another
machine finds them with no git commit that points at them, and `dvc gc --cloud` leaves them alone.
Call those that write inside `Store.locked`.
"""

import hashlib
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dvc.exceptions import DvcException, NotDvcRepoError, UploadError
from dvc.fs import FileSystem
from dvc.repo import Repo
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.transfer import transfer
from ruamel.yaml import YAML

from boxwright.atomic import write_atomically
from boxwright.errors import BoxwrightError, TransientError
from boxwright.progress import say
from boxwright_pipelines.datasets.sources.credentials import redact
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.records import DamagedIndex, Index, Release
from boxwright_pipelines.releases.store import RECORD, Store, matches


def open_repo(project: Project) -> Repo:
    try:
        return Repo(str(project.root), _wait_for_lock=True)
    except NotDvcRepoError:
        raise BoxwrightError(f"DVC is not set up in {project.root}. Run: dvc init") from None
    except DvcException as error:
        raise BoxwrightError(f"DVC cannot open {project.root}: {error}") from None


class ReleaseRemote:
    def __init__(self, project: Project, repo: Repo, folder: str) -> None:
        self.name: str = repo.config["core"]["remote"]
        self._project, self._repo, self._folder = project, repo, folder
        self._store = Store(project)

    @classmethod
    def of(cls, project: Project, repo: Repo, folder: str) -> "ReleaseRemote | None":
        """The project's default remote, if it has one."""
        return cls(project, repo, folder) if repo.config["core"].get("remote") else None

    def read(self) -> Index:
        with self.reaching():
            fs, path = self._locate("index.json")
            if fs.exists(path):
                return Index.parse(fs.read_bytes(path), f"The index on the remote {self.name}")
            if self._mark().exists():
                raise TransientError(
                    f"The remote {self.name} no longer has this project's releases. Is it mounted?"
                    f"\nIf they are gone for good, delete {self._mark()} to push them afresh."
                )
            return Index()

    def repair_index(self) -> None:
        """Restore this machine's index from the remote's, if it is damaged. Needs no lock."""
        try:
            self._store.read()
        except DamagedIndex:
            copy = self.read()
            if not copy.releases:
                raise
            self._store.restore_index(copy)
            say(f"{self._store.index_file} was damaged, and is restored from {self.name}.")

    def newest(self) -> Index:
        """The remote's index if it is ahead of this machine's, else this machine's."""
        ours, theirs = self._store.read(), self.read()
        if ours.continues(theirs):
            return ours
        if theirs.continues(ours):
            return theirs
        raise self._conflict()

    def pull(self) -> Index:
        """Catch up with the releases and rollbacks of other machines, and return the index."""
        index = self.newest()
        if index.live:
            self.fetch(index.live)
            if index != self._store.read() or not self._store.is_current(index.live):
                self._store.commit(index)
        return index

    def fetch(self, release: Release) -> None:
        """Download a release unless it is here and whole."""
        if self._store.is_whole(release):
            return
        folder = self._store.folder(release.number).name
        with self.reaching():
            fs, path = self._locate(folder)
            if not fs.exists(fs.join(path, RECORD)):
                raise BoxwrightError(
                    f"Release {release.number} is neither whole on this machine nor on the remote "
                    f"{self.name}. `boxwright releases` lists the others."
                )
            self._store.receive(
                release, lambda name, to: fs.get_file(fs.join(path, *name.split("/")), str(to))
            )

    def push(self) -> list[int]:
        """Upload what the remote lacks or has lost. Returns the releases that neither side has.

        The index goes last, so that it names only whole releases.
        """
        theirs, index = self.read(), self.newest()
        lost = []
        with self.reaching():
            fs, root = self._locate()
            there = set(fs.find(root)) if fs.exists(root) else set()
            for release in index.releases:
                paths = {self._place(file)[1] for file in self._files(release)}
                if release.number <= len(theirs.releases) and paths <= there:
                    continue
                if self._store.is_whole(release):  # else `fetch` would only refuse it
                    self._upload_release(release)
                else:
                    lost.append(release.number)
            if index != theirs:
                self._upload(self._store.index_file)
            if index != Index() and not self._mark().exists():
                write_atomically(self._mark(), "")
        return lost

    def archive(self, release: Release) -> None:
        """Before the copy here is deleted: read the remote's back, and replace it if it differs."""
        with self.reaching():
            folder = self._store.folder(release.number)
            for name, expected in release.files.items():
                fs, path = self._place(folder / name)
                found = fs.exists(path) and hashlib.sha256(fs.read_bytes(path)).hexdigest()
                if found != expected and matches(folder, {name: expected}):
                    self._upload(folder / name)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn whatever the remote's own library raises into a `TransientError`."""
        try:
            yield
        except BoxwrightError:
            raise
        except Exception as error:
            url = self._repo.config["remote"].get(self.name.lower(), {}).get("url", "")
            cause = redact(" ".join(str(error).split()), url) or type(error).__name__
            raise TransientError(
                f"The DVC remote {self.name} failed: {cause}\nCheck it with: dvc status --cloud"
            ) from None

    def _files(self, release: Release) -> list[Path]:
        return [self._store.folder(release.number) / name for name in (*release.files, RECORD)]

    def _upload_release(self, release: Release) -> None:
        self._push_outputs(self._store.folder(release.number) / "dvc.lock")
        for file in self._files(release):
            self._upload(file)

    def _push_outputs(self, lock: Path) -> None:
        """Upload what a release's dvc.lock names. `dvc push` sees only the work tree's."""
        remote, cache = self._repo.cloud.get_remote(), self._repo.cache.local
        if remote.fs.version_aware or not lock.exists():  # the former stores by path, not by hash
            return
        wanted = {out.fs_path for out in self._repo.index.outs if out.can_push and not out.remote}
        hashes = [
            HashInfo("md5", out["md5"])
            for stage in YAML(typ="safe").load(lock)["stages"].values()
            for out in stage.get("outs", ())
            if str(self._project.root / out["path"]) in wanted and cache.exists(out["md5"])
        ]
        if failed := transfer(cache, remote.odb, hashes, shallow=False).failed:
            raise UploadError(len(failed))

    def _upload(self, file: Path) -> None:
        fs, path = self._place(file)
        fs.makedirs(fs.parent(path))
        fs.put_file(str(file), path)

    def _mark(self) -> Path:
        """A file that exists once this machine has seen releases at the remote's address."""
        address = hashlib.sha256(self._locate()[1].encode(errors="replace")).hexdigest()
        return self._project.state / f"pushed-{address[:12]}"

    def _place(self, file: Path) -> tuple[FileSystem, str]:
        return self._locate(*file.relative_to(self._store.root).parts)

    def _locate(self, *parts: str) -> tuple[FileSystem, str]:
        remote = self._repo.cloud.get_remote()
        self._folder = self._folder or _project_name(self._project)
        return remote.fs, remote.fs.join(remote.path, "boxwright", self._folder, *parts)

    def _conflict(self) -> BoxwrightError:
        return BoxwrightError(
            f"This machine and the remote {self.name} each have releases or rollbacks that the "
            f"other lacks.\nTo follow the remote, move {self._store.root} away. To keep both, "
            "give release.remote_folder in params.yaml a new name."
        )


def _project_name(project: Project) -> str:
    """A name that all clones agree on, and that other projects on the same remote do not have."""

    def git(*arguments: str) -> str:
        command = ["git", *arguments]
        return subprocess.run(command, cwd=project.root, capture_output=True, text=True).stdout

    first = git("rev-list", "--first-parent", "--max-parents=0", "HEAD")[:12]
    if not first or git("rev-parse", "--is-shallow-repository").strip() == "true":
        raise BoxwrightError(
            "The releases' folder on the remote is named after the project's first commit, which "
            "is not here.\nRun `git fetch --unshallow`, or set release.remote_folder."
        )
    return "-".join([first, *Path(git("rev-parse", "--show-prefix").strip()).parts])
