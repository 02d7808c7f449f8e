"""The one gate before anything outward or irreversible: a grant, or a card that waits for a tap."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from harness.agent.conversations import Conversations, Incoming
from harness.agent.events import Ended, Event
from harness.agent.messages import Call, Message, Origin
from harness.agent.tools import Context, Park
from harness.agent.turn import Turn
from harness.host.database import Database
from harness.host.errors import Problem
from harness.host.language import Text
from pa.audit import Audit
from pa.chat import STALE_BUTTON, Button, Chat, Post
from pa.grants import EVERYTHING, Grants, shown
from pa.markdown import fenced

WAITING = (
    "Not run yet: the owner has been shown a card. If they approve, this call runs by itself and "
    "you go on from there. Do not ask again."
)
CHOICES = {
    "once": Text("Once", "仅此一次"),
    "errand": Text("For this errand", "本次任务内允许"),
    "always": Text("Always for this", "始终允许"),
    "deny": Text("Deny", "拒绝"),
}
OUTCOMES = {
    "once": Text("Approved once.", "已批准一次。"),
    "errand": Text("Approved for this errand.", "已在本次任务内批准。"),
    "always": Text("Always approved. /grants revokes it.", "已始终允许，可用 /grants 撤销。"),
    "deny": Text("Denied.", "已拒绝。"),
}
COVERS = Text("“Always” covers:", "“始终允许”的范围：")
BROAD = Text(
    "“For this errand” also allows whatever else of this kind the errand needs.",
    "“本次任务内允许”也会放行这次任务中同类的其他操作。",
)

MIGRATIONS = [
    """CREATE TABLE approvals (
        id INTEGER PRIMARY KEY, request BLOB NOT NULL, choice TEXT);
    CREATE INDEX approvals_open ON approvals (id) WHERE choice IS NULL"""
]


class Permit(Struct, frozen=True):
    """What a tool is about to do."""

    kind: str
    """What grants are filed under: command, site, recipient, group, project and so on."""
    title: str
    """One line of our own Markdown, in the owner's language."""
    details: str
    """Exactly what will happen. Shown as plain text; if it changes, the approval is void."""
    targets: tuple[str, ...] = ()
    """What a grant must cover, all of it. With none, there is no Always."""
    broad: bool = False
    """For this errand covers everything of this kind, and not just these targets."""

    @property
    def fingerprint(self) -> str:
        facts = msgspec.json.encode((self.kind, self.details, self.targets))
        return hashlib.sha256(facts).hexdigest()[:32]


class _Request(Struct, frozen=True):
    conversation: str
    origin: Origin
    errand: str
    call: Call
    permit: Permit


class Policy:
    def __init__(
        self, db: Database, chat: Chat, conversations: Conversations, audit: Audit
    ) -> None:
        db.migrate("approvals", MIGRATIONS)
        self.grants = Grants(db, chat)
        self._db, self._chat, self._conversations, self._audit = db, chat, conversations, audit
        chat.buttons["approve"] = self._decide
        conversations.listeners.append(self._end_errand)
        conversations.transcript.erasers.append(self._erase)

    def require(self, context: Context, permit: Permit) -> None:
        """Return if the call may go on. Otherwise show a card and park the turn.

        A tool calls this before it has any effect, since an approved call is run from its start.
        """
        if permit.fingerprint in context.call.approved:
            return self._audit.decided(context.call.id, "approved")
        if self.grants.cover(permit.kind, permit.targets, context.errand):
            return self._audit.decided(context.call.id, "granted")
        request = _Request(
            context.conversation, context.origin, context.errand, context.call, permit
        )
        with self._db.transaction():
            self._audit.decided(context.call.id, "asked")
            if not any(_same(request, other) for _, other in self._open()):
                sql = "INSERT INTO approvals (request) VALUES (?)"
                number = self._db.insert(sql, msgspec.json.encode(request))
                self._chat.send(context.conversation, _card(number, permit))
        raise Park(WAITING)

    def cards(self) -> list[Post]:
        """The cards that still wait for a tap."""
        return [_card(number, request.permit) for number, request in self._open()]

    def _end_errand(self, turn: Turn, event: Event) -> None:
        # Work under a conversation may share its errand, and ends before that does.
        over = isinstance(event, Ended) and event.how in ("answered", "stopped", "set_aside")
        if over and not turn.nested:
            self.grants.end(turn.errand)

    def _erase(self, turn: int, message: Message) -> None:
        # The row stays, or the next card would get its number and the old buttons with it.
        sql = """UPDATE approvals SET request = '{}', choice = coalesce(choice, 'deny')
            WHERE json_extract(CAST(request AS TEXT), '$.call.id') = ?"""
        for call in message.calls:
            self._db.run(sql, call.id)

    def _open(self) -> list[tuple[int, _Request]]:
        rows = self._db.rows("SELECT id, request FROM approvals WHERE choice IS NULL")
        return [(number, msgspec.json.decode(body, type=_Request)) for number, body in rows]

    async def _decide(self, conversation: str, arg: str) -> str:
        number, _, choice = arg.partition(":")
        if not (row := self._db.row("SELECT request, choice FROM approvals WHERE id = ?", number)):
            raise Problem(STALE_BUTTON())
        if row["choice"]:
            return OUTCOMES[row["choice"]]()
        request = msgspec.json.decode(row["request"], type=_Request)
        permit, call = request.permit, request.call
        if choice not in _choices(permit):
            raise Problem(STALE_BUTTON())
        approved = replace(call, approved=(*call.approved, permit.fingerprint))
        verdict = "denied" if choice == "deny" else "approved"
        advice = " Do not try it another way." if choice == "deny" else ""
        message = Message("user", note=f"[The owner {verdict} your {call.name} call.{advice}]")
        with self._db.transaction():
            self._db.run("UPDATE approvals SET choice = ? WHERE id = ?", choice, number)
            if choice == "always":
                self.grants.add(permit.kind, permit.targets)
            elif choice == "errand":
                targets = (EVERYTHING,) if permit.broad else filter(None, permit.targets)
                self.grants.add(permit.kind, targets, request.errand)
            elif choice == "deny":
                self._audit.decided(call.id, "denied")
            self._conversations.submit(
                Incoming(
                    request.conversation,
                    request.origin,
                    message,
                    errand=request.errand,
                    call=None if choice == "deny" else approved,
                )
            )
        return OUTCOMES[choice]()


def appeared(history: Sequence[Message], address: str) -> bool:
    """Whether an address stood, whole, in something that the model did not write.

    Following such a link tells its site nothing new. Files and command output do not count, nor
    does a page that repeats what the model sent it: the model could launder any address that way.
    """
    pattern = re.compile(re.escape(address) + r"/?(?![\w/=&%#-]|[.?:]\w)", re.ASCII)
    written = unquote(unquote(address)).lower()
    for message in history:
        if any(written in _as_sent(call, written) for call in message.calls):
            return False
        texts = [piece.text for piece in message.outside if piece.foreign]
        if any(map(pattern.search, [*texts, message.text] if message.role == "user" else texts)):
            return True
    return False


def _as_sent(call: Call, address: str) -> str:
    """A call's arguments without the escapes that a page would undo in echoing them.

    Where the address is a parent of a visited `url`, it is spoiled so that it does not count:
    that site has been sent it already.
    """
    text = call.arguments
    with suppress(msgspec.DecodeError):
        given = msgspec.json.decode(text)
        if isinstance(given, dict) and isinstance(url := given.get("url"), str):
            start = f"^(https?://)?(?={re.escape(address.removesuffix('/'))}[/?#])."
            given["url"] = re.sub(start, "", unquote(unquote(url)).lower())
        text = msgspec.json.encode(given).decode()
    return unquote(unquote(text)).lower()


def _same(one: _Request, other: _Request) -> bool:
    return replace(one, call=other.call) == other and one.call.arguments == other.call.arguments


def _choices(permit: Permit) -> list[str]:
    errand = ["errand"] if permit.broad or permit.targets else []
    return ["once", *errand, *(["always"] if permit.targets else []), "deny"]


def _card(number: int, permit: Permit) -> Post:
    text = f"{permit.title}\n{_block(permit.details)}"
    if permit.targets:
        text += f"\n{COVERS()}\n" + _block("\n".join(map(shown, permit.targets)))
    if permit.broad:
        text += f"\n{BROAD()}"
    buttons = (Button(CHOICES[c](), "approve", f"{number}:{c}") for c in _choices(permit))
    return Post(text, tuple(buttons), marked=True)


def _block(text: str) -> str:
    """With long runs of blanks counted, since they would push what follows out of sight."""
    blanks = r"[\s\u2800\u3164\uffa0]{40,}|(?:\n[^\S\n]*+){5,}"
    return fenced(re.sub(blanks, lambda run: f"\n⟦␣×{len(run[0])}⟧\n", text))
