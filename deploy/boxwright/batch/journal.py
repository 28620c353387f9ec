"""The results of an unfinished run, stored so that a kill or a power cut loses almost no work.

SQLite makes each write whole or absent, and its lock keeps out a second run with the same output.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path

from boxwright.batch.inputs import Input
from boxwright.batch.work import Entry
from boxwright.errors import BoxwrightError

FORMAT_VERSION = 2
_SECONDS_BETWEEN_COMMITS = 0.25


@dataclass(frozen=True)
class Settings:
    """All that a record or a drawing depends on, apart from its image."""

    model: str
    score: str
    tile: str
    every: int
    draw: str
    version: str


_DIFFERENCES = {
    "model": "another model",
    "score": "another --score",
    "tile": "another --tile",
    "every": "another --every",
    "draw": "another --draw",
    "version": "another version of Boxwright",
}


class Journal:
    """Records by input and frame. One counts only while its file is unchanged.

    A frame's key is its file's key and its number. The file's own key then holds the error that
    ended it, or a row without a line, which says that all frames are in.
    """

    def __init__(self, db: sqlite3.Connection, by_name: bool) -> None:
        self._db = db
        self._by_name = by_name
        self._was_empty = not db.execute("SELECT 1 FROM results LIMIT 1").fetchone()
        # What failed is tried again: the cause may have been a share that was down.
        for (key,) in db.execute("SELECT key FROM results WHERE status = 'failed'").fetchall():
            db.execute("DELETE FROM results WHERE key = ?", (_file_key(key),))
            if key != _file_key(key):
                db.execute("DELETE FROM results WHERE key >= ? AND key < ?", (key, _end(key)))

    def remaining(self, items: Iterable[Input]) -> Iterator[Input]:
        """The inputs that are not done, each with the frame at which it goes on."""
        for item in items:
            if self._was_empty:
                yield item
            elif not self._row(key := self._key(item)):
                query = "SELECT max(key) FROM results WHERE key > ? AND key < ?"
                (last,) = self._db.execute(query, (key, _end(key))).fetchone()
                yield replace(item, first_frame=int(last[len(key) :]) + 1) if last else item

    def earlier(self, items: Iterable[Input]) -> Iterator[Entry]:
        """What an unfinished run left for these inputs."""
        return self.entries(() if self._was_empty else items)

    def entries(self, items: Iterable[Input]) -> Iterator[Entry]:
        for item in items:
            row = self._row(key := self._key(item))
            if not row or row[0] != "done":
                query = "SELECT status, line FROM results WHERE key > ? AND key < ? ORDER BY key"
                yield from (
                    Entry(item, *each) for each in self._db.execute(query, (key, _end(key)))
                )
            if row and row[1]:
                yield Entry(item, *row)

    def add(self, entries: Iterable[Entry]) -> None:
        last_commit = time.monotonic()
        insert = "INSERT INTO results VALUES (?, ?, ?)"
        try:
            for item, group in groupby(entries, lambda entry: entry.item):
                key, frame = self._key(item), None
                for entry in group:
                    number = b"" if (frame := entry.record.frame) is None else b"%012d" % frame
                    self._db.execute(insert, (key + number, entry.status, entry.line))
                    if time.monotonic() - last_commit > _SECONDS_BETWEEN_COMMITS:
                        self._db.commit()
                        last_commit = time.monotonic()
                if frame is not None:
                    self._db.execute(insert, (key, "frames", ""))
        finally:
            self._db.commit()

    def _row(self, key: bytes) -> tuple | None:
        return self._db.execute("SELECT status, line FROM results WHERE key = ?", (key,)).fetchone()

    def _key(self, item: Input) -> bytes:
        # New inputs can change an old one's name, and then it must be drawn again.
        name = item.name if self._by_name else ""
        return os.fsencode(f"{item.path}\0{item.stamp}\0{name}\0")


def _file_key(key: bytes) -> bytes:
    return key.rstrip(b"0123456789")


def _end(key: bytes) -> bytes:
    """A key past those of all the file's frames."""
    return _file_key(key) + b"~"


@contextmanager
def open_journal(path: Path, settings: Settings, restart: bool) -> Iterator[Journal]:
    """Start or resume the journal at `path`. It is deleted if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()  # for the system's own words on why a place cannot be written to
    try:
        with closing(sqlite3.connect(path, timeout=0)) as db:
            db.executescript("""
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
            """)
            _start(db, path, settings, restart)
            yield Journal(db, by_name=bool(settings.draw))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            message = "another run is writing these results. Wait for it, or choose another --out."
        elif isinstance(error, sqlite3.OperationalError):
            message = f"{error}. Make room on the disk, and run the command again to go on."
        else:
            message = f"{error}. Delete this file to start again."
        raise BoxwrightError(f"{path}: {message}") from error
    path.unlink()


def _start(db: sqlite3.Connection, path: Path, settings: Settings, restart: bool) -> None:
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version not in (0, FORMAT_VERSION) and not restart:
        age = "a newer" if version > FORMAT_VERSION else "an older"
        raise BoxwrightError(
            f"{path} was left by {age} Boxwright. Finish it with that, or add --restart."
        )
    if restart or not version or not db.execute("SELECT 1 FROM results LIMIT 1").fetchone():
        db.executescript(f"""
            BEGIN;
            DROP TABLE IF EXISTS settings;
            DROP TABLE IF EXISTS results;
            CREATE TABLE settings (name, value);
            CREATE TABLE results (key PRIMARY KEY, status, line);
            PRAGMA user_version = {FORMAT_VERSION};
        """)
        db.executemany("INSERT INTO settings VALUES (?, ?)", asdict(settings).items())
        db.commit()
    for name, value in db.execute("SELECT name, value FROM settings").fetchall():
        if getattr(settings, name) != value:
            raise BoxwrightError(
                f"{path} holds an unfinished run with {_DIFFERENCES[name]}.\n"
                "Repeat that run's command to finish it, or add --restart to discard it."
            )
