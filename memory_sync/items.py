"""The long-term items: every revision of each, and a feed of what changed."""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection
from datetime import tzinfo
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness.agent.messages import whole
from harness.agent.search import Entry, Index
from harness.host.database import Database
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.secrets import Secrets

Kind = Literal["fact", "taste", "lesson", "note", "project", "observation", "digest"]

BY_OWNER, BY_AGENT, BY_DISTILLER = "owner", "agent", "distiller"
LONGEST = 200_000

NO_ITEM = Text("Nothing in memory has the id {key}.", "记忆中没有编号为 {key} 的内容。")
TOO_LONG = Text(
    "A memory holds at most {most} characters. Split it up.",
    "一条记忆最多 {most} 个字符，请拆开保存。",
)

MIGRATIONS = [
    """CREATE TABLE items (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, kind TEXT NOT NULL,
        project TEXT NOT NULL, deleted INTEGER NOT NULL, marked INTEGER NOT NULL,
        pinned INTEGER NOT NULL, coding INTEGER NOT NULL, essential INTEGER NOT NULL,
        at REAL NOT NULL, updated REAL NOT NULL, body TEXT NOT NULL);
    CREATE INDEX items_of_kind ON items (kind, deleted, at);
    CREATE INDEX items_by_date ON items (at);
    CREATE INDEX items_by_change ON items (updated);
    CREATE INDEX items_pinned ON items (at) WHERE pinned;
    CREATE INDEX items_essential ON items (at) WHERE essential;
    CREATE INDEX items_coding ON items (at) WHERE coding;
    CREATE INDEX items_private ON items (at) WHERE json_extract(body, '$.private');
    CREATE INDEX items_of_project ON items (project COLLATE NOCASE, at);
    CREATE TABLE revisions (
        key TEXT NOT NULL, revision INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (key, revision))"""
]


class Item(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    text: str
    author: str = BY_AGENT
    """Who made this revision. Distillation never undoes one by `BY_OWNER`."""
    key: str = ""
    """It never changes, and is made up if not given. A digest's is `digest_key(day)`."""
    project: str = ""
    at: float = 0
    """The item's date: when it was said or learned."""
    sources: tuple[str, ...] = ()
    """The keys of the messages that it rests on."""
    terms: str = ""
    """Further words to find it by, in the owner's other language."""
    pinned: bool = False
    private: bool = False
    """It goes neither to Notion nor to other agents."""
    marked: bool = False
    """It is outside text, or was made from some."""
    coding: bool = False
    """It is about how code should be written, so coding jobs are told."""
    essential: bool = False
    """It matters in most conversations, so it does not age out of the prompt's core."""
    deleted: bool = False
    """A tombstone. It keeps its text, for undoing, unless it was purged."""
    updated: float = 0
    revision: int = 0
    sequence: int = 0
    """Its place in the feed of changes."""


def digest_key(day: str) -> str:
    """For a day such as `2027-01-31`."""
    return f"day-{day}"


_decode = msgspec.json.Decoder(Item).decode


class Items:
    """Each write joins the caller's transaction, if there is one."""

    def __init__(self, db: Database, known: Secrets, zone: tzinfo) -> None:
        db.migrate("items", MIGRATIONS)
        self.index = Index(db, "item_index", zone)
        self.listeners: list[Callable[[Item | None, Item], None]] = []
        """Told of the old and the new revision, inside the transaction that stores it."""
        self._db, self._secrets = db, known
        self._changed = asyncio.Event()

    def add(self, item: Item) -> Item:
        """Store a new item, or the next revision of the one with its key. Returns it as stored."""
        old = self.get(item.key) if item.key else None
        now = time.time()
        key = item.key or secrets.token_hex(5)
        item = replace(item, key=key, at=item.at or now, updated=now)
        return self._store(old, replace(item, revision=old.revision + 1 if old else 1))

    def change(self, key: str, author: str, **fields: Any) -> Item:
        """Give fields new values. If none differs, no revision is made."""
        old = self.need(key)
        new = replace(old, **fields)
        return old if new == old else self.add(replace(new, author=author))

    def forget(self, key: str, author: str = BY_OWNER) -> Item:
        """Leave a tombstone. The item's sources stay out of recall for as long as it stands."""
        return self.change(key, author, deleted=True)

    def restore(self, key: str, author: str = BY_OWNER) -> Item:
        """Undo `forget`. Raises `Problem` if the item was purged."""
        if not self.need(key).text:
            raise Problem(NO_ITEM(key=key))
        return self.change(key, author, deleted=False)

    def purge(self, key: str, author: str = BY_OWNER) -> Item:
        """Drop every revision, and leave a tombstone that has no text."""
        with self._db.transaction():
            old = self.need(key)
            self._db.run("DELETE FROM revisions WHERE key = ?", key)
            return self.add(Item(old.kind, "", author, key, at=old.at, deleted=True))

    def adopt(self, revision: Item) -> bool:
        """Take a revision from an export as it stands. False if it is no newer than ours."""
        old = self.get(revision.key)
        if old and (old.revision >= revision.revision or old.updated > revision.updated):
            return False
        self._store(old, revision)
        return True

    def get(self, key: str) -> Item | None:
        """Tombstones too."""
        return next(iter(self._select("key = ?", key)), None)

    def need(self, key: str) -> Item:
        if not (item := self.get(key)):
            raise Problem(NO_ITEM(key=key))
        return item

    def revisions(self, key: str) -> list[Item]:
        """Oldest first, ending with the current one."""
        rows = self._db.rows("SELECT body FROM revisions WHERE key = ? ORDER BY revision", key)
        return [_decode(body) for (body,) in rows]

    def latest(
        self,
        kinds: Collection[Kind] = (),
        limit: int = -1,
        offset: int = 0,
        *,
        project: str | None = None,
        deleted: bool = False,
        only: Collection[Literal["pinned", "coding", "essential", "NOT marked"]] = (),
    ) -> list[Item]:
        """Newest first. With no `kinds`, all but digests."""
        # The index by kind has several kinds in no order, so the + keeps SQLite from choosing it.
        among = f"{'+' * (len(kinds) > 1)}kind IN ({', '.join('?' * len(kinds))})"
        where = [among if kinds else "kind != 'digest'", *only]
        args: list[object] = [*kinds, deleted]
        where.append("deleted = ?")
        if project is not None:
            where.append("project = ? COLLATE NOCASE")
            args.append(project)
        order = f"ORDER BY {'updated' if deleted else 'at'} DESC LIMIT ? OFFSET ?"
        return self._select(f"{' AND '.join(where)} {order}", *args, limit, offset)

    def private(self) -> list[Item]:
        """Tombstones too."""
        return self._select("json_extract(body, '$.private')")

    def dated(self, since: float, until: float) -> list[Item]:
        """The live items whose date lies in a stretch of time."""
        return [self.need(str(entry.key)) for entry in self.index.between(since, until)]

    def touched_since(self, moment: float, author: str) -> list[Item]:
        """The items that `author` has revised or deleted since."""
        where = """updated >= ? AND json_extract(body, '$.revision') > 1
            AND json_extract(body, '$.author') = ?"""
        return self._select(where, moment, author)

    def held(self) -> int:
        return int(self._db.value("SELECT count(*) FROM items WHERE NOT deleted"))

    def count(self, after: int = 0) -> int:
        """How many items, tombstones included, `changes` has after this sequence number."""
        return int(self._db.value("SELECT count(*) FROM items WHERE sequence > ?", after))

    def sequence(self) -> int:
        """The number of the latest change."""
        return int(self._db.value("SELECT max(sequence) FROM items") or 0)

    def changes(self, after: int, limit: int = 100) -> list[Item]:
        """The items that changed after a sequence number, in order, each once and as it is now."""
        return self._select("sequence > ? ORDER BY sequence LIMIT ?", after, limit)

    async def changed(self, after: int) -> None:
        """Wait until `changes(after)` has something."""
        while self.sequence() <= after:
            self._changed.clear()
            await self._changed.wait()

    def _store(self, old: Item | None, item: Item) -> Item:
        if len(item.text) > LONGEST:
            raise Problem(TOO_LONG(most=LONGEST))
        text, terms, project = (
            self._secrets.scrub(whole(part)) for part in (item.text, item.terms, item.project)
        )
        item = replace(item, text=text, terms=terms, project=project, sequence=0)
        body = msgspec.json.encode(item).decode()
        with self._db.transaction():
            sequence = self._db.insert(
                "REPLACE INTO items VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                item.key,
                item.kind,
                project,
                item.deleted,
                item.marked,
                item.pinned,
                item.coding,
                item.essential,
                item.at,
                item.updated,
                body,
            )
            self._db.run("INSERT INTO revisions VALUES (?, ?, ?)", item.key, item.revision, body)
            self.index.remove(item.key)
            if text and not item.deleted:
                extra = f"{terms} {project}"
                self.index.add(Entry(item.key, text, item.at, extra=extra, marked=item.marked))
            item = replace(item, sequence=sequence)
            for listener in self.listeners:
                listener(old, item)
        self._changed.set()
        return item

    def _select(self, where: str, *args: object) -> list[Item]:
        rows = self._db.rows(f"SELECT sequence, body FROM items WHERE {where}", *args)
        return [replace(_decode(body), sequence=sequence) for sequence, body in rows]
