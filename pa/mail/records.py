"""What is stored of the mail that arrived and the mail that was sent."""

import re
import sqlite3
import time
from typing import NamedTuple

import msgspec

from harness.agent.messages import Outside
from harness.host.database import Database
from harness.host.timing import DAY
from pa.mail.folders import MailId
from pa.mail.letters import Letter

KEPT_DAYS = 90
REPLY_PREFIX = re.compile(r"^(\s*(re|回复|回覆|答复)\s*[:：])+\s*", re.IGNORECASE)

MIGRATIONS = [
    """CREATE TABLE mail_sent (
        id INTEGER PRIMARY KEY AUTOINCREMENT, message_id TEXT NOT NULL UNIQUE, at REAL NOT NULL,
        conversation TEXT NOT NULL, errand TEXT NOT NULL, recipients TEXT NOT NULL,
        topic TEXT NOT NULL, unclear INTEGER NOT NULL DEFAULT 1);
    CREATE TABLE mail_arrived (
        id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, mail TEXT NOT NULL, at REAL NOT NULL,
        answers INTEGER, untold INTEGER NOT NULL, taken INTEGER NOT NULL DEFAULT 0,
        letter TEXT NOT NULL);
    CREATE INDEX mail_arrived_at ON mail_arrived (at);
    CREATE INDEX mail_untold ON mail_arrived (id) WHERE untold;
    CREATE TABLE mail_waits (id INTEGER PRIMARY KEY AUTOINCREMENT, wait BLOB NOT NULL)"""
]


class Arrival(NamedTuple):
    id: int
    mail: MailId
    at: float
    answers: int | None
    """The sent mail that it is a reply to, or a bounce of."""
    letter: Letter
    """The beginning of its text, and its attachments' names."""

    @classmethod
    def of(cls, row: sqlite3.Row) -> "Arrival":
        letter = msgspec.json.decode(row["letter"], type=Letter)
        return cls(row["id"], MailId.of(row["mail"]), row["at"], row["answers"], letter)

    @property
    def outside(self) -> Outside:
        return Outside(f"mail {self.mail}", str(self.letter), foreign=True)


def topic(subject: str) -> str:
    return REPLY_PREFIX.sub("", subject)


class Records:
    def __init__(self, db: Database) -> None:
        db.migrate("mail", MIGRATIONS)
        self._db = db

    def add(self, digest: bytes, mail: MailId, at: float, letter: Letter) -> Arrival | None:
        """Store a mail. None if it is known already, or is our own come back."""
        if self._sent(letter.ids):
            return None
        if self._db.run(
            "UPDATE mail_arrived SET mail = ? WHERE digest = ?", str(mail), digest
        ).rowcount:
            return None
        at = min(at, time.time())  # The server's clock may be ahead.
        answers = self._sent(letter.references) or self._same_topic(letter)
        number = self._db.insert(
            """INSERT INTO mail_arrived (digest, mail, at, answers, untold, letter)
            VALUES (?, ?, ?, ?, ?, ?)""",
            digest,
            str(mail),
            at,
            answers,
            mail.folder == "inbox" or bool(answers),
            msgspec.json.encode(letter).decode(),
        )
        self._db.run("DELETE FROM mail_arrived WHERE at < ? AND NOT untold", at - KEPT_DAYS * DAY)
        return Arrival(number, mail, at, answers, letter)

    def latest(self) -> float:
        return float(self._db.value("SELECT max(at) FROM mail_arrived") or 0)

    def holding(self, words: list[str]) -> list[MailId]:
        """Recent mail with all these words. Servers cannot search what is mislabelled."""
        text = " || ".join(
            f"ifnull(json_extract(letter, '$.{key}'), '')" for key in ("subject", "text")
        )
        test = " AND ".join([f"instr(lower({text}), lower(?))"] * len(words))
        rows = self._db.rows(f"SELECT mail FROM mail_arrived WHERE {test}", *words)
        return [MailId.of(mail) for (mail,) in rows]

    def sent_to(self, address: str, since: float = 0) -> list[sqlite3.Row]:
        """Newest first."""
        sql = """SELECT * FROM mail_sent WHERE at > ? AND instr(' ' || recipients || ' ', ?)
            ORDER BY id DESC"""
        return self._db.rows(sql, since, f" {address} ")

    def _sent(self, message_ids: tuple[str, ...]) -> int | None:
        sql = "SELECT id FROM mail_sent WHERE message_id = ?"
        return next(filter(None, (self._db.value(sql, each) for each in message_ids[::-1])), None)

    def _same_topic(self, letter: Letter) -> int | None:
        """QQ gives our mail an id that we never see, and replies cite that one."""
        sent = self.sent_to(letter.sender, time.time() - KEPT_DAYS * DAY)
        return next((row["id"] for row in sent if row["topic"] == topic(letter.subject)), None)
