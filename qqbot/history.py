"""Each group's messages. Every lookup names its group, so that none sees another's."""

import json
import sqlite3
from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness.agent.search import Entry, Index, Query
from harness.host.runtime import Runtime
from harness.host.text import beginning
from qqbot.onebot import OneBot
from qqbot.segments import Content

FOUND = 15
JUST_BEFORE = 120

MIGRATIONS = [
    # QQ does not say which number a message of the bot's own got, so `position` places it.
    """CREATE TABLE lines (
        id INTEGER PRIMARY KEY AUTOINCREMENT, grp TEXT NOT NULL, user TEXT NOT NULL, content BLOB,
        name TEXT NOT NULL, admin INTEGER NOT NULL, at REAL NOT NULL, message_id TEXT NOT NULL,
        seq INTEGER, tag TEXT NOT NULL, position INTEGER NOT NULL, live INTEGER NOT NULL);
    CREATE INDEX lines_in_order ON lines (grp, position);
    CREATE INDEX lines_of_user ON lines (grp, user, position);
    CREATE INDEX lines_by_message ON lines (grp, message_id)"""
]

_decode = msgspec.json.Decoder(Content).decode


class Line(Struct, frozen=True):
    group: str
    user: str
    content: Content
    name: str = ""
    admin: bool = False
    at: float = 0
    message_id: str = ""
    """NapCat's name for it: a hash, which two messages can share."""
    seq: int | None = None
    """QQ's number for it."""
    tag: str = ""
    """The relay that it belongs to."""
    id: int = 0

    @property
    def speaker(self) -> str:
        return f"{self.user} {json.dumps(' '.join(self.name.split()), ensure_ascii=False)}"


class History:
    def __init__(self, runtime: Runtime, onebot: OneBot) -> None:
        runtime.db.migrate("lines", MIGRATIONS)
        self._runtime, self._db, self._onebot = runtime, runtime.db, onebot
        self._index = Index(runtime.db, "said", runtime.zone)

    def add(self, line: Line, *, live: bool = True) -> Line | None:
        """Store a line once. Returns it with its id, unless it has come live before."""
        db, group = self._db, line.group
        known = line.message_id and db.row(
            """SELECT id, live FROM lines WHERE grp = ? AND message_id = ?
            AND coalesce(seq = ?, user = ?)""",
            group,
            line.message_id,
            line.seq,
            line.user,
        )
        if known and (known["live"] or not live):
            sql = "UPDATE lines SET seq = ?1, position = ?1 WHERE id = ?2 AND seq IS NULL AND ?1"
            db.run(sql, line.seq, known["id"])
            return None
        if known:  # Catching up was quicker than the event.
            db.run("UPDATE lines SET live = 1, tag = ? WHERE id = ?", line.tag, known["id"])
            return replace(line, id=known["id"])
        with db.transaction():
            number = db.insert(
                "INSERT INTO lines VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                group,
                line.user,
                msgspec.json.encode(line.content),
                line.name,
                line.admin,
                line.at,
                line.message_id,
                line.seq,
                line.tag,
                line.seq or self.last_seq(group),
                live,
            )
            self._index.add(Entry(number, line.content.text, line.at, line.name, group, group))
        return replace(line, id=number)

    def claim(self, group: str, text: str, after: int, tag: str) -> bool:
        """Whether catching up found this message of the bot's own. Each is claimed once."""
        where = "user = ? AND NOT live AND id > ?"
        for line in self._select(group, where, self._onebot.self_id, after, limit=50):
            if line.content.text.split() == text.split():
                return bool(self.add(replace(line, tag=tag)))
        return False

    def recall(self, group: str, message_id: str) -> None:
        if line := self.find(group, message_id):
            with self._db.transaction():
                self._db.run("UPDATE lines SET content = NULL WHERE id = ?", line.id)
                self._index.remove(line.id)

    def tag(self, number: int, tag: str) -> None:
        self._db.run("UPDATE lines SET tag = ? WHERE id = ?", tag, number)

    def get(self, group: str, number: int) -> Line | None:
        return next(iter(self._select(group, "id = ?", number)), None)

    def find(self, group: str, message_id: str) -> Line | None:
        """The newest line with this `message_id`, unless it was recalled."""
        return self.get(group, self.knows(group, message_id)) if message_id else None

    def knows(self, group: str, message_id: str) -> int:
        """The id of that line even if it was recalled, or 0."""
        sql = "SELECT max(id) FROM lines WHERE grp = ? AND message_id = ?"
        return self._db.value(sql, group, message_id) or 0

    def recent(self, group: str, count: int, since: float = 0) -> list[Line]:
        """The last lines, oldest first."""
        return [line for line in reversed(self._select(group, "1", limit=count)) if line.at > since]

    def just_before(self, line: Line) -> list[Line]:
        """Its sender's last words, newest first: a screenshot is often a message of its own."""
        where = "user = ? AND id < ?"
        found = self._select(line.group, where, line.user, line.id, limit=10)
        return [each for each in found if each.at > line.at - JUST_BEFORE]

    def last_spoke(self, group: str, user: str, before: float) -> float:
        return next(
            (line.at for line in self._select(group, "user = ? AND at < ?", user, before)), 0
        )

    def last_id(self) -> int:
        return self._db.value("SELECT max(id) FROM lines") or 0

    def last_seq(self, group: str) -> int:
        return self._db.value("SELECT max(position) FROM lines WHERE grp = ?", group) or 0

    async def search(self, group: str, query: str) -> list[Line]:
        hits = await self._index.find(Query(query, FOUND, scope=group))
        lines = filter(None, (self.get(group, int(hit.entry.key)) for hit in hits))
        return sorted(lines, key=lambda line: line.at)

    def render(self, lines: Iterable[Line], longest: int = 300) -> str:
        """For a model. Each message takes one line, so that nobody can write another's."""
        shown, me = [], self._onebot.self_id
        for line in lines:
            who = "you" if line.user == me else line.speaker
            quoted = self.find(line.group, line.content.reply)
            who += f" to #{quoted.id}" if quoted else " to you" * (me in line.content.mentions)
            text = beginning(" ".join(line.content.text.split()), longest)
            shown.append(f"#{line.id} {self._runtime.local(line.at):%m-%d %H:%M} {who}: {text}")
        return "\n".join(shown)

    def _select(self, group: str, where: str, *args: object, limit: int = 1) -> list[Line]:
        rows = self._db.rows(
            f"""SELECT * FROM lines WHERE grp = ? AND content IS NOT NULL AND {where}
            ORDER BY position DESC, id DESC LIMIT ?""",
            group,
            *args,
            limit,
        )
        return list(map(_line, rows))


def _line(row: sqlite3.Row) -> Line:
    return Line(
        group=row["grp"],
        user=row["user"],
        content=_decode(row["content"]),
        name=row["name"],
        admin=bool(row["admin"]),
        at=row["at"],
        message_id=row["message_id"],
        seq=row["seq"],
        tag=row["tag"],
        id=row["id"],
    )
