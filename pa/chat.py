"""Where the owner's channels meet the hub: messages, commands and buttons in, posts out.

A conversation is named `channel:topic`, such as `telegram:0`. Background work under it is named
`telegram:0/anything`, and its posts go to the same place.
"""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from harness.agent.conversations import Conversations, Incoming
from harness.agent.messages import OWNER, Message, Outside, whole
from harness.agent.turn import top
from harness.host.errors import Problem, describe
from harness.host.language import Text
from harness.host.outbox import Outbox
from harness.host.runtime import Runtime
from pa.markdown import escaped

T = TypeVar("T")
log = logging.getLogger(__name__)

TERMINAL, ASK = "terminal:main", "ask:main"
"""The conversations of `pa chat` and `pa ask`."""

NO_COMMAND = Text("There is no /{name}. See /help.", "没有 /{name} 这个命令，请看 /help。")
STALE_BUTTON = Text("This button no longer works.", "这个按钮已失效。")


class Button(Struct, frozen=True):
    label: str
    action: str
    arg: str = ""
    """Look state up by it: it comes back from outside. With `action`, at most 63 bytes."""

    @property
    def data(self) -> str:
        return f"{self.action}:{self.arg}"


class Post(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    """Markdown. Pass other people's text through `pa.markdown`."""
    buttons: tuple[Button, ...] = ()
    columns: int = 2
    files: tuple[str, ...] = ()
    """Paths, which must last until they are sent. Images are shown as images."""
    tag: str = ""
    """`name:arg`. The owner's reply to this post goes to the handler of that name."""
    quiet: bool = False
    """It makes no sound."""
    marked: bool = False
    """It holds outside text, or was made from some."""
    conversation: str = ""
    """Filled in when it is queued."""


class Said(Struct, frozen=True, omit_defaults=True):
    """A message from the owner, as a channel hands it over."""

    key: str
    """The same message always has the same key."""
    conversation: str
    text: str = ""
    """The owner's own words only."""
    outside: tuple[Outside, ...] = ()
    note: str = ""
    """What the model should know about it, such as where an attachment was saved."""
    images: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """The real paths of everything attached."""
    voice: str = ""
    """The path of a recording of the owner."""
    reply_tag: str = ""
    at: float = 0


@dataclass(frozen=True)
class Command:
    about: Text
    run: Callable[[str, str], Awaitable[str | Post]]
    """Takes the conversation and the text after the name."""


OnTap = Callable[[str, str], Awaitable[str | Post | None]]
"""Takes the conversation and the button's arg. It may run twice for one tap.

Text closes the card with that outcome, a post replaces the card, and None or a `Problem` leaves
the card as it is. It should return at once.
"""
OnReply = Callable[[Said, str], Awaitable[bool]]
"""Takes the reply and the tag's arg. It may run twice. False passes the reply to the model."""


class Chat:
    def __init__(self, runtime: Runtime, conversations: Conversations) -> None:
        self.home = TERMINAL
        """Where news goes that belongs to no conversation."""
        self.commands: dict[str, Command] = {}
        self.buttons: dict[str, OnTap] = {}
        self.replies: dict[str, OnReply] = {}
        self.hear: Callable[[Said], Awaitable[Said]] | None = None
        """Turns a recording into text."""
        self.intercept: Callable[[str, str, str], bool] = lambda key, conversation, text: False
        """Sees each text of the owner's, in order, before a channel stores it. True means that it
        is dealt with, must be stored nowhere, and should be deleted from the chat."""
        self.stoppers: list[Callable[[str], Awaitable[bool]]] = []
        """Each drops what a conversation is still waiting to be handed. False if there was none."""
        self.express: dict[str, Outbox[Post]] = {}
        """For each channel whose uploads are slow, the way past them for a command's answer."""
        self._runtime, self._conversations = runtime, conversations
        self._outboxes: dict[str, Outbox[Post]] = {}

    def outbox(self, channel: str) -> Outbox[Post]:
        if channel not in self._outboxes:
            self._outboxes[channel] = Outbox(self._runtime.db, channel, Post)
        return self._outboxes[channel]

    def send(self, conversation: str, post: str | Post) -> None:
        """Queue a post that the history has already, or has no use for."""
        post = self._safe(post)
        conversation = top(conversation)
        self.outbox(conversation.partition(":")[0]).put(replace(post, conversation=conversation))

    def post(self, post: str | Post, conversation: str = "") -> None:
        """Tell the owner something outside a turn. The model will know that it was said."""
        post, conversation = self._safe(post), top(conversation or self.home)
        text = "\n".join((post.text, *post.files))
        note = "[The hub told the owner:]"
        message = (
            Message("user", note=note, outside=(Outside("a notice", text),))
            if post.marked
            else Message("user", note=f"{note}\n{text}")
        )
        with self._runtime.db.transaction():
            self.send(conversation, post)
            self._conversations.record(conversation, message)

    def is_command(self, said: Said) -> bool:
        """Commands must not wait behind anything, so a channel may hand them over first."""
        return bool(_command(said))

    async def receive(self, said: Said) -> None:
        """Deal with a message from the owner. Handing one over again does no harm."""
        if match := _command(said):
            name, args = match[1].lower(), said.text[match.end() :].strip()
            try:
                if name not in self.commands:
                    raise Problem(NO_COMMAND(name=name))
                answer = await _shielded(self.commands[name].run(said.conversation, args))
            except Problem as problem:
                answer = escaped(str(problem))
            if answer:
                self._answer(said.conversation, answer)
            return
        if said.voice and self.hear:
            said = await self.hear(said)
        name, _, arg = said.reply_tag.partition(":")
        try:
            if name in self.replies and await _shielded(self.replies[name](said, arg)):
                return
        except Problem as problem:
            self.send(said.conversation, escaped(str(problem)))
            return
        message = Message("user", said.text, said.note, said.outside, said.images, at=said.at)
        self._conversations.submit(Incoming(said.conversation, OWNER, message), said.key)

    async def stop(self, conversation: str) -> bool:
        """End its work, and that on messages still coming in. False if there was none."""
        dropped = [await drop(conversation) for drop in self.stoppers]
        return await self._conversations.stop(conversation) or any(dropped)

    async def tap(self, conversation: str, data: str) -> Post | str | None:
        """Deal with a button that the owner pressed; see `OnTap`. Raises only `Problem`."""
        action, _, arg = data.partition(":")
        if action not in self.buttons:
            raise Problem(STALE_BUTTON())
        outcome = await _shielded(self.buttons[action](conversation, arg))
        if isinstance(outcome, Post):
            return self._safe(outcome)
        return outcome and self._runtime.secrets.scrub(outcome)

    def _answer(self, conversation: str, post: str | Post) -> None:
        channel = conversation.partition(":")[0]
        ahead = self.outbox(channel).waiting(limit=-1)
        if channel in self.express and any(parcel.item.files for parcel in ahead):
            self.express[channel].put(replace(self._safe(post), conversation=conversation))
        else:
            self.send(conversation, post)

    def _safe(self, post: str | Post) -> Post:
        post = Post(post) if isinstance(post, str) else post
        return replace(post, text=self._runtime.secrets.scrub(whole(post.text)))


def _command(said: Said) -> re.Match[str] | None:
    """`/name` or `/name@bot`, but not a path such as `/etc/hosts`."""
    return re.match(r"/([A-Za-z0-9_]{1,32})(@\w+)?(?=\s|$)", said.text)


async def _shielded(handler: Awaitable[T]) -> T:
    """A handler's bug becomes a message to the owner, and does not stop the channel."""
    try:
        return await handler
    except Problem:
        raise
    except Exception as error:
        log.exception("a handler failed")
        raise Problem(describe(error)) from None
