"""The one way out: limits, the owner's tap, a record of the attempt, and only then SMTP."""

import asyncio
import logging
import time
import uuid
from contextlib import suppress

from harness.agent.tools import Context
from harness.host.errors import Problem
from harness.host.language import Text
from harness.host.timing import DAY
from pa.hub import Hub
from pa.mail.account import ADDRESS, Account, MailError
from pa.mail.connection import Connection
from pa.mail.records import Records, topic
from pa.mail.smtp import Draft, Refused, logged_in, transmit
from pa.policy import Permit

log = logging.getLogger(__name__)

MOST_RECIPIENTS = 20
LONGEST_BODY = 100_000
IN_ONE_ERRAND = 5
"""Mails to one address, after which an errand may be talking to another robot."""

SEND = Text("Send this mail?", "发送这封邮件吗？")
AGAIN = Text(
    "An earlier try at this mail may have arrived. Send it again?",
    "这封邮件之前可能已经送达。要再发一次吗？",
)
ROBOT = Text("This may be an answer to a machine. Send it?", "对方可能是自动程序。仍要发送吗？")


class Sender:
    def __init__(
        self, hub: Hub, account: Account, connection: Connection, records: Records
    ) -> None:
        self._hub, self._db, self._account = hub, hub.db, account
        self._connection, self._records = connection, records
        self._lock = asyncio.Lock()

    async def send(self, context: Context, draft: Draft, *, to_robot: bool = False) -> str:
        async with self._lock:  # Or two at once could both pass the limits.
            self._check(draft)
            self._hub.policy.require(context, self._permit(context, draft, to_robot))
            return await self._send(context, draft)

    def _check(self, draft: Draft) -> None:
        config = self._account.config
        if not (draft.to and all(map(ADDRESS.fullmatch, draft.recipients))):
            raise Problem("Each recipient must be one bare address, such as ann@example.com.")
        if len(draft.recipients) > MOST_RECIPIENTS:
            raise Problem(f"A mail may have at most {MOST_RECIPIENTS} recipients.")
        if len(draft.body) > LONGEST_BODY:
            raise Problem(f"The text may have {LONGEST_BODY} characters. Attach it as a file.")
        if sum(len(each.data) for each in draft.attachments) > self._account.largest:
            raise Problem(f"The attachments are past {config.largest_mb} MB (mail.largest_mb).")
        text = str(draft) + "".join(each.data.decode("latin-1") for each in draft.attachments)
        if self._hub.secrets.scrub(text) != text:
            raise Problem("Not sent: it holds a stored secret, and those are never mailed.")
        sent = self._db.value("SELECT count(*) FROM mail_sent WHERE at > ?", time.time() - DAY)
        if sent >= config.daily_limit:
            raise Problem(
                f"Not sent: the limit of {config.daily_limit} mails in 24 hours is reached. "
                "The owner can raise mail.daily_limit."
            )

    def _permit(self, context: Context, draft: Draft, to_robot: bool) -> Permit:
        """A permit with no targets is one that no grant covers."""
        earlier = [self._records.sent_to(each, time.time() - 7 * DAY) for each in draft.recipients]
        for rows in earlier:
            # The model may well reword a mail that it tries again.
            same = (
                r
                for r in rows
                if r["errand"] == context.errand or r["topic"] == topic(draft.subject)
            )
            if (last := next(same, None)) and last["unclear"]:
                return Permit("recipient", AGAIN(), str(draft))
        counts = (sum(row["errand"] == context.errand for row in rows) for rows in earlier)
        if to_robot or max(counts) >= IN_ONE_ERRAND:
            return Permit("recipient", ROBOT(), str(draft))
        return Permit("recipient", SEND(), str(draft), draft.recipients)

    async def _send(self, context: Context, draft: Draft) -> str:
        account, now = self._account, time.time()
        message_id = f"<{uuid.uuid4().hex}@{account.address.partition('@')[2]}>"
        raw = await asyncio.to_thread(draft.encode, account, message_id, self._hub.local(now))
        async with logged_in(account) as client:
            number = self._db.insert(
                """INSERT INTO mail_sent (message_id, at, conversation, errand, recipients, topic)
                VALUES (?, ?, ?, ?, ?, ?)""",
                message_id,
                now,
                context.conversation,
                context.errand,
                " ".join(draft.recipients),
                topic(draft.subject),
            )
            await self._db.sync()
            refused = []
            try:
                refused = await transmit(client, account.config.address, draft, raw)
            except Refused:
                self._db.run("DELETE FROM mail_sent WHERE id = ?", number)
                raise
            except MailError:
                if not await self._was_filed(message_id):
                    raise
            self._db.run("UPDATE mail_sent SET unclear = 0 WHERE id = ?", number)
        try:
            await self._connection.run(lambda session: session.file_sent(message_id, raw))
        except MailError as error:
            log.warning("a mail was sent, but no copy is in Sent: %s", error)
        if refused:
            return f"Sent, but not to {', '.join(refused)}, whom the server refused."
        return "Sent. A reply will come back to this conversation."

    async def _was_filed(self, message_id: str) -> bool:
        """Some providers put what they accept into Sent, which settles an unclear send."""
        with suppress(MailError):
            return await self._connection.run(lambda session: session.has_sent(message_id))
        return False
