"""One logged-in IMAP session. All of it blocks, and belongs to one thread."""

import imaplib
import select
import socket
import ssl
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from imapclient import IMAPClient

from harness.host.errors import Problem
from pa.mail.account import TIMEOUT, Account, Server, tls_context
from pa.mail.folders import Folder, MailId, State, Stub

SPECIAL = {
    "junk": ((rb"\Junk", rb"\Spam"), ("junk", "spam", "junk e-mail", "垃圾邮件", "垃圾箱")),
    "sent": ((rb"\Sent",), ("sent", "sent messages", "sent items", "已发送")),
    "archive": ((rb"\Archive", rb"\All"), ("archive", "归档")),
}
"""The flags that mark each folder, and its names on servers that have no such flags."""


class _Wire(imaplib.IMAP4):
    """Goes through our proxy, and keeps its buffer where it can be seen: news that lies in
    imaplib's own goes unnoticed by IDLE.
    """

    def __init__(self, server: Server) -> None:
        self._server, self._unread = server, bytearray()
        super().__init__(server.host, server.port)

    def open(self, host: str = "", port: int = 0, timeout: float | None = None) -> None:
        self.host, self.port, self.sock = host, port, self._server.dial()
        # imapclient sends a command in pieces, each of which would wait for the last one's ACK.
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._server.security == "tls":
            self.sock = tls_context().wrap_socket(self.sock, server_hostname=host)

    def read(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._receive()
        data = bytes(memoryview(self._unread)[:size])
        del self._unread[:size]
        return data

    def readline(self) -> bytes:
        while (end := self._unread.find(b"\n")) < 0:
            self._receive()
        return self.read(end + 1)

    def shutdown(self) -> None:
        self.sock.close()

    def has_news(self) -> bool:
        return bool(self._unread or (isinstance(self.sock, ssl.SSLSocket) and self.sock.pending()))

    def _get_capabilities(self) -> None:
        # This runs right after STARTTLS, when nothing that came in the clear may be left to read.
        self._unread.clear()
        super()._get_capabilities()  # type: ignore[misc]

    def _receive(self) -> None:
        if not (data := self.sock.recv(1 << 16)):
            raise self.abort("the server closed the connection")
        self._unread += data


class _Client(IMAPClient):  # type: ignore[misc]
    def __init__(self, server: Server) -> None:
        self.wire = _Wire(server)
        super().__init__(server.host, server.port, ssl=server.security == "tls", timeout=TIMEOUT)
        self.normalise_times = False
        self.wire.debug = 0  # Or it formats each line, the password too, for a log.

    def _create_IMAP4(self) -> _Wire:
        return self.wire


class Session:
    Lost, Refusal = imaplib.IMAP4.abort, imaplib.IMAP4.error

    def __init__(self, account: Account) -> None:
        self._client: Any = _Client(account.imap)
        self._selected: tuple[Folder, int] | None = None
        try:
            self._log_in(account)
            self._folders = self._find_folders()
        except BaseException:
            self.close()
            raise

    def _log_in(self, account: Account) -> None:
        if account.imap.security == "starttls":
            self._client.starttls(tls_context())
        try:
            self._client.login(account.login, account.config.password)
        except imaplib.IMAP4.error as error:
            if isinstance(error.__context__, imaplib.IMAP4.abort) or "[UNAVAILABLE]" in str(error):
                raise
            raise account.imap.refusal(error) from None
        # NetEase opens no folder for a client that has not named itself.
        if self._client.has_capability("ID"):
            self._client.id_({"name": "pa", "version": "1"})

    def _find_folders(self) -> dict[str, str]:
        listed, found = self._client.list_folders(), {"inbox": "INBOX"}
        for folder, (marks, names) in SPECIAL.items():
            flagged = [name for mark in marks for flags, _, name in listed if mark in flags]
            named = [n for _, _, n in listed if n.lower().removeprefix("inbox.") in names]
            if flagged or named:
                found[folder] = [*flagged, *named][0]
        return found

    def close(self) -> None:
        self._client.wire.shutdown()

    def open(self, folder: Folder, *, write: bool = False) -> State | None:
        """Select a folder afresh, which shows new mail. None if there is no such folder."""
        if folder not in self._folders:
            return None
        facts = self._client.select_folder(self._folders[folder], readonly=not write)
        self._selected = (folder, facts[b"UIDVALIDITY"])
        return State(facts[b"UIDVALIDITY"], facts.get(b"UIDNEXT", 0), facts[b"EXISTS"])

    def return_to(self, folder: Folder, validity: int) -> bool:
        """Select a folder unless it still is, for that is slow. False if it was renumbered."""
        if self._selected != (folder, validity):
            self.open(folder)
        return self._selected == (folder, validity)

    def find(self, mail: MailId, *, write: bool = False) -> Stub:
        state = self.open(mail.folder, write=write)
        if not (state and state.validity == mail.validity and (stubs := self.stubs([mail.uid]))):
            raise Problem(f"{mail} has been moved or deleted. Search for it again.")
        return stubs[0]

    def search(self, *criteria: str | date) -> list[int]:
        charset = None if all(str(each).isascii() for each in criteria) else "UTF-8"
        return sorted(self._client.search(list(criteria), charset))

    def stubs(self, uids: Sequence[int]) -> list[Stub]:
        """Those of these mails that still exist."""
        found, stubs = self._client.fetch(uids, ["RFC822.SIZE", "INTERNALDATE", "FLAGS"]), []
        for uid, facts in found.items():
            flags, at = facts.get(b"FLAGS", ()), facts.get(b"INTERNALDATE") or datetime.now()
            if b"RFC822.SIZE" in facts and rb"\Deleted" not in flags:
                stubs.append(Stub(uid, facts[b"RFC822.SIZE"], at.timestamp(), rb"\Seen" in flags))
        return stubs

    def fetch(self, uids: Sequence[int], section: str = "[]") -> dict[int, bytes]:
        """A section of each mail that still exists. They stay unread."""
        return {
            uid: data
            for uid, facts in self._client.fetch(uids, [f"BODY.PEEK{section}"]).items()
            for key, data in facts.items()
            if key.startswith(b"BODY[") and data is not None
        }

    def mark_read(self, uid: int) -> None:
        self._client.add_flags([uid], [rb"\Seen"], silent=True)

    def archive(self, mail: MailId) -> None:
        target = self._made("archive")
        self.find(mail, write=True)
        if self._client.has_capability("MOVE"):
            self._client.move([mail.uid], target)
            return
        self._client.copy([mail.uid], target)
        self._client.delete_messages([mail.uid], silent=True)
        # A plain EXPUNGE would also destroy whatever another client has flagged.
        if self._client.has_capability("UIDPLUS"):
            self._client.uid_expunge([mail.uid])

    def has_sent(self, message_id: str) -> bool:
        return bool(self.open("sent") and self.search("HEADER", "Message-ID", message_id))

    def file_sent(self, message_id: str, raw: bytes) -> None:
        """Keep a copy, unless the provider has."""
        if not self.has_sent(message_id):
            self._client.append(self._made("sent"), raw, [rb"\Seen"])

    def rest(self, seen: State | None, seconds: float, alarm: socket.socket) -> None:
        """Wait until the inbox may differ from `seen`, the alarm rings or the time is up."""
        if not self._client.has_capability("IDLE"):
            select.select([alarm], [], [], seconds)
        elif self.open("inbox") == seen:
            self._client.idle()
            if not self._client.wire.has_news():
                select.select([alarm, self._client.socket()], [], [], seconds)
            self._client.idle_done()

    def _made(self, folder: Folder) -> str:
        if folder not in self._folders:
            self._client.create_folder(folder.title())
            self._folders[folder] = folder.title()
        return self._folders[folder]
