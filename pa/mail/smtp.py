"""A draft, its bytes, and their way to the SMTP server."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from pa.mail.account import TIMEOUT, Account, MailError, tls_context
from pa.mail.letters import Attachment

if TYPE_CHECKING:
    from aiosmtplib import SMTP


class Refused(MailError):
    """The server said no, so nothing was sent."""


class Draft(Struct, frozen=True):
    to: tuple[str, ...]
    cc: tuple[str, ...]
    subject: str
    body: str
    attachments: tuple[Attachment, ...] = ()
    references: tuple[str, ...] = ()
    """The thread that it goes on, ending with the mail that it answers."""

    @property
    def recipients(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.to, *self.cc)))

    def __str__(self) -> str:
        """All of it. The digests make an approval void if a file changes."""
        lines = [f"To: {', '.join(self.to)}", *[f"Cc: {', '.join(self.cc)}"] * bool(self.cc)]
        lines.append(f"Subject: {self.subject}")
        for each in self.attachments:
            digest = hashlib.sha256(each.data).hexdigest()[:24]
            lines.append(f"Attachment: {each.name} ({len(each.data):,} bytes, {digest})")
        return "\n".join([*lines, "", self.body])

    def encode(self, account: Account, message_id: str, now: datetime) -> bytes:
        from email.headerregistry import Address
        from email.message import EmailMessage
        from email.policy import SMTP

        # On shorter lines Python would encode a long Message-ID, which breaks the thread.
        headers = SMTP.clone(max_line_length=998, cte_type="7bit")
        message = EmailMessage(SMTP.clone(cte_type="7bit"))
        message["From"] = Address(account.config.name, addr_spec=account.config.address)
        message["To"] = ", ".join(self.to)
        if self.cc:
            message["Cc"] = ", ".join(self.cc)
        message["Subject"], message["Date"], message["Message-ID"] = self.subject, now, message_id
        if self.references:
            message["In-Reply-To"] = self.references[-1]
            message["References"] = " ".join(self.references)
        message.set_content(self.body)
        for each in self.attachments:
            # Containers may not be base64, and text would need a charset that we do not know.
            opaque = each.kind.startswith(("multipart/", "message/")) or not each.kind.isascii()
            main, _, sub = ("application/octet-stream" if opaque else each.kind).partition("/")
            message.add_attachment(each.data, maintype=main, subtype=sub, filename=each.name)
        return message.as_bytes(policy=headers)


@asynccontextmanager
async def logged_in(account: Account) -> AsyncIterator["SMTP"]:
    """Raises `MailError`, in which case nothing has been sent."""
    import aiosmtplib

    server = account.smtp
    client = aiosmtplib.SMTP(
        hostname=server.host,
        local_hostname="[127.0.0.1]",  # The default would publish this machine's name.
        use_tls=server.security == "tls",
        start_tls=server.security == "starttls",
        tls_context=None if server.security == "plain" else await asyncio.to_thread(tls_context),
        timeout=TIMEOUT,
    )
    try:
        try:
            await client.connect(sock=await asyncio.to_thread(server.dial))
            await client.ehlo()
            if server.security != "plain" or client.supports_extension("auth"):
                await client.login(account.login, account.config.password)
        except aiosmtplib.SMTPAuthenticationError as error:
            raise server.refusal(error) from None
        except Exception as error:
            raise server.failure(error) from None
        yield client
        with suppress(aiosmtplib.SMTPException, OSError):
            await client.quit(timeout=2)
    finally:
        client.close()


async def transmit(client: "SMTP", sender: str, draft: Draft, raw: bytes) -> list[str]:
    """Returns the recipients that were refused, if only some were.

    After any error but `Refused`, the mail may have gone out.
    """
    import aiosmtplib

    try:
        patience = TIMEOUT + len(raw) / 50_000
        refused, _ = await client.sendmail(sender, draft.recipients, raw, timeout=patience)
    except (aiosmtplib.SMTPException, OSError) as error:
        if isinstance(error, aiosmtplib.SMTPRecipientsRefused) or getattr(error, "code", 0) >= 400:
            raise Refused("Not sent: the server refused it.", error) from None
        advice = "The connection broke, so the mail may or may not have gone out. Tell the owner."
        raise MailError(advice, error) from None
    return list(refused)
