"""All that was said, as search and distillation see it: our own chats, and imported ones."""

import re
from datetime import date, datetime, time, timedelta
from itertools import takewhile

from harness.agent.messages import OWNER, SYSTEM, Message
from harness.agent.search import Entry, Index, Query
from harness.agent.terms import key_terms, overlap
from harness.agent.transcript import Transcript
from harness.host.runtime import Runtime
from memory_sync.items import BY_DISTILLER, Item, Items, digest_key

THE_OWNER, THE_AGENT, THE_HUB, OTHERS, A_TOOL = "owner", "agent", "hub", "outside", "tool"
RECALLED = "memory, from outside text"
"""The source that recalled outside text is labelled with."""
PIECE, OUTPUT_LENGTH = 2_000, 20_000
ECHO = 0.75
"""A reply that has this share of an item's terms repeats it."""

MIGRATIONS = [
    """CREATE TABLE forgotten (
        message NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (message, reason));
    CREATE TABLE days (day TEXT PRIMARY KEY, through INTEGER NOT NULL, due INTEGER NOT NULL)"""
]


def message_key(message: Message) -> str:
    """The time sets it apart from the same id in another home, whose export may be imported."""
    return f"m{message.id}-{int(message.at) % 16**5:05x}"


def own_words(message: Message) -> str:
    """What the owner wrote in a message, and nobody else can have."""
    mine = message.role == "user" and message.origin == OWNER and not message.derived
    return message.text if mine else ""


class Archive:
    def __init__(self, runtime: Runtime, transcript: Transcript, items: Items) -> None:
        runtime.db.migrate("archive", MIGRATIONS)
        self.index = Index(runtime.db, "message_index", runtime.zone)
        self.outputs = Index(runtime.db, "output_index", runtime.zone)
        """What tools read. It is kept apart, out of digests, exports, vectors and Notion.
        An entry's session is the key of what was said before it."""
        self.transcript = transcript
        self._runtime, self._db, self._items = runtime, runtime.db, items
        transcript.listeners.append(self._record)
        items.listeners.append(self._follow)

    def get(self, key: str | int) -> list[Entry]:
        """An import may have used numbers as ids, or the same id in several sessions."""
        numbered = re.fullmatch(r"-?[0-9]{1,18}", str(key))
        said = self.index.get(str(key)) + (self.index.get(int(key)) if numbered else [])
        return said or self.outputs.get(key)

    def around(self, entry: Entry, before: int, after: int) -> list[Entry]:
        return [entry] if entry.speaker == A_TOOL else self.index.around(entry, before, after)

    def stored(self, key: str | int) -> tuple[str, Message] | None:
        """The message in the transcript that a key names, with its conversation."""
        match = re.match(r"m([0-9]{1,18})-", str(key))
        found = self.transcript.get(int(match[1])) if match else None
        return found if found and message_key(found[1]) == key else None

    def exchange(self, key: str | int) -> list[Entry]:
        """A message, the replies to it and what tools read for them: these tend to repeat it."""
        entries = []
        for entry in self.get(key):
            following = self.around(entry, 0, 50)[1:]
            entries += [entry, *takewhile(lambda each: each.speaker == THE_AGENT, following)]
        return entries + [read for e in entries for read in self.outputs.of_session(str(e.key))]

    def traces(self, item: Item) -> set[str]:
        """The keys of an item's sources in any revision, and of later replies that repeat it."""
        revisions = self._items.revisions(item.key)
        keys = {key for revision in revisions for key in revision.sources}
        for text in {revision.text for revision in revisions if len(key_terms(revision.text)) > 1}:
            hits = self.index.search(Query(text, 30, since=revisions[0].at, effort=10_000))
            replies = (hit.entry for hit in hits if hit.entry.speaker == THE_AGENT)
            keys |= {str(reply.key) for reply in replies if overlap(text, reply.text) >= ECHO}
        return keys

    def hide(self, key: str, reason: str) -> None:
        """Keep an exchange out of search, distillation and digests until `reveal(reason)`."""
        self._db.run("INSERT OR IGNORE INTO forgotten VALUES (?, ?)", key, reason)
        self._show(key, hidden=True)

    def hidden_for(self, reason: str) -> list[str]:
        rows = self._db.rows("SELECT message FROM forgotten WHERE reason = ?", reason)
        return [key for (key,) in rows]

    def reveal(self, reason: str) -> None:
        for key in self.hidden_for(reason) or [reason]:
            self._db.run("DELETE FROM forgotten WHERE message = ? AND reason = ?", key, reason)
            if not self._db.row("SELECT 1 FROM forgotten WHERE message = ?", key):
                self._show(key, hidden=False)

    def day(self, at: float) -> str:
        return self._runtime.local(at).date().isoformat()

    def span(self, day: str) -> tuple[float, float]:
        """When a day begins and ends on the owner's clock."""
        start = datetime.combine(date.fromisoformat(day), time(), self._runtime.zone)
        return start.timestamp(), (start + timedelta(days=1)).timestamp()

    def redo_day(self, at: float) -> None:
        """Withdraw the digest of a day whose messages have changed, and have it written again."""
        day = self.day(at)
        sql = "UPDATE days SET through = 0, due = due + 1 WHERE day = ?"
        digest = self._items.get(digest_key(day))
        if digest and digest.author == BY_DISTILLER:
            self._items.forget(digest.key, BY_DISTILLER)
            self._db.run("INSERT OR IGNORE INTO days VALUES (?, 0, 0)", day)
        self._db.run(sql, day)

    def _show(self, key: str, *, hidden: bool) -> None:
        for entry in self.exchange(key):
            self.index.hide(entry.key, hidden)
            self.outputs.hide(entry.key, hidden)
            self.redo_day(entry.at)

    def _follow(self, old: Item | None, item: Item) -> None:
        if not old or item.kind in ("digest", "observation"):
            return
        digest = self._items.get(digest_key(self.day(item.at)))
        if digest and item.private:
            self._items.change(digest.key, digest.author, private=True)  # It may well tell of it.
        elif digest and digest.author == BY_DISTILLER and old.private and item.text:
            days = {self.day(each.at) for each in self._items.private() if each.kind != "digest"}
            self._items.change(digest.key, BY_DISTILLER, private=self.day(item.at) in days)
        if old.deleted == item.deleted:
            return
        if not item.deleted:
            self.reveal(item.key)
        elif item.author != BY_DISTILLER:
            for key in self.traces(item):
                self.hide(key, item.key)

    def _record(self, conversation: str, message: Message) -> None:
        chat, _, specialist = conversation.partition("/")
        key, session = message_key(message), f"{chat} {self.day(message.at)}"
        others = [piece.text for piece in message.outside if piece.source != RECALLED]
        if message.role == "tool":
            self._record_output(message, "\n".join(others), self.index.last(session))
        if message.role == "tool" or specialist:
            return  # What came of a specialist's thinking is in the reply.
        if words := own_words(message):
            said = [(THE_OWNER, words, False)]
        elif message.role == "assistant":
            said = [(THE_AGENT, message.text, message.marked)]
        elif message.origin == SYSTEM and not message.marked:
            said = [(THE_HUB, message.content, False)]
        else:
            said, others = [], [*others, message.text]
        for speaker, text, marked in ((OTHERS, "\n".join(others), True), *said):
            if text.strip():
                before = self.index.last(session) if speaker == THE_AGENT else None
                hidden = bool(before and before.hidden)
                self.index.add(
                    Entry(key, text, message.at, speaker, session, marked=marked, hidden=hidden)
                )

    def _record_output(self, message: Message, text: str, before: Entry | None) -> None:
        key, session = message_key(message), str(before.key) if before else ""
        hidden = bool(before and before.hidden)
        pieces = re.findall(rf"(?s).{{1,{PIECE}}}(?:\n|$)|.{{{PIECE}}}", text[:OUTPUT_LENGTH])
        self.outputs.add(
            *(
                Entry(key, p, message.at, A_TOOL, session, marked=True, hidden=hidden)
                for p in pieces
            )
        )
