"""A mail's bytes as text, however they were labelled. Nothing here touches the network."""

import codecs
import email
import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.policy import Compat32
from email.utils import getaddresses
from html.parser import HTMLParser

from msgspec import Struct

from harness.agent.messages import whole
from harness.host.paths import safe_name

LONGEST_HEADER = 20_000
LONGEST_TEXT = 1_000_000
MOST_ATTACHMENTS = 100
DAMAGED = "This mail is malformed, so some of it may be missing."
ENCODED_WORDS = re.compile(r"=\?[^?\s]+\?[bq]\?[^?]*\?=(\s*=\?[^?\s]+\?[bq]\?[^?]*\?=)*", re.I)
ROBOT = re.compile(r"mailer-daemon@|postmaster@|(do[-_.]?not|no)[-_.]?reply")


class Attachment(Struct, frozen=True):
    name: str
    """Safe as a file's name."""
    kind: str
    data: bytes


class Letter(Struct, frozen=True, omit_defaults=True):
    """All of it is the sender's free choice."""

    sender: str = ""
    name: str = ""
    to: tuple[str, ...] = ()
    cc: tuple[str, ...] = ()
    reply_to: tuple[str, ...] = ()
    subject: str = ""
    date: str = ""
    ids: tuple[str, ...] = ()
    """Its Message-ID, and the one that it had before QQ replaced that."""
    references: tuple[str, ...] = ()
    automatic: bool = False
    """A program or a list sent it (RFC 3834)."""
    bounce: bool = False
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    warning: str = ""

    def __str__(self) -> str:
        headers = {
            "From": f"{self.sender} ({self.name})" if self.name else self.sender,
            "Reply-To": ", ".join(self.reply_to),
            "To": ", ".join(self.to),
            "Cc": ", ".join(self.cc),
            "Date": self.date,
            "Subject": self.subject,
            "Attachments": ", ".join(each.name for each in self.attachments),
            "Warning": self.warning,
        }
        lines = [f"{name}: {value}" for name, value in headers.items() if value]
        return "\n".join([*lines, "", self.text]).strip()


class _Policy(Compat32):
    """The modern policy replaces bytes that it cannot decode, and raises on odd addresses."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        raw = value[:LONGEST_HEADER].encode("utf-8", "surrogateescape")
        return " ".join(decode(raw).split())


def parse(raw: bytes, warning: str = "") -> Letter:
    """Never raises: what cannot be read is named in `warning`, unless the caller gives one."""
    raw = raw.removeprefix(codecs.BOM_UTF8).lstrip()
    # One mail must not block those behind it, whatever the parser makes of it.
    with suppress(Exception):
        return _letter(email.message_from_bytes(raw, policy=_Policy()), warning)
    with suppress(Exception):
        head = re.split(rb"\n\r?\n", raw, maxsplit=1)[0]
        head = re.sub(rb"(?im)^content-", b"X-", head)
        return _letter(email.message_from_bytes(head, policy=_Policy()), DAMAGED)
    return Letter(warning=DAMAGED)


def _letter(message: Message, warning: str) -> Letter:
    def people(header: str) -> list[tuple[str, str]]:
        return [(n, a.lower()) for n, a in getaddresses(message.get_all(header, [])) if a]

    def addresses(header: str) -> tuple[str, ...]:
        return tuple(address for _, address in people(header))

    def ids(*headers: str) -> tuple[str, ...]:
        text = " ".join(_words(message.get(header, "")) for header in headers)
        return tuple(dict.fromkeys(re.findall(r"<[!-;=?-~]{1,900}>", text)))

    (name, sender), *others = people("From") or [("", "")]
    pieces = list(_pieces(message))
    text = "\n\n".join(piece for piece in pieces if isinstance(piece, str)).strip()
    attachments = [piece for piece in pieces if isinstance(piece, Attachment)]
    bounce = message.get_content_type() == "multipart/report" or "mailer-daemon@" in sender
    if others:
        warning = f"It names several senders, as forged mail does. {warning}".strip()
    elif text[LONGEST_TEXT:] or attachments[MOST_ATTACHMENTS:]:
        warning = f"Only {LONGEST_TEXT} characters and {MOST_ATTACHMENTS} attachments are read."
    elif not warning and ("\ufffd" in text or any(part.defects for part in message.walk())):
        warning = DAMAGED
    # A bounce names the mail that failed only in the headers that it quotes.
    quoted = [each.data[:LONGEST_HEADER].decode("latin-1") for each in attachments if bounce]
    failed = re.findall(r"(?im)^Message-ID:\s*(<[!-~]+>)", "\n".join([text, *quoted]) * bounce)
    return Letter(
        sender=sender,
        name=_words(name),
        to=addresses("To"),
        cc=addresses("Cc"),
        reply_to=addresses("Reply-To"),
        subject=_words(message.get("Subject", ""))[:500],
        date=message.get("Date", "")[:100],
        ids=ids("Message-ID", "X-OQ-MSGID"),
        references=(*ids("References", "In-Reply-To"), *failed[:1]),
        automatic=bounce or bool(ROBOT.match(sender)) or _is_automatic(message),
        bounce=bounce,
        text=text[:LONGEST_TEXT],
        attachments=tuple(attachments[:MOST_ATTACHMENTS]),
        warning=warning,
    )


def _is_automatic(message: Message) -> bool:
    return (
        message.get("Auto-Submitted", "no").lower() != "no"
        or message.get("Precedence", "").lower() in ("bulk", "list", "junk", "auto_reply")
        or message.get("Return-Path") == "<>"
        or any(name in message for name in ("List-Id", "List-Unsubscribe", "X-Autoreply"))
    )


def _pieces(part: Message) -> Iterator[str | Attachment]:
    kind, name, inner = part.get_content_type(), _file_name(part), part.get_payload(decode=True)
    if not isinstance(inner, bytes):
        children = [child for child in part.get_payload() or () if isinstance(child, Message)]
        if kind == "message/rfc822":
            for child in children:
                attached = _letter(child, "")
                known = "".join(f"Message-ID: {each}\n" for each in attached.ids[:1])
                yield f"--- Attached mail ---\n{known}{attached}"
                yield from attached.attachments
        elif kind == "multipart/alternative":
            # The last form is what people see: the plain one often lacks the link or the code.
            forms = [list(_pieces(child)) for child in children]
            texts = [[p for p in form if isinstance(p, str) and p] for form in forms]
            yield from next(filter(None, reversed(texts)), ())
            yield from (p for form in forms for p in form if isinstance(p, Attachment))
        else:
            for child in children:
                yield from _pieces(child)
    elif name or not kind.startswith(("text/plain", "text/html", "multipart/")):
        yield Attachment(safe_name(name, f"attachment.{safe_name(kind)}"), kind, inner)
    else:
        text = decode(inner, part.get_content_charset("")).replace("\r\n", "\n")
        yield _Page.text(text) if kind == "text/html" else text.strip()


def _file_name(part: Message) -> str:
    name = part.get_param("filename", "", "Content-Disposition") or part.get_param("name", "")
    if isinstance(name, tuple):
        return decode(name[2].encode("latin-1", "replace"), name[0] or "")
    return _words(name)


def _words(header: str) -> str:
    """A header's value as one line of text."""

    def decoded(match: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            return "".join(decode(data, charset or "") for data, charset in decode_header(match[0]))
        return match[0]

    return " ".join(ENCODED_WORDS.sub(decoded, header).split())


def decode(data: bytes, charset: str = "") -> str:
    """Text, by the label where the bytes bear it out, else as UTF-8 or GB18030."""
    label = charset.lower()
    if re.fullmatch(r"(x-)?gb[k_\d-]*|cp936|euc-cn", label):
        # Short GBK can pass for UTF-8, but hardly for Chinese in UTF-8.
        chinese_utf8 = re.search(rb"[\xe4-\xe9][\x80-\xbf]{2}", data)
        order = ["utf-8", "gb18030"] if chinese_utf8 else ["gb18030", "utf-8"]
    elif label in ("iso-8859-1", "windows-1252", "latin1"):
        # Mailers put this label on anything, and Western text has no long runs of high bytes.
        order = ["utf-8", *["gb18030"] * bool(re.search(rb"[\x80-\xff]{4}", data)), "cp1252"]
    else:
        order = [label, "utf-8"] if data.isascii() else ["utf-8", label, "gb18030"]
    for codec in order:
        with suppress(ValueError, LookupError):
            return whole(data.decode(codec)).removeprefix("\ufeff")
    readings = []
    for codec in order:
        with suppress(ValueError, LookupError):
            readings.append(whole(data.decode(codec, "replace")))
    return min(readings, key=lambda text: text.count("\ufffd"))


class _Page(HTMLParser):
    """HTML as text, with each link's address spelled out and no image's."""

    UNSEEN = ("script", "style", "title")
    BLOCKS = re.compile(r"p|div|br|hr|tr|li|h\d|table|blockquote|pre|section|d[td]")

    def __init__(self) -> None:
        super().__init__()
        self._out: list[str] = []
        self._link, self._unseen, self._verbatim = "", False, False

    @classmethod
    def text(cls, html: str) -> str:
        page = cls()
        # A last tag flushes the text. `close` would too, but in quadratic time on broken tags.
        page.feed(html[: 2 * LONGEST_TEXT] + "</a>")
        lines = (" ".join(line.split()) for line in "".join(page._out).split("\n"))
        return "\n".join(filter(None, lines))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        self._unseen, self._verbatim = tag in self.UNSEEN, self._verbatim or tag == "pre"
        if tag == "a":
            self._link = (dict(attrs).get("href") or "").strip()
        elif tag == "img":
            self._out.append(f" {dict(attrs).get('alt') or ''} ")

    def handle_endtag(self, tag: str) -> None:
        self._unseen, self._verbatim = False, self._verbatim and tag != "pre"
        if tag == "a":
            if self._link.lower().startswith(("http", "mailto:")):
                self._out.append(f" <{self._link}> ")
            self._link = ""
        elif tag in ("td", "th"):
            self._out.append(" ")
        elif self.BLOCKS.fullmatch(tag):
            self._out.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._out.append(data if self._verbatim else data.replace("\n", " "))
