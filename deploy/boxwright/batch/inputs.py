"""A job's images in a stable order, kept on disk so that millions of them take no memory."""

# os.path, not pathlib: these lines run for every image, and it is several times as fast.
# ruff: noqa: PTH100, PTH116, PTH122

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePath

from boxwright.batch.finding import Finder
from boxwright.errors import BoxwrightError
from boxwright.progress import say

# Taken by the file of class names among YOLO labels.
RESERVED_NAME = "classes"

# In bytes. File systems allow 255, and suffixes are added to it.
LONGEST_STEM = 230


@dataclass(frozen=True)
class Input:
    """One image or video file."""

    path: str  # as the user gave it
    name: str  # for files written about it: relative, without a suffix, unique in the job
    stamp: str  # changes when the file does; empty if there is no such file
    first_frame: int = 0  # those before it are done

    def name_of(self, frame: int | None) -> str:
        return self.name if frame is None else f"{self.name}.frame{frame:06}"


class Inputs:
    """Arguments in the order given, each folder or glob sorted by path, and no file twice."""

    def __init__(self, arguments: Iterable[str], finder: Finder) -> None:
        # A database without a name is a scratch file that SQLite removes. Paths are stored as
        # bytes because a file's name need not be valid text.
        self._db = sqlite3.connect("")
        self._db.executescript("""
            CREATE TABLE found (rank, path, absolute, identity, stamp, UNIQUE (identity, absolute));
            CREATE TABLE inputs (path, name, stamp, folded_name UNIQUE);
        """)
        for rank, group in enumerate(finder.groups(arguments)):
            rows = ((rank, *_describe(path)) for path in group)
            self._db.executemany("INSERT OR IGNORE INTO found VALUES (?, ?, ?, ?, ?)", rows)
        self._count = self._db.execute("SELECT count(*) FROM found").fetchone()[0]
        if self._count:
            self._give_names(self._common_folder(finder.folders))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Input]:
        for path, name, stamp in self._db.execute(
            "SELECT path, name, stamp FROM inputs ORDER BY rowid"
        ):
            yield Input(os.fsdecode(path), os.fsdecode(name), stamp)

    def holds(self, path: Path) -> bool:
        """Whether the file at `path` is one of the inputs, under whatever name."""
        identity, _ = _identity_and_stamp(path)
        row = self._db.execute("SELECT 1 FROM found WHERE identity = ?", (identity,)).fetchone()
        return bool(identity and row)

    def close(self) -> None:
        self._db.close()

    def _common_folder(self, searched: Iterable[str]) -> str:
        # What the first and last paths in sorted order share, all share.
        ends = self._db.execute("SELECT min(absolute), max(absolute) FROM found").fetchone()
        folders = [PurePath(os.fsdecode(end)).parent for end in ends]
        return os.path.commonpath([*folders, *map(_absolute, searched)])

    def _give_names(self, root: str) -> None:
        """Keep the folders below `root`. Of a.jpg and a.png, the second is named a.png, not a."""
        rows = self._db.execute("SELECT path, absolute, stamp FROM found ORDER BY rank, path")
        for path, absolute, stamp in rows:
            relative = os.fsdecode(absolute)[len(root) :].replace(os.sep, "/").lstrip("/")
            for name in _possible_names(relative):
                if name.lower() != RESERVED_NAME and self._claim(path, name, stamp):
                    break

    def _claim(self, path: bytes, name: str, stamp: str) -> bool:
        # Windows and macOS take names that differ only in case for one file.
        row = (path, os.fsencode(name), stamp, os.fsencode(name.casefold()))
        added = self._db.execute("INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?)", row)
        return bool(added.rowcount)


def find_inputs(arguments: Sequence[str], finder: Finder) -> Inputs:
    """The inputs that the arguments name, of which at least one exists."""
    try:
        inputs = Inputs(arguments, finder)
    except sqlite3.OperationalError as error:
        raise BoxwrightError(
            f"Cannot list the images in a scratch file: {error}. Set TMPDIR to a folder with room."
        ) from error
    if kinds := sorted(suffix or "no suffix" for suffix in finder.other_suffixes):
        say(f"Passing over files that are not named as images: {', '.join(kinds[:10])}.")
    if not any(item.stamp for item in inputs):
        inputs.close()
        named = ", ".join(arguments[:3]) + ", ..." * (len(arguments) > 3)
        raise BoxwrightError(
            f"Found no image at {named}. Give image files on this machine, or their folder."
        )
    return inputs


def _possible_names(relative: str) -> Iterator[str]:
    folder, slash, file = relative.rpartition("/")
    stem, suffix = os.path.splitext(file)
    while len(os.fsencode(stem)) > LONGEST_STEM:
        stem = stem[:-1]
    name = folder + slash + stem
    yield name
    yield name + suffix
    yield from (f"{name}-{number}" for number in count(2))


def _describe(path: str) -> tuple[bytes, bytes, str, str]:
    return os.fsencode(path), os.fsencode(_absolute(path)), *_identity_and_stamp(path)


def _absolute(path: str) -> str:
    """Links stay unresolved, since each is an input of its own. Windows' drive is left out."""
    return os.path.splitdrive(os.path.abspath(path))[1]


def _identity_and_stamp(path: str | Path) -> tuple[str, str]:
    try:
        status = os.stat(path)
    except OSError:
        return "", ""
    return f"{status.st_dev}:{status.st_ino}", f"{status.st_size}:{status.st_mtime_ns}"
