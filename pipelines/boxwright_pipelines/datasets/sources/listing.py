"""The files of a source folder, and their content hashes. Standard library only: `plan` uses it."""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from boxwright.errors import BoxwrightError
from boxwright.progress import track
from boxwright.walking import walk
from boxwright_pipelines.datasets.cache import read_cache, write_cache

Stamp = str  # changes whenever the file does

_LITTER = frozenset({"__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini"})
_PROJECT_MARKS = frozenset({"dvc.yaml", "params.yaml"})
_PROJECT_FILES = _PROJECT_MARKS | {
    "dvc.lock",
    "splits.lock",
    "artifacts",
    "reports",
    "releases",
    "predictions",
}
# A file can change again within one tick of its file system's clock; FAT's is two seconds.
_SETTLED_NS = 2_000_000_000


def is_passed_over(name: str, exclude: Sequence[str] = ()) -> bool:
    """Whether a file or folder is hidden, an operating system's litter, or in `data.exclude`."""
    last = name.rpartition("/")[2]
    if last.startswith((".", "~$")) or last in _LITTER:
        return True
    return bool(exclude) and any(
        pattern.rstrip("/") == name or fnmatchcase(part, pattern.rstrip("/"))
        for pattern in exclude
        for part in (name, last)
    )


def list_files(root: Path, exclude: Sequence[str] = ()) -> dict[str, Stamp]:
    """Every file under `root`, by its path with forward slashes, in order.

    Links are followed. What a Boxwright project inside `root` writes is no part of the source.
    """

    def skip(entry: os.DirEntry[str], name: str) -> bool:
        if entry.name in _PROJECT_FILES:
            beside = Path(entry.path).parent
            if all((beside / mark).exists() for mark in _PROJECT_MARKS):
                return True
        return is_passed_over(name, exclude) or (
            entry.is_dir(follow_symlinks=False) and Path(entry, "pyvenv.cfg").exists()
        )

    try:
        files = {name: stamp_of(entry) for entry, name in walk(str(root), skip) if entry.is_file()}
    except OSError as error:
        raise BoxwrightError(
            f"Cannot list {error.filename}: {error.strerror}. "
            "Make it readable, or add it to data.exclude."
        ) from None
    return dict(sorted(files.items()))


def stamp_of(file: Path | os.DirEntry[str]) -> Stamp:
    # The change time catches an edit that keeps the size and puts the modification time back.
    stat = file.stat()
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def known_hashes(root: Path, files: Mapping[str, Stamp], state: Path | None) -> dict[str, str]:
    """The SHA-256 of those files that have not changed since `content_hashes` saw them."""
    cached = read_cache(state, "hashes", str(root.resolve()))
    return {name: seen[1] for name, seen in cached.items() if files.get(name) == seen[0]}


def content_hashes(root: Path, files: Mapping[str, Stamp], state: Path | None) -> dict[str, str]:
    """The SHA-256 of every file, reading only the changed ones; "" for one that cannot be read."""
    hashes = known_hashes(root, files, state)
    changed = [name for name in files if name not in hashes]
    if not changed:
        return hashes
    settled = time.time_ns() - _SETTLED_NS
    for name in track(changed, "Hashing the source", len(changed)):
        try:
            hashes[name] = hash_file(root / name)
        except OSError:
            hashes[name] = ""  # the download stage names the file, if it is needed at all
    lasting = {
        name: (stamp, hashes[name])
        for name, stamp in files.items()
        if hashes[name] and max(map(int, stamp.split()[1:])) < settled
    }
    write_cache(state, "hashes", str(root.resolve()), lasting)
    return hashes


def verify_checksum(path: Path, checksum: str | None, shown: str) -> None:
    """`checksum` is ALGORITHM:HEX; `shown` names the file in the message."""
    algorithm, _, expected = (checksum or "").partition(":")
    if checksum and (actual := hash_file(path, algorithm)) != expected:
        raise BoxwrightError(
            f"{shown} has the checksum {algorithm}:{actual}, not {checksum}.\n"
            "It is damaged or has changed; if the change is meant, update data.checksum."
        )
