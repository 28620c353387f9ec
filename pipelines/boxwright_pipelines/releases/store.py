"""The releases/ folder: one read-only folder a release, the index, and current.onnx.

The index is the one point of commitment. A release's folder is complete before the index names
it, and current.onnx follows the index by a rename. Whatever a crash leaves between those steps,
`Store.locked` puts right.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock

from boxwright.atomic import replacing, write_atomically
from boxwright.errors import BoxwrightError
from boxwright_pipelines.datasets.sources.listing import hash_file
from boxwright_pipelines.project.paths import Project
from boxwright_pipelines.releases.records import (
    NO_RELEASE,
    DamagedIndex,
    Decision,
    Index,
    Provenance,
    Release,
)

CHECKPOINT = "checkpoint.safetensors"
RECORD = "release.json"
HELD_REMEMBERED = 100


def release_folder(project: Project, which: int | Literal["current"]) -> Path:
    """The folder of a release that is on this machine."""
    store = Store(project)
    index = store.read()
    release = index.live if which == "current" else index.get(which)
    if release is None:
        raise BoxwrightError(NO_RELEASE)
    if not store.has(release):
        raise store.absence(release)
    return store.folder(release.number)


class Store:
    """Reading needs no lock. Every method that writes is to be called inside `locked`."""

    def __init__(self, project: Project) -> None:
        self.root = project.releases
        self.current = self.root / "current.onnx"
        self.index_file = self.root / "index.json"
        self._scratch = self.root / ".scratch"
        self._lock = FileLock(project.state / "releases.lock")

    def folder(self, number: int) -> Path:
        return self.root / f"{number:04d}"

    def read(self) -> Index:
        if self.index_file.exists():
            return Index.parse(self.index_file.read_bytes(), str(self.index_file))
        if self.current.exists() or any(self.root.glob("[0-9][0-9][0-9][0-9]*")):
            raise DamagedIndex(
                f"{self.index_file} is missing, but there are models beside it. "
                f"Restore it, or move {self.root} away to start again."
            )
        return Index()

    def restore_index(self, copy: Index) -> None:
        """Replace a damaged index by `copy`, and add what happened here after that was made."""
        with self._lock:
            while (record := self.folder(len(copy.releases) + 1) / RECORD).exists():
                copy = copy.with_release(Release.model_validate_json(record.read_bytes()))
            live = copy.live
            # Where the live release was here and an earlier one is served, it was rolled back.
            if live and self.has(live) and not self.is_current(live):
                served = next(filter(self.is_current, copy.releases[: live.number]), None)
                copy = copy.rolled_back_to(served) if served else copy
            self._write_index(copy)

    def has(self, release: Release) -> bool:
        return self.folder(release.number).is_dir()

    def is_whole(self, release: Release) -> bool:
        return matches(self.folder(release.number), release.files)

    def holding(self, paths: Iterable[Path]) -> set[int]:
        """The releases in whose folders `paths` lie."""
        folders = {folder for path in paths for folder in path.resolve().parents}
        return {
            r.number for r in self.read().releases if self.folder(r.number).resolve() in folders
        }

    def absence(self, release: Release) -> BoxwrightError:
        state = "has been changed" if self.has(release) else "is not on this machine"
        return BoxwrightError(
            f"Release {release.number} ({self.folder(release.number)}) {state}. If it was pushed "
            f"to a DVC remote, run: boxwright releases --fetch {release.number}"
        )

    @contextmanager
    def locked(self) -> Iterator[Index]:
        """Keep other writers out, finish what a killed one left, and yield the index."""
        with self._lock:
            index = self.read()
            shutil.rmtree(self._scratch, ignore_errors=True)
            if index.live and not self.is_current(index.live) and self.is_whole(index.live):
                self.commit(index)
            yield index

    def current_hash(self) -> str | None:
        return hash_file(self.current) if self.current.is_file() else None

    def is_current(self, release: Release) -> bool:
        return self.current_hash() == release.served_hash

    def publish(
        self, files: Mapping[str, Path | str], provenance: Provenance, decision: Decision
    ) -> Release:
        """Make the next release of `files`, each a path to copy or a text, and put it live."""
        index = self.read()
        number = len(index.releases) + 1
        with self._assembling(number) as folder:
            for name, content in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                if isinstance(content, Path):
                    shutil.copyfile(content, folder / name)
                else:
                    (folder / name).write_text(content, encoding="utf-8")
            hashes = {name: hash_file(folder / name) for name in files}
            release = Release(number=number, provenance=provenance, decision=decision, files=hashes)
            _write_record(folder, release)
        self.commit(index.with_release(release))
        return release

    def receive(self, release: Release, download: Callable[[str, Path], None]) -> None:
        """Fill a release's folder by calling `download(name, destination)` for each file."""
        with self._assembling(release.number) as folder:
            for name in release.files:
                (folder / name).parent.mkdir(exist_ok=True)
                download(name, folder / name)
            if not matches(folder, release.files):
                raise BoxwrightError(
                    f"The remote's copy of release {release.number} is damaged. "
                    "Replace it with the folder from the machine that made it."
                )
            _write_record(folder, release)

    def hold(self, decision: Decision) -> None:
        index = self.read()
        held = (*index.held, decision)[-HELD_REMEMBERED:]
        self._write_index(index.model_copy(update={"held": held}))

    def commit(self, index: Index) -> None:
        """Make `index` the index, and its live release current.onnx."""
        if index.live is None:
            self._write_index(index)
            return
        if not self.is_whole(index.live):
            raise self.absence(index.live)
        # The copy comes first, so that a full disk stops the change before any of it shows.
        with replacing(self.current) as scratch:
            shutil.copyfile(self.folder(index.live.number) / index.live.provenance.served, scratch)
            self._write_index(index)

    def prune(
        self,
        keep: int,
        spare: Collection[int] = (),
        archive: Callable[[Release], None] | None = None,
    ) -> list[int]:
        """Delete all folders but `keep` and those in `spare`, each after `archive` has had it.

        Their records stay in the index.
        """
        index = self.read()
        live, withdrawn = index.live, index.withdrawn
        by_worth = sorted(
            filter(self.has, index.releases),
            key=lambda release: (release == live, release.number not in withdrawn, release.number),
            reverse=True,
        )
        numbers = [release.number for release in by_worth[keep:] if release.number not in spare]
        for number in numbers:
            if archive:
                archive(index.get(number))
            self._discard(self.folder(number))
        return numbers

    @contextmanager
    def _assembling(self, number: int) -> Iterator[Path]:
        """Yield an empty folder, which becomes that of release `number` if the block ends well."""
        if not self.index_file.exists():
            self._write_index(Index())  # `read` refuses a release's folder without an index
        folder = self._scratch / "new"
        folder.mkdir(parents=True)
        try:
            yield folder
            for path in folder.rglob("*"):
                if path.is_file():
                    path.chmod(0o444)
                _flush(path)
            _flush(folder)
            if self.folder(number).exists():  # damaged, or made by a run killed before its commit
                self.folder(number).rename(self._scratch / "old")
            folder.rename(self.folder(number))
            _flush(self.root)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _discard(self, folder: Path) -> None:
        # By way of a rename, so that a folder with a release's number is never half there.
        folder.rename(self._scratch)
        shutil.rmtree(self._scratch)

    def _write_index(self, index: Index) -> None:
        write_atomically(self.index_file, index.model_dump_json(indent=1))


def _write_record(folder: Path, release: Release) -> None:
    (folder / RECORD).write_text(release.model_dump_json(indent=1), encoding="utf-8")


def matches(folder: Path, hashes: Mapping[str, str]) -> bool:
    return all(
        (folder / name).is_file() and hash_file(folder / name) == expected
        for name, expected in hashes.items()
    )


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
