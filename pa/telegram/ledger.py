"""What the channel keeps on disk: updates until they are dealt with, and facts about messages."""

import json
import time
import zlib
from typing import Any, NamedTuple

from harness.host.database import Database
from harness.host.timing import DAY

Json = dict[str, Any]

KEPT = 3 * DAY
"""Seconds to know an update again. Telegram repeats one for a day, and may reuse its id in a week."""

MIGRATIONS = [
    """CREATE TABLE telegram_updates (
        key TEXT NOT NULL UNIQUE, body TEXT, tries INTEGER NOT NULL DEFAULT 0, at REAL NOT NULL);
    CREATE INDEX telegram_updates_open ON telegram_updates (at) WHERE body IS NOT NULL;
    CREATE INDEX telegram_updates_done ON telegram_updates (at) WHERE body IS NULL;
    CREATE TABLE telegram_messages (
        key TEXT PRIMARY KEY, tag TEXT, marked INTEGER, checksum INTEGER) WITHOUT ROWID;
    CREATE TABLE telegram_strangers (id INTEGER PRIMARY KEY)"""
]


class Stored(NamedTuple):
    key: str
    update: Json
    tries: int
    """How often the process has died while dealing with it."""


class Ledger:
    def __init__(self, db: Database, bot: str) -> None:
        db.migrate("telegram", MIGRATIONS)
        self._db, self._bot = db, bot

    def key(self, number: int) -> str:
        """Each bot counts its messages and updates afresh, and the owner may change bots."""
        return f"telegram:{self._bot}:{number}"

    def knows(self, key: str) -> bool:
        self._db.run(
            "DELETE FROM telegram_updates WHERE body IS NULL AND at < ?", time.time() - KEPT
        )
        return bool(self._db.row("SELECT 1 FROM telegram_updates WHERE key = ?", key))

    def store(self, key: str, update: Json | None) -> None:
        """With None, only note that it came."""
        sql = "INSERT INTO telegram_updates (key, body, at) VALUES (?, ?, ?)"
        self._db.run(sql, key, update and json.dumps(update), time.time())

    def waiting(self) -> list[Stored]:
        sql = "SELECT key, body, tries FROM telegram_updates WHERE body IS NOT NULL ORDER BY +rowid"
        return [Stored(key, json.loads(body), tries) for key, body, tries in self._db.rows(sql)]

    def count_try(self, updates: list[Stored], step: int = 1) -> None:
        for one in updates:
            self._db.run(
                "UPDATE telegram_updates SET tries = tries + ? WHERE key = ?", step, one.key
            )

    def finish(self, updates: list[Stored]) -> None:
        with self._db.transaction():
            for one in updates:
                self._db.run("UPDATE telegram_updates SET body = NULL WHERE key = ?", one.key)

    def set_aside(self, stored: Stored) -> None:
        self._db.set(f"set aside:{stored.key}", stored.update)

    def changed(self, message_id: int, text: str) -> bool:
        """Note what a message of the owner's says. False if it said the same before."""
        sql = """INSERT INTO telegram_messages (key, checksum) VALUES (?1, ?2)
            ON CONFLICT (key) DO UPDATE SET checksum = ?2 WHERE checksum IS NOT ?2"""
        return bool(
            self._db.run(sql, self.key(message_id), zlib.crc32(ascii(text).encode())).rowcount
        )

    def sent(self, message_id: int, tag: str, marked: bool) -> None:
        sql = "REPLACE INTO telegram_messages (key, tag, marked) VALUES (?, ?, ?)"
        self._db.run(sql, self.key(message_id), tag, marked)

    def carried(self, message_id: int) -> tuple[str, bool]:
        """The tag of a message of ours, and whether it was marked. An unknown one may have been."""
        sql = "SELECT tag, marked FROM telegram_messages WHERE key = ? AND tag IS NOT NULL"
        row = self._db.row(sql, self.key(message_id))
        return (row["tag"], bool(row["marked"])) if row else ("", True)

    def is_new_stranger(self, user_id: int) -> bool:
        return bool(self._db.insert("INSERT OR IGNORE INTO telegram_strangers VALUES (?)", user_id))
