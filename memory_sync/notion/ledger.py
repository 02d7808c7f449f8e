"""What the sync stores: which row is which item, what each side last held, and what is to do."""

import asyncio
from collections.abc import Callable, Collection

import msgspec
from msgspec import Struct

from harness.host.database import Database
from memory_sync.items import Item, Items
from memory_sync.notion.rows import TEXT_COLUMNS
from memory_sync.notion.workspace import Workspace

WORKSPACE, CURSOR, RESTORING = "notion.workspace", "notion.cursor", "notion.restoring"
POLLED, SWEPT, FILE = "notion.polled", "notion.swept", "notion.file"
RETRY_REFUSED = 3_600
UNKNOWN = ""
"""In place of a print: the column was made anew, so what it holds is nobody's edit."""


class Link(Struct, omit_defaults=True):
    """Each side is compared with its own prints, field by field. Clocks are never compared."""

    key: str
    table: str
    page: str = ""
    ours: dict[str, str] = {}
    theirs: dict[str, str] = {}
    sent: dict[str, str] = {}
    """A write whose outcome is not known yet."""
    tried: float = 0
    """When the row's creation was sent."""
    trashed: bool = False


_decode = msgspec.json.Decoder(Link).decode


def table_of(item: Item) -> str:
    return "journal" if item.kind == "digest" else "memory"


class Ledger:
    def __init__(self, db: Database, items: Items, clock: Callable[[], float]) -> None:
        self.db, self.items, self.clock = db, items, clock
        # Another file is a restored backup, so Notion may hold writes of ours that it never saw.
        if db.get(FILE) != (file := db.path.stat().st_ino):
            with db.transaction():
                db.set(FILE, file)
                db.set(RESTORING, True)
                db.set(SWEPT, None)

    @property
    def restoring(self) -> bool:
        return bool(self.db.get(RESTORING))

    def end_restoring(self) -> None:
        """It is over once every row has been listed, and those that differed have been read."""
        unread = "SELECT 1 FROM notion_queue WHERE look AND NOT refused LIMIT 1"
        if self.restoring and self.db.get(SWEPT) and not self.db.row(unread):
            self.db.set(RESTORING, None)

    def workspace(self) -> Workspace | None:
        stored = self.db.get(WORKSPACE)
        return msgspec.convert(stored, Workspace) if stored else None

    def move_to(self, new: Workspace) -> None:
        """A database that is new to us is read whole, and then gets all that it lacks."""
        old = self.workspace()
        with self.db.transaction():
            for name, table in new.tables.items():
                before = old.tables[name] if old else None
                if not before or before.source != table.source:
                    self.db.run("DELETE FROM notion_links WHERE place = ?", name)
                    self.db.set(CURSOR, None)
                    self.db.set(RESTORING, True)
                elif renewed := [c for c, each in table.ids.items() if before.ids[c] != each]:
                    self._renew(name, {"text" if c in TEXT_COLUMNS else c for c in renewed})
            self.db.set(SWEPT, None)
            self.db.set(WORKSPACE, msgspec.to_builtins(new))

    def link(self, key: str) -> Link | None:
        body = self.db.value("SELECT body FROM notion_links WHERE key = ?", key)
        return _decode(body) if body else None

    def link_at(self, page: str) -> Link | None:
        body = self.db.value("SELECT body FROM notion_links WHERE page = ?", page)
        return _decode(body) if body else None

    def save(self, link: Link) -> None:
        live = bool(link.page) and not link.trashed
        sql = "REPLACE INTO notion_links VALUES (?, ?, ?, ?, ?)"
        self.db.run(sql, link.key, link.table, link.page, live, msgspec.json.encode(link))

    def live(self, table: str) -> set[str]:
        """The pages that a listing should show."""
        sql = "SELECT page FROM notion_links WHERE place = ? AND live"
        return {page for (page,) in self.db.run(sql, table)}

    def size(self) -> int:
        return int(self.db.value("SELECT count(*) FROM notion_links"))

    async def follow(self, seen: Callable[[Item], None]) -> None:
        """Queue what has changed here."""
        while changes := self.items.changes(self.db.get(CURSOR, 0)):
            with self.db.transaction():
                for item in changes:
                    self.db.run(
                        """INSERT INTO notion_queue (key, rank, look) VALUES (?1, ?2, 0)
                        ON CONFLICT DO UPDATE SET rank = ?2, due = 0""",
                        item.key,
                        item.updated,
                    )
                    seen(item)
                self.db.set(CURSOR, changes[-1].sequence)
            await asyncio.sleep(0)

    def look_at(self, key: str) -> None:
        """Have an item's row read, ahead of any backlog."""
        sql = """INSERT INTO notion_queue (key, rank, look) VALUES (?1, ?2, 1)
            ON CONFLICT DO UPDATE SET rank = ?2, look = 1, due = due * NOT refused"""
        self.db.run(sql, key, self.clock())

    def take(self, lease: float, skipping: Collection[str]) -> tuple[str, bool] | None:
        """The newest key that is due, and whether to read its row. If it fails, others go first."""
        # What is due later than anything is ever put off was put off before the clock went back.
        sql = """SELECT key, look FROM notion_queue
            WHERE due <= ?1 OR due > ?1 + iif(refused, ?2, ?3) ORDER BY rank DESC LIMIT ?4"""
        for key, look in self.db.rows(sql, self.clock(), RETRY_REFUSED, lease, len(skipping) + 1):
            if key not in skipping:
                self.put_off(key, lease)
                return key, look
        return None

    def put_off(self, key: str, seconds: float, *, refused: bool = False) -> None:
        sql = "UPDATE notion_queue SET due = ?, refused = ? WHERE key = ?"
        self.db.run(sql, self.clock() + seconds, refused, key)

    def hurry(self) -> None:
        self.db.run("UPDATE notion_queue SET due = 0 WHERE due")

    def done(self, key: str) -> None:
        self.db.run("DELETE FROM notion_queue WHERE key = ?", key)

    def refused(self) -> list[str]:
        return [key for (key,) in self.db.rows("SELECT key FROM notion_queue WHERE refused")]

    def backlog(self) -> int:
        queued = self.db.value("SELECT count(*) FROM notion_queue WHERE NOT refused")
        results = self.db.value("SELECT count(*) FROM notion_results")
        return int(queued + results) + self.unfollowed()

    def unfollowed(self) -> int:
        return self.items.count(self.db.get(CURSOR, 0))

    def report(self, ref: str, project: str, heading: str, text: str) -> None:
        """Queue a coding job's result for its project's page."""
        self.db.run("REPLACE INTO notion_results VALUES (?, ?, ?, ?)", ref, project, heading, text)

    def _renew(self, table: str, fields: Collection[str]) -> None:
        for (body,) in self.db.rows("SELECT body FROM notion_links WHERE place = ?", table):
            link = _decode(body)
            link.theirs |= dict.fromkeys(fields, UNKNOWN)
            self.save(link)
