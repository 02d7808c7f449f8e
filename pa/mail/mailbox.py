"""What the model can do with its mailbox."""

import asyncio
import dataclasses
import mimetypes
import re
import time
from contextlib import suppress
from datetime import date, datetime
from email.utils import getaddresses
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from harness.agent.messages import Outside
from harness.agent.tools import Context, Output, Park, Result, Tool
from harness.host.errors import Problem
from harness.host.paths import safe_name
from harness.host.timing import DAY
from pa.files import Files
from pa.hub import Hub
from pa.mail.account import ADDRESS, Account, MailError
from pa.mail.connection import Connection
from pa.mail.folders import Folder, MailId
from pa.mail.letters import Attachment, Letter, parse
from pa.mail.records import Records, topic
from pa.mail.sending import Sender
from pa.mail.smtp import Draft
from pa.mail.triage import Triage
from pa.mail.waits import ARRIVED, JUST_BEFORE, Wait, Waits
from pa.mail.watcher import Watcher, too_large

if TYPE_CHECKING:
    from pa.mail.imap import Session

LONGEST_WAIT_DAYS = 90
MOST_WORDS = 20


class Mailbox:
    def __init__(self, hub: Hub, files: Files, account: Account) -> None:
        self._hub, self._files, self._account = hub, files, account
        self._records = Records(hub.db)
        # The watcher has a connection of its own, so that no search or download holds up new mail.
        self._connection, self._watched = Connection(account), Connection(account)
        self.waits = Waits(hub)
        self.triage = Triage(hub, account.config.notice_seconds)
        self.watcher = Watcher(
            hub, account, self._watched, self._records, self.waits, self.triage.arrived
        )
        self._sender = Sender(hub, account, self._connection, self._records)
        hub.closers += [self._connection.close, self._watched.close]

    def tools(self) -> list[Tool]:
        reads = (self.mail_search, self.mail_read)
        acts = (
            self.mail_send,
            self.mail_reply,
            self.mail_forward,
            self.mail_archive,
            self.mail_wait,
        )
        return [_labelled(Tool.of(each, reads=each in reads)) for each in (*reads, *acts)]

    async def mail_search(
        self,
        words: str = "",
        sender: str = "",
        folder: Folder = "inbox",
        since: date | None = None,
        unread: bool = False,
        limit: Annotated[int, Meta(ge=1, le=100)] = 20,
        skip: Annotated[int, Meta(ge=0)] = 0,
    ) -> Output:
        """List mail, newest first. Each of the words must occur in it."""
        terms = _terms(words)
        criteria: list[str | date] = [part for term in terms for part in ("TEXT", term)]
        criteria += [part for term in _terms(sender) for part in ("FROM", term)]
        criteria += ["SINCE", since] if since else []
        criteria += ["UNSEEN"] * unread
        known = self._records.holding(terms) if terms and len(criteria) == 2 * len(terms) else []

        def search(session: "Session") -> tuple[int, list[str]]:
            if not ((state := session.open(folder)) and state.mails):
                return 0, []
            uids = session.search(*criteria or [f"{max(state.mails - skip - limit + 1, 1)}:*"])
            local = {each.uid for each in known if each[:2] == (folder, state.validity)}
            local = {stub.uid for stub in session.stubs(list(local - set(uids))[-500:])}
            uids = sorted({*uids, *local}, reverse=True)
            page = uids[skip : skip + limit]
            headers, lines = session.fetch(page, "[HEADER]"), []
            for stub in session.stubs(page):
                letter = parse(headers.get(stub.uid, b""))
                who = f"to {', '.join(letter.to[:3])}" if folder == "sent" else letter.sender
                lines.append(
                    f"{MailId(folder, state.validity, stub.uid)} | "
                    f"{self._hub.local(stub.arrived):%Y-%m-%d %H:%M} | "
                    f"{'' if stub.read else 'unread | '}{who} {letter.name[:60]} | {letter.subject}"
                )
            return len(uids) if criteria else state.mails, lines

        total, lines = await self._connection.run(search)
        if not lines:
            return f"No such mail in {folder}."
        listing = Outside(f"mail in {folder}", "\n".join(lines), foreign=folder != "sent")
        return Result(f"{len(lines)} of {total}.", (listing,))

    async def mail_read(self, id: str) -> Outside:
        """Read a mail. Its attachments are saved in the workspace, for read_file."""
        mail = MailId.of(id)
        letter = await self._letter(mail, mark=True)
        saved: list[str] = []
        for number, each in enumerate(letter.attachments, 1):
            path = f"mail/{mail}/{each.name}"
            if path.casefold() in map(str.casefold, saved):
                path = f"mail/{mail}/{number}-{each.name}"
            await asyncio.to_thread(self._files.write, path, each.data)
            saved.append(path)
        text = "".join(f"Saved: {path}\n" for path in saved) + str(letter)
        # The model wrote our own mail, so the links in that are not free to follow.
        return Outside(f"mail {mail}", text, foreign=letter.sender != self._account.address)

    async def mail_send(
        self,
        context: Context,
        to: list[str],
        subject: str,
        body: str,
        cc: tuple[str, ...] = (),
        attachments: tuple[str, ...] = (),
    ) -> str:
        """Send a plain-text mail. Attachments are file paths."""
        files = await self._attached(attachments)
        draft = Draft(_addresses(*to), _addresses(*cc), " ".join(subject.split()), body, files)
        return await self._sender.send(context, draft)

    async def mail_reply(
        self,
        context: Context,
        id: str,
        body: str,
        everyone: bool = False,
        attachments: tuple[str, ...] = (),
    ) -> str:
        """Reply in a mail's thread, to its sender or to everyone. To your own mail: follow it up."""
        letter, own = await self._letter(MailId.of(id)), self._account.address
        to = letter.to if letter.sender == own else letter.reply_to or (letter.sender,)
        cc = [each for each in (*letter.to, *letter.cc) if everyone and each not in (own, *to)]
        thread = (*letter.references[:1], *letter.references[1:][-20:], *letter.ids[:1])
        files = await self._attached(attachments)
        draft = Draft(to, tuple(cc), f"Re: {topic(letter.subject)}", body, files, thread)
        return await self._sender.send(context, draft, to_robot=letter.automatic)

    async def mail_forward(self, context: Context, id: str, to: list[str], note: str = "") -> str:
        """Forward a mail with its attachments."""
        letter = await self._letter(MailId.of(id))
        body = f"{note}\n\n---------- Forwarded message ----------\n{letter}".lstrip()
        draft = Draft(_addresses(*to), (), f"Fwd: {letter.subject}", body, letter.attachments)
        return await self._sender.send(context, draft)

    async def mail_archive(self, ids: Annotated[list[str], Meta(max_length=100)]) -> str:
        """Move mails to the archive folder, where they get new ids."""
        for mail in [MailId.of(each) for each in ids]:
            await self._connection.run(methodcaller("archive", mail))
        return "Archived."

    async def mail_wait(
        self,
        context: Context,
        sender: str = "",
        containing: str = "",
        answer: bool = False,
        minutes: Annotated[float, Meta(gt=0)] = 15,
        until: str = "",
    ) -> Result:
        """Pause until a mail arrives, in Junk too, or the deadline passes; you go on either way.

        Give sender (an address or domain), text that it must contain, or both. One from the last
        ten minutes counts. With answer, wait for that address to answer your last mail to it.
        The deadline is in minutes, or until a local time such as 2030-01-31T18:00.
        """
        now, sender = time.time(), _sender(sender)
        if not (sender or containing.strip()):
            raise Problem("Give sender or containing, or any stranger's mail would end the wait.")
        deadline = self._moment(until) if until else now + minutes * 60
        if not now < deadline <= now + LONGEST_WAIT_DAYS * DAY:
            raise Problem(f"The deadline must lie within the next {LONGEST_WAIT_DAYS} days.")
        answers, since = None, now - JUST_BEFORE
        if answer:
            if not (sent := self._records.sent_to(sender)):
                raise Problem("You have sent no mail to that address. Leave answer out.")
            answers, since = sent[0]["id"], sent[0]["at"]
        with suppress(MailError):  # The watcher goes on trying.
            await self.watcher.sweep()
        errand = (context.conversation, context.origin, context.errand)
        wait = Wait(*errand, sender, containing.strip(), answers, since, now, deadline)
        if here := self.waits.begin(wait):
            return Result(ARRIVED, tuple(arrival.outside for arrival in here))
        self._hub.tasks.spawn(self._watched.rouse())
        raise Park("Waiting. You will be told when the mail comes or the deadline passes.")

    def _moment(self, text: str) -> float:
        try:
            # A day alone means its end.
            moment = datetime.fromisoformat(text if len(text) > 10 else f"{text}T23:59")
        except ValueError:
            raise Problem("Write until as 2030-01-31T18:00.") from None
        return moment.replace(tzinfo=moment.tzinfo or self._hub.zone).timestamp()

    async def _letter(self, mail: MailId, *, mark: bool = False) -> Letter:
        def read(session: "Session") -> Letter:
            stub = session.find(mail, write=mark)
            if stub.size > self._account.largest:
                raise Problem(too_large(stub, self._account))
            if not (raw := session.fetch([mail.uid])):
                raise Problem(f"{mail} has just been deleted.")
            if mark and not stub.read:
                session.mark_read(mail.uid)
            return parse(raw.pop(mail.uid))

        return await self._connection.run(read)

    async def _attached(self, paths: tuple[str, ...]) -> tuple[Attachment, ...]:
        def load(path: str) -> Attachment:
            kind, packing = mimetypes.guess_type(path)
            kind = kind if kind and not packing else "application/octet-stream"
            data = self._files.read(path, self._account.largest)
            return Attachment(safe_name(Path(path).name), kind, data)

        return await asyncio.to_thread(lambda: tuple(map(load, paths)))


def _terms(text: str) -> list[str]:
    """Words to search for, free of all that IMAP takes for syntax."""
    return re.findall(r'[^\s\x00-\x1f\x7f(){}\[\]%*"\\]+', text)[:MOST_WORDS]


def _addresses(*written: str) -> tuple[str, ...]:
    """`Ann <ann@example.com>` as the address alone: a name could pass for another address."""
    return tuple(address.lower() for _, address in getaddresses(list(written)))


def _sender(given: str) -> str:
    """An address or a domain. A wait for anything else would last to its deadline in silence."""
    site = re.fullmatch(r"(?:https?://|\*?[@.])?(?:www\.)?([\w.-]+\.\w+)(?:[:/].*)?", given.strip())
    found = (site[1].lower(),) if site else _addresses(given)
    if given.strip() and not (site or (len(found) == 1 and ADDRESS.fullmatch(found[0]))):
        raise Problem("sender must be one address or domain. Put a name in containing.")
    return "".join(found)


def _labelled(tool: Tool) -> Tool:
    """The same tool, with what a server said in an error labelled as outside text."""

    async def run(context: Context) -> Output:
        try:
            return await tool.run(context)
        except MailError as error:
            said = Outside("the mail server", error.said)
            return Result(f"Error: {error.advice}", (said,), error=True)

    return dataclasses.replace(tool, run=run)
