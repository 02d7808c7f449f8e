"""A stored queue of things to send, delivered in order and through restarts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

import msgspec

from harness.host.database import Database
from harness.host.errors import Problem, describe
from harness.host.tasks import backoff

T = TypeVar("T")
log = logging.getLogger(__name__)

MIGRATIONS = [
    """CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT, box TEXT NOT NULL, item BLOB NOT NULL,
        tries INTEGER NOT NULL DEFAULT 0, failure TEXT);
    CREATE INDEX outbox_waiting ON outbox (box, id) WHERE failure IS NULL"""
]


class Later(Exception):
    """Nothing was sent; try again after this many seconds."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Undeliverable(Problem):
    """It will never go through. It is kept with this reason, and the next one goes."""


@dataclass(frozen=True)
class Parcel(Generic[T]):
    id: int
    """Rises, and is never used again."""
    item: T
    unclear: bool
    """An earlier try may have arrived."""


class Outbox(Generic[T]):
    def __init__(self, db: Database, name: str, kind: type[T]) -> None:
        db.migrate("outbox", MIGRATIONS)
        self._db, self._name, self._kind = db, name, kind
        self._filled = asyncio.Event()

    def put(self, item: T) -> int:
        """Queue an item, as part of the caller's transaction if there is one."""
        self._filled.set()
        return self._db.insert(
            "INSERT INTO outbox (box, item) VALUES (?, ?)", self._name, msgspec.json.encode(item)
        )

    def backlog(self) -> int:
        sql = "SELECT count(*) FROM outbox WHERE box = ? AND failure IS NULL"
        return int(self._db.value(sql, self._name))

    def waiting(self, after: int = 0, limit: int = 1) -> list[Parcel[T]]:
        rows = self._db.rows(
            """SELECT id, item, tries FROM outbox WHERE box = ? AND failure IS NULL AND id > ?
            ORDER BY id LIMIT ?""",
            self._name,
            after,
            limit,
        )
        return [
            Parcel(number, msgspec.json.decode(item, type=self._kind), tries > 0)
            for number, item, tries in rows
        ]

    async def take(self, after: int = 0, limit: int = 1) -> list[Parcel[T]]:
        """Like `waiting`, but wait until there is one."""
        while not (parcels := self.waiting(after, limit)):
            self._filled.clear()
            await self._filled.wait()
        return parcels

    def confirm(self, through: int) -> None:
        """Everything up to this id has arrived."""
        sql = "DELETE FROM outbox WHERE box = ? AND failure IS NULL AND id <= ?"
        self._db.run(sql, self._name, through)

    async def deliver(self, send: Callable[[Parcel[T]], Awaitable[None]]) -> NoReturn:
        """Send each item until `send` returns or raises `Undeliverable`."""
        failures = 0
        while True:
            (parcel,) = await self.take()
            self._db.run("UPDATE outbox SET tries = tries + 1 WHERE id = ?", parcel.id)
            await self._db.sync()
            try:
                await send(parcel)
            except Later as later:
                self._db.run("UPDATE outbox SET tries = tries - 1 WHERE id = ?", parcel.id)
                await asyncio.sleep(later.seconds)
            except Undeliverable as error:
                log.error("%s: gave up on item %d: %s", self._name, parcel.id, error)
                self._db.run("UPDATE outbox SET failure = ? WHERE id = ?", str(error), parcel.id)
            except Exception as error:
                log.warning("%s: item %d waits: %s", self._name, parcel.id, describe(error))
                await asyncio.sleep(backoff(failures))
                failures += 1
            else:
                self.confirm(parcel.id)
                failures = 0
