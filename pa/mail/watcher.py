"""Finds each new mail once, and stores it together with how far it has read."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from harness.host.language import Text
from harness.host.tasks import backoff
from harness.host.timing import DAY
from pa.chat import Post
from pa.hub import Hub
from pa.mail.account import Account, LoginRefused, MailError
from pa.mail.connection import Connection
from pa.mail.folders import Folder, MailId, State, Stub
from pa.mail.letters import Letter, parse
from pa.mail.records import Records
from pa.mail.waits import Waits
from pa.markdown import escaped

if TYPE_CHECKING:
    from pa.mail.imap import Session

log = logging.getLogger(__name__)

HEAD_START = 1.0
"""Seconds that the first reply has to itself when the hub starts."""
LOGIN_PAUSE = 3600
GLANCE = 512 << 10
"""Bytes of a new mail that are downloaded unasked. The text comes before the attachments."""
KEPT_TEXT = 10_000
BATCH = 20
WITHHELD = "A mail arrived that the server would not hand over. The owner should be told."

PAUSED = Text(
    "New mail is not being read. I try again hourly.", "目前无法收取新邮件，我会每小时重试一次。"
)


class Cursor(NamedTuple):
    validity: int
    uid: int
    began: float
    """When this folder was first watched."""
    floor: float
    """What arrived before this is old, even under a new UID."""


class Found(NamedTuple):
    stub: Stub
    digest: bytes
    letter: Letter


class Watcher:
    def __init__(
        self,
        hub: Hub,
        account: Account,
        connection: Connection,
        records: Records,
        waits: Waits,
        arrived: Callable[[], None],
    ) -> None:
        self._hub, self._account, self._connection = hub, account, connection
        self._records, self._waits, self._arrived = records, waits, arrived
        self._lock = asyncio.Lock()
        self._inbox: State | None = None

    async def run(self) -> None:
        await asyncio.sleep(HEAD_START)
        failures, checked, retry = 0, 0.0, 0.0
        poll = self._account.config.poll_seconds
        while True:
            if (pause := retry - time.monotonic()) > 0:
                self._waits.expire(checked)
                await asyncio.sleep(min(pause, poll))
                continue
            try:
                now = time.time()
                await self.sweep()
                self._waits.expire(checked := now)
                await self._connection.rest(self._inbox, self._waits.patience(poll))
                failures = 0
                await asyncio.sleep(0.1)  # A server that never stops talking must not make us spin.
            except MailError as error:
                log.warning("%s", error)
                self._hub.health.failed("mail", error)
                retry, failures = time.monotonic() + backoff(failures, 120), failures + 1
                if isinstance(error, LoginRefused):
                    retry += LOGIN_PAUSE
                    self._alert(error)

    async def sweep(self) -> None:
        """Take in all that is new."""
        async with self._lock:
            try:
                self._inbox = await self._sweep("inbox")
                await self._sweep("junk")
            finally:
                self._arrived()
        self._hub.health.worked("mail")
        if self._hub.db.get("mail.alerted"):
            self._hub.db.set("mail.alerted", None)

    async def _sweep(self, folder: Folder) -> State | None:
        db, key = self._hub.db, f"mail.cursor:{self._account.address}:{folder}"
        old = Cursor(*stored) if (stored := db.get(key)) else None
        look = partial(_look, folder, old, self._records.latest())
        if not (news := await self._connection.run(look)):
            return None
        state, cursor, uids = news
        if cursor != old:
            db.set(key, cursor)
        for start in range(0, len(uids), BATCH):
            batch = uids[start : start + BATCH]
            found = await self._connection.run(partial(self._download, folder, cursor, batch))
            if found is None:
                return None
            with db.transaction():
                for stub, digest, letter in found:
                    mail = MailId(folder, cursor.validity, stub.uid)
                    if arrival := self._records.add(digest, mail, stub.arrived, letter):
                        self._waits.offer(arrival)
                db.set(key, cursor._replace(uid=batch[-1]))
        return state

    def _download(
        self, folder: Folder, cursor: Cursor, uids: list[int], session: "Session"
    ) -> list[Found] | None:
        """None if the folder has been renumbered meanwhile."""
        if not session.return_to(folder, cursor.validity):
            return None
        new = (stub for stub in session.stubs(uids) if stub.arrived >= cursor.floor)
        return [found for stub in new if (found := self._glance(session, stub))]

    def _glance(self, session: "Session", stub: Stub) -> Found | None:
        section, warning = "[]", ""
        if stub.size > self._account.largest:
            section, warning = "[HEADER]", too_large(stub, self._account)
        elif stub.size > GLANCE:
            section, warning = f"[]<0.{GLANCE}>", "This is only its beginning."
        try:
            if (raw := session.fetch([stub.uid], section).get(stub.uid)) is None:
                return None
            letter = parse(raw, warning)
        except session.Lost:
            raise
        except session.Refusal:  # It must not block the mail behind it.
            raw, letter = repr(stub).encode(), Letter(warning=WITHHELD)
        names = tuple(replace(each, data=b"") for each in letter.attachments)
        # A site may mail the password back, and what is kept here goes to the light model.
        subject, text = map(self._hub.secrets.scrub, (letter.subject, letter.text))
        letter = replace(letter, subject=subject, text=text[:KEPT_TEXT], attachments=names)
        return Found(stub, hashlib.sha256(b"%d %b" % (stub.size, raw)).digest(), letter)

    def _alert(self, error: MailError) -> None:
        with self._hub.db.transaction():
            if not self._hub.db.get("mail.alerted"):
                self._hub.db.set("mail.alerted", True)
                self._hub.chat.post(Post(f"{PAUSED()} {escaped(error.advice)}"))


def too_large(stub: Stub, account: Account) -> str:
    return (
        f"It has {stub.size / (1 << 20):.1f} MB, past the limit of {account.config.largest_mb} MB "
        "(mail.largest_mb), so it is not downloaded. The owner can open it in the webmail."
    )


def _look(
    folder: Folder, cursor: Cursor | None, latest: float, session: "Session"
) -> tuple[State, Cursor, list[int]] | None:
    """Where to go on from, and the UIDs past that."""
    if not (state := session.open(folder)):
        return None
    if not cursor:
        last = state.next_uid - 1
        if not state.next_uid:
            last = max(session.search(str(state.mails)), default=0) if state.mails else 0
        # The day allows for a server whose clock is wrong.
        return state, Cursor(state.validity, last, int(time.time()), time.time() - DAY), []
    if cursor.validity != state.validity:
        cursor = Cursor(state.validity, 0, cursor.began, max(cursor.began, latest - DAY))
    if not state.mails or 0 < state.next_uid <= cursor.uid + 1:
        return state, cursor, []
    if not cursor.uid:
        return state, cursor, session.search("SINCE", date.fromtimestamp(cursor.floor - DAY))
    # This range always holds the last mail, even if its UID is lower.
    uids = session.search("UID", f"{cursor.uid + 1}:*")
    return state, cursor, [uid for uid in uids if uid > cursor.uid]
