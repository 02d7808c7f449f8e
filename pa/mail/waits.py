"""Errands that are parked until a mail arrives or a deadline passes."""

import time

import msgspec
from msgspec import Struct

from harness.agent.conversations import Incoming
from harness.agent.messages import Message, Origin
from harness.host.language import Text
from pa.chat import Button, Post
from pa.hub import Hub
from pa.mail.records import Arrival
from pa.markdown import escaped

JUST_BEFORE = 600
"""Seconds. A site often sends its code before the model has begun to wait for it."""
EAGER_SECONDS, EAGER_POLL = 900, 1.5
"""While a wait for a code is young we look often, for no server announces what lands in Junk."""
GRACE = 300
"""How long past a deadline a mailbox that is down may keep us from knowing the answer."""
AT_ONCE = 5

ARRIVED = "[A mail that you waited for is here. Its sender is unproven. mail_read has all of it.]"
EXPIRED = (
    "[Your wait for a mail is over: none came by the deadline. "
    "A site may write from another domain: look in the inbox and in junk.]"
)
UNCHECKED = "[Your wait for a mail is over, but the mailbox is unreachable: one may have come.]"
WAITING = Text(
    "Waiting for a mail ({what}) until {until}.", "正在等待邮件（{what}），截止 {until}。"
)
CANCEL = Text("Stop waiting", "不再等待")
CANCELLED = Text("No longer waiting for that mail.", "已不再等待那封邮件。")


class Wait(Struct, frozen=True):
    conversation: str
    origin: Origin
    errand: str
    sender: str
    """An address or a domain."""
    containing: str
    answers: int | None
    """The sent mail whose answer is wanted."""
    since: float
    began: float
    until: float

    def wants(self, arrival: Arrival) -> bool:
        letter = arrival.letter
        if self.containing.casefold() not in str(letter).casefold():
            return False
        if self.answers and letter.automatic and not letter.bounce:
            return False  # "I am out of the office" is no answer.
        if self.answers and arrival.answers == self.answers:
            return True
        if "@" in self.sender:
            return letter.sender == self.sender
        return not self.sender or letter.sender.endswith((f"@{self.sender}", f".{self.sender}"))


class Waits:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._db = hub, hub.db
        hub.chat.buttons["mail_wait"] = self._cancel

    def all(self) -> dict[int, Wait]:
        rows = self._db.rows("SELECT id, wait FROM mail_waits")
        return {number: msgspec.json.decode(wait, type=Wait) for number, wait in rows}

    def begin(self, wait: Wait) -> list[Arrival]:
        """The mail that it wants, if that is here already. Otherwise the wait is stored."""
        # A code serves once, but an answer stays an answer.
        sql = "SELECT * FROM mail_arrived WHERE at >= ? AND NOT taken OR answers = ? ORDER BY id"
        rows = self._db.run(sql, wait.since, wait.answers)
        here = list(filter(wait.wants, map(Arrival.of, rows)))
        with self._db.transaction():
            for number, old in self.all().items():  # A crash can make the model ask twice.
                if (old.conversation, old.errand) == (wait.conversation, wait.errand):
                    self._end(number)
            for arrival in here:
                self._take(arrival)
            if not here:
                sql = "INSERT INTO mail_waits (wait) VALUES (?)"
                self._announce(self._db.insert(sql, msgspec.json.encode(wait)), wait)
        return here[-AT_ONCE:]

    def offer(self, arrival: Arrival) -> None:
        """Carry on the errands that wait for this mail, in the caller's transaction."""
        for number, wait in self.all().items():
            if wait.wants(arrival):
                self._take(arrival)
                self._resume(number, wait, Message("user", "", ARRIVED, (arrival.outside,)))

    def expire(self, checked: float) -> None:
        """`checked` is the time up to which all mail has been offered."""
        for number, wait in self.all().items():
            if wait.until <= checked:
                self._resume(number, wait, Message("user", note=EXPIRED))
            elif wait.until + GRACE <= time.time():
                self._resume(number, wait, Message("user", note=UNCHECKED))

    def patience(self, usual: float) -> float:
        """Seconds until the next look."""
        now = time.time()
        for wait in self.all().values():
            eager = now < wait.began + EAGER_SECONDS and not wait.answers
            usual = min(usual, EAGER_POLL if eager else max(wait.until - now, 0))
        return usual

    def _announce(self, number: int, wait: Wait) -> None:
        what = escaped(f"{wait.sender} {wait.containing}"[:200])
        text = WAITING(what=what, until=f"{self._hub.local(wait.until):%m-%d %H:%M}")
        button = Button(CANCEL(), "mail_wait", str(number))
        self._hub.chat.send(wait.conversation, Post(text, (button,), quiet=True, marked=True))

    def _take(self, arrival: Arrival) -> None:
        self._db.run("UPDATE mail_arrived SET taken = 1, untold = 0 WHERE id = ?", arrival.id)

    def _end(self, number: int) -> None:
        self._db.run("DELETE FROM mail_waits WHERE id = ?", number)

    def _resume(self, number: int, wait: Wait, message: Message, wake: bool = True) -> None:
        with self._db.transaction():
            self._end(number)
            event = Incoming(wait.conversation, wait.origin, message, wake, wait.errand)
            self._hub.conversations.submit(event)

    async def _cancel(self, conversation: str, number: str) -> str:
        if wait := self.all().get(int(number)):
            note = "[The owner ended your wait for a mail. Do not go on unasked.]"
            with self._db.transaction():
                self._resume(int(number), wait, Message("user", note=note), wake=False)
                self._hub.policy.grants.end(wait.errand)
        return CANCELLED()
