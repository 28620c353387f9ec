"""The results of an unfinished run, stored so that a kill or a power cut loses almost no work.

SQLite makes each write whole or absent, and its lock keeps out a second run with the same output.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from boxwright.batch.inputs import Input
from boxwright.batch.work import Result
from boxwright.errors import BoxwrightError

FORMAT_VERSION = 1
_SECONDS_BETWEEN_COMMITS = 0.25


@dataclass(frozen=True)
class Settings:
    """All that a record or a picture depends on, apart from its image."""

    model: str
    score: str
    draw: str
    version: str


_DIFFERENCES = {
    "model": "another model",
    "score": "another --score",
    "draw": "another --draw",
    "version": "another version of Boxwright",
}


class Journal:
    """Results by input. One counts only while its file is unchanged."""

    def __init__(self, db: sqlite3.Connection, by_name: bool) -> None:
        self._db = db
        self._by_name = by_name

    def is_done(self, item: Input) -> bool:
        """Files that failed are tried again: the cause may have been a share that was down."""
        query = "SELECT status FROM results WHERE key = ?"
        return self._db.execute(query, (self._key(item),)).fetchone() not in (None, ("failed",))

    def add(self, results: Iterable[Result]) -> None:
        last_commit = time.monotonic()
        try:
            for result in results:
                row = (self._key(result.item), result.status, result.line)
                self._db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", row)
                if time.monotonic() - last_commit > _SECONDS_BETWEEN_COMMITS:
                    self._db.commit()
                    last_commit = time.monotonic()
        finally:
            self._db.commit()

    def result(self, item: Input) -> Result:
        query = "SELECT status, line FROM results WHERE key = ?"
        return Result(item, *self._db.execute(query, (self._key(item),)).fetchone())

    def _key(self, item: Input) -> bytes:
        # New inputs can change an old one's name, and then its picture must be drawn again.
        return os.fsencode("\0".join((item.path, item.stamp, item.name if self._by_name else "")))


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
    if version > FORMAT_VERSION and not restart:
        raise BoxwrightError(
            f"{path} was left by a newer Boxwright. Upgrade, or add --restart to discard it."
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
