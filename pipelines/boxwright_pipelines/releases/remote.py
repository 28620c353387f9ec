"""Releases on the project's DVC remote.

They lie in a folder of their own there, with their index, and not among DVC's objects. So another
machine finds them with no git commit that points at them, and `dvc gc --cloud` leaves them alone.
Call these inside `Store.locked`.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dvc.exceptions import DvcException, NotDvcRepoError, UploadError
from dvc.fs import FileSystem
from dvc.repo import Repo
from dvc.utils.serialize import load_yaml
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.transfer import transfer

from boxwright.errors import BoxwrightError, TransientError
from boxwright_pipelines.datasets.sources.credentials import redact
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.records import Index, Release
from boxwright_pipelines.releases.store import RECORD, Store


def open_repo(project: Project) -> Repo:
    try:
        return Repo(str(project.root), _wait_for_lock=True)
    except NotDvcRepoError:
        raise BoxwrightError(f"DVC is not set up in {project.root}. Run: dvc init") from None
    except DvcException as error:
        raise BoxwrightError(f"DVC cannot open {project.root}: {error}") from None


class ReleaseRemote:
    def __init__(self, project: Project, repo: Repo, store: Store, folder: str) -> None:
        self.name: str = repo.config["core"]["remote"]
        self._project, self._repo, self._store, self._folder = project, repo, store, folder

    @staticmethod
    def is_set(repo: Repo) -> bool:
        return bool(repo.config["core"].get("remote"))

    def read(self) -> Index:
        with self.reaching():
            fs, path = self._locate("index.json")
            if not fs.exists(path):
                return Index()
            return Index.parse(fs.read_bytes(path), f"The index on the remote {self.name}")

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

    def push(self) -> None:
        """Upload what the remote lacks: the index last, so that it names only whole releases."""
        ours, theirs = self._store.read(), self.read()
        if not ours.continues(theirs):
            if theirs.continues(ours):
                return
            raise self._conflict()
        if ours == theirs:
            return
        with self.reaching():
            for release in filter(self._store.has, ours.releases[len(theirs.releases) :]):
                if not self._store.is_whole(release):
                    continue  # `fetch` would only refuse it
                self._push_outputs(self._store.folder(release.number) / "dvc.lock")
                for name in (*release.files, RECORD):
                    self._upload(self._store.folder(release.number) / name)
            self._upload(self._store.index_file)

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

    def _push_outputs(self, lock: Path) -> None:
        """Upload what a release's dvc.lock names. `dvc push` sees only the work tree's."""
        remote, cache = self._repo.cloud.get_remote(), self._repo.cache.local
        if remote.fs.version_aware or not lock.exists():  # the former stores by path, not by hash
            return
        wanted = {out.fs_path for out in self._repo.index.outs if out.can_push and not out.remote}
        hashes = [
            HashInfo("md5", out["md5"])
            for stage in load_yaml(str(lock))["stages"].values()
            for out in stage.get("outs", ())
            if str(self._project.root / out["path"]) in wanted and cache.exists(out["md5"])
        ]
        if failed := transfer(cache, remote.odb, hashes, shallow=False).failed:
            raise UploadError(len(failed))

    def _upload(self, file: Path) -> None:
        fs, path = self._locate(*file.relative_to(self._store.root).parts)
        fs.makedirs(fs.parent(path))
        fs.put_file(str(file), path)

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
