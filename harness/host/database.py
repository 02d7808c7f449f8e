"""An agent's one SQLite database."""

import asyncio
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness.host.errors import Problem
from harness.host.language import Text

SETUP = """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216;
    CREATE TABLE IF NOT EXISTS versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, value TEXT NOT NULL);"""

NEWER = Text(
    "{path} was written by a newer version. Upgrade, or restore an older backup.",
    "{path} 由更新的版本写入。请升级，或恢复较早的备份。",
)
DAMAGED = Text(
    "{path} is damaged. Stop {name}, and run `{name} restore` to go back to the newest backup.",
    "{path} 已损坏。请停止 {name}，然后运行 `{name} restore` 恢复到最近的备份。",
)
SET_ASIDE = Text(
    "The database is damaged, and was set aside in {path}. Run `{name} restore` to go back to "
    "the newest backup, or move that folder elsewhere to start with an empty one.",
    "数据库已损坏，已移到 {path}。运行 `{name} restore` 可恢复到最近的备份；"
    "把这个文件夹移走则从空数据库开始。",
)


class Newer(Problem):
    """The data was written by a later version."""


class Damaged(Problem):
    """SQLite cannot read the file."""


class Database:
    """Used from the event loop's thread. A commit survives a crash; `sync` makes it survive
    a power cut too, so await that before an acknowledgement or an effect.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._synced = 0
        refuse_if_set_aside(path)
        path.touch(mode=0o600)
        self.connection = sqlite3.connect(path, isolation_level=None, timeout=10)
        self.connection.row_factory = sqlite3.Row
        try:
            with _noticing_damage(path):
                self.connection.executescript(SETUP)
                self._needs_backup = bool(self.rows("SELECT * FROM versions"))
        except Damaged:
            raise Damaged(SET_ASIDE(path=self._set_aside(), name=path.stem)) from None

    def _set_aside(self) -> Path:
        self.close()
        aside = self.path.with_name(f"{self.path.name}.damaged-{stamp()}")
        aside.mkdir(mode=0o700)
        for suffix in ("-wal", "-shm", ""):
            if (file := Path(f"{self.path}{suffix}")).exists():
                file.rename(aside / file.name)
        return aside

    def migrate(self, part: str, steps: Sequence[str]) -> None:
        """Bring one part's tables up to date. `steps` are SQL scripts, and only ever grow."""
        done = self.value("SELECT version FROM versions WHERE part = ?", part) or 0
        if done > len(steps):
            raise Newer(NEWER(path=self.path))
        if done == len(steps):
            return
        if self._needs_backup:
            from harness.host import backups

            backups.rotate(self.path, "migration")
            self._needs_backup = False
        try:
            self.connection.executescript("BEGIN IMMEDIATE;" + ";\n".join(steps[done:]))
            self.run("REPLACE INTO versions VALUES (?, ?)", part, len(steps))
            self.connection.commit()
        finally:
            self.connection.rollback()

    def run(self, sql: str, *args: object) -> sqlite3.Cursor:
        return self.connection.execute(sql, args)

    def insert(self, sql: str, *args: object) -> int:
        """The new row's id, or 0 if `OR IGNORE` left it out."""
        cursor = self.run(sql, *args)
        return (cursor.lastrowid or 0) if cursor.rowcount else 0

    def rows(self, sql: str, *args: object) -> list[sqlite3.Row]:
        return self.run(sql, *args).fetchall()

    def row(self, sql: str, *args: object) -> sqlite3.Row | None:
        return next(iter(self.rows(sql, *args)), None)

    def value(self, sql: str, *args: object) -> Any:
        """The first column of the first row, or None."""
        row = self.row(sql, *args)
        return None if row is None else row[0]

    def get(self, key: str, default: Any = None) -> Any:
        """A small JSON value, such as a cursor, that needs no table of its own."""
        stored = self.value("SELECT value FROM state WHERE key = ?", key)
        return default if stored is None else json.loads(stored)

    def set(self, key: str, value: object) -> None:
        """Store a value for `get`. None removes it."""
        if value is None:
            self.run("DELETE FROM state WHERE key = ?", key)
        else:
            self.run("REPLACE INTO state VALUES (?, ?)", key, json.dumps(value))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another joins it. Never await inside."""
        if self.connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.connection.commit()
        finally:
            self.connection.rollback()

    async def sync(self) -> None:
        """Wait until all that is committed is on the disk, without holding up other work."""
        changes = self.connection.total_changes
        if changes > self._synced:
            await asyncio.to_thread(self._flush_log)
            self._synced = max(self._synced, changes)

    def _flush_log(self) -> None:
        # This is what `synchronous = FULL` does at each commit. SQLite keeps no lock on the log
        # file, so closing a second handle to it releases nothing.
        with open(f"{self.path}-wal", "r+b", buffering=0) as log:
            os.fsync(log.fileno())

    def close(self) -> None:
        self.connection.close()


def refuse_if_set_aside(path: Path) -> None:
    """A service is started again at once, and must not carry on as if it had never had a past."""
    if not path.exists() and (aside := next(path.parent.glob(f"{path.name}.damaged-*"), None)):
        raise Damaged(SET_ASIDE(path=aside, name=path.stem))


def verify(path: Path) -> None:
    """Read every page, and raise `Damaged` at a bad one. Writers are not held up."""
    with _noticing_damage(path), closing(_open_existing(path)) as connection:
        if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise Damaged(DAMAGED(path=path, name=path.stem))


def copy_database(source: Path, target: Path) -> None:
    """A sound copy as of one moment, or `Damaged`. Writers are not held up."""
    verify(source)
    target.touch(mode=0o600)
    try:
        with closing(_open_existing(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)
    except sqlite3.OperationalError as error:
        raise OSError(str(error)) from None


def stamp() -> str:
    """The time, for a file's name."""
    return time.strftime("%Y%m%d-%H%M%S")


def _open_existing(path: Path) -> sqlite3.Connection:
    path.stat()  # SQLite would make an empty one.
    return sqlite3.connect(path, timeout=10)


@contextmanager
def _noticing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        raise Damaged(DAMAGED(path=path, name=path.stem)) from None
