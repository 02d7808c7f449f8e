"""Everything that was said, and the summaries that stand in for its older part."""

import time
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from harness.agent.messages import Message, Outside, whole
from harness.host.database import Database
from harness.host.secrets import Secrets

MIGRATIONS = [
    """CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, conversation TEXT NOT NULL, turn INTEGER NOT NULL,
        body TEXT NOT NULL);
    CREATE INDEX messages_in_order ON messages (conversation, id);
    CREATE TABLE summaries (
        id INTEGER PRIMARY KEY, conversation TEXT NOT NULL, through INTEGER NOT NULL, body TEXT);
    CREATE INDEX summaries_in_order ON summaries (conversation, id);
    CREATE TABLE turns_set_aside (turn INTEGER PRIMARY KEY)"""
]

_decode = msgspec.json.Decoder(Message).decode


class Transcript:
    def __init__(self, db: Database, secrets: Secrets) -> None:
        db.migrate("transcript", MIGRATIONS)
        self._db, self._secrets = db, secrets
        self.listeners: list[Callable[[str, Message], None]] = []
        """Told of each new message and its conversation, inside the transaction that stores it."""
        self.erasers: list[Callable[[int, Message], None]] = []
        """Told the turn and the old form of each erased message, to drop their own copies."""

    def clean(self, message: Message) -> Message:
        """The message as it may be stored: valid Unicode, with no known secret."""

        def safe(text: str) -> str:
            return self._secrets.scrub(whole(text))

        outside = tuple(Outside(safe(o.source), safe(o.text), o.foreign) for o in message.outside)
        calls = tuple(replace(call, arguments=safe(call.arguments)) for call in message.calls)
        return replace(
            message,
            text=safe(message.text),
            note=safe(message.note),
            outside=outside,
            calls=calls,
            at=message.at or time.time(),
        )

    def add(self, conversation: str, message: Message, turn: int = 0) -> Message:
        """Store a message, and return it as stored, with its id."""
        message = self.clean(message)
        with self._db.transaction():
            number = self._db.insert(
                "INSERT INTO messages (conversation, turn, body) VALUES (?, ?, ?)",
                conversation,
                turn,
                _encode(message),
            )
            message = replace(message, id=number)
            for listener in self.listeners:
                listener(conversation, message)
        return message

    def context(self, conversation: str) -> list[Message]:
        """The latest summary, if there is one, and all that came after it."""
        through, summary = self._db.row(
            "SELECT through, body FROM summaries WHERE conversation = ? ORDER BY id DESC LIMIT 1",
            conversation,
        ) or (0, None)
        rows = self._db.rows(
            """SELECT id, body FROM messages WHERE conversation = ? AND id > ?
            AND turn NOT IN turns_set_aside ORDER BY id""",
            conversation,
            through,
        )
        return [_message(*row) for row in ([(0, summary), *rows] if summary else rows)]

    def summarise(self, conversation: str, through: int, summary: Message | None) -> None:
        """From now on, `summary` stands in for the messages up to the id `through`."""
        self._db.run(
            "INSERT INTO summaries (conversation, through, body) VALUES (?, ?, ?)",
            conversation,
            through,
            summary and _encode(self.clean(summary)),
        )

    def clear(self, conversation: str) -> None:
        """Start with an empty context. The messages stay stored."""
        self.summarise(conversation, self.last_id(), None)

    def set_aside(self, turn: int) -> None:
        """Keep a turn's messages out of every context."""
        self._db.run("INSERT OR IGNORE INTO turns_set_aside VALUES (?)", turn)

    def of_turn(self, turn: int, conversation: str) -> list[Message]:
        sql = "SELECT id, body FROM messages WHERE conversation = ? AND turn = ? ORDER BY id"
        return [_message(*row) for row in self._db.rows(sql, conversation, turn)]

    def last_id(self) -> int:
        return int(self._db.value("SELECT max(id) FROM messages") or 0)

    def get(self, number: int) -> tuple[str, Message] | None:
        """A message and its conversation."""
        found = self.since(number - 1, 1)
        return found[0] if found and found[0][1].id == number else None

    def since(self, after: int, limit: int) -> list[tuple[str, Message]]:
        """The messages of all conversations that follow the id `after`."""
        sql = "SELECT conversation, id, body FROM messages WHERE id > ? ORDER BY id LIMIT ?"
        return [(row[0], _message(row[1], row[2])) for row in self._db.rows(sql, after, limit)]

    def erase(self, numbers: Iterable[int]) -> None:
        """Blank these messages, and the copies made of them. Only the owner may ask for this."""
        for number in numbers:
            if not (row := self._db.row("SELECT turn, body FROM messages WHERE id = ?", number)):
                continue
            old = _message(number, row["body"])
            calls = tuple(replace(call, arguments="{}") for call in old.calls)
            blank = Message(old.role, note="[Erased.]", calls=calls, call_id=old.call_id)
            self.rewrite(replace(blank, at=old.at, id=number))
            for eraser in self.erasers:
                eraser(row["turn"], old)

    def rewrite(self, message: Message) -> None:
        """Replace a stored message, and blank every summary made since. For erasing only."""
        self._db.run("UPDATE messages SET body = ? WHERE id = ?", _encode(message), message.id)
        self._db.run(
            """UPDATE summaries SET body = NULL WHERE through >= ?
            AND conversation = (SELECT conversation FROM messages WHERE id = ?)""",
            message.id,
            message.id,
        )


def _encode(message: Message) -> str:
    return msgspec.json.encode(message).decode()


def _message(number: int, body: str) -> Message:
    return replace(_decode(body), id=number)
