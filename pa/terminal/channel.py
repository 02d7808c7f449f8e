"""The hub's side of `pa chat` and `pa ask`. Each has one conversation and one client at a time."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from harness.agent.events import Called, Ended, Event, Retried, Wrote
from harness.agent.messages import Outside
from harness.agent.turn import Turn
from harness.host.errors import Problem
from harness.host.language import Text, spoken
from pa.chat import ASK, TERMINAL, Post, Said
from pa.hub import Hub

TAKEN = Text("`pa chat` is open in another terminal.", "`pa chat` 已在另一个终端中打开。")
NOT_KEPT = Text("What you typed there was not kept.", "刚才输入的内容没有保存。")


class Line:
    def __init__(self, hub: Hub, conversation: str) -> None:
        self._hub, self._conversation = hub, conversation
        channel = conversation.partition(":")[0]
        self._outbox = hub.chat.outbox(channel)
        self._client = asyncio.Lock()
        self._events: asyncio.Queue[dict[str, Any]] | None = None
        self._ending = ""
        hub.conversations.listeners.append(self._show)
        hub.service(channel, self._forward)
        hub.api |= {
            f"{channel}.attach": self.attach,
            f"{channel}.say": self.say,
            f"{channel}.confide": self.confide,
            f"{channel}.stop": partial(hub.chat.stop, conversation),
            f"{channel}.tap": self.tap,
            f"{channel}.hand_on": self.hand_on,
        }

    async def attach(self, wait: bool = False) -> AsyncIterator[dict[str, Any]]:
        """All that there is to show. `idle` follows the last post that a `say` or `tap` caused.

        With `wait`, work that an earlier client left running is finished first.
        """
        if self._conversation == TERMINAL and self._client.locked():
            raise Problem(TAKEN())
        async with self._client:
            if wait:
                await self._hub.conversations.settled(self._conversation)
            events = self._events = asyncio.Queue()
            try:
                if self._conversation == ASK:
                    self._pass_on()  # Late answers to an earlier question.
                yield {"ready": list(self._hub.chat.commands), "language": spoken()}
                for card in self._earlier_cards():
                    yield {"post": card}
                while True:
                    event = await self._next(events)
                    # A post must not overtake the pieces that it was streamed in.
                    if not event or "wrote" not in event:
                        for parcel in self._outbox.waiting(limit=-1):
                            yield {"post": parcel.item}
                            self._outbox.confirm(parcel.id)
                    if event:
                        yield event
            finally:
                self._events = None

    async def say(self, text: str, piped: str = "") -> None:
        key = f"terminal:{uuid.uuid4().hex}"
        if not self._hub.chat.intercept(key, self._conversation, text):
            outside = (Outside("standard input", piped),) if piped else ()
            await self._hub.chat.receive(Said(key, self._conversation, text, outside))
        await self._settle()

    async def confide(self, text: str) -> None:
        """A line typed as a secret goes to the vault or nowhere, never to the model."""
        if not self._hub.chat.intercept(f"terminal:{uuid.uuid4().hex}", self._conversation, text):
            self._hub.chat.send(self._conversation, NOT_KEPT())

    async def tap(self, data: str) -> None:
        try:
            outcome = await self._hub.chat.tap(self._conversation, data)
        except Problem as problem:
            outcome = str(problem)
        if outcome:
            self._hub.chat.send(self._conversation, outcome)
        await self._settle()

    async def hand_on(self) -> None:
        """Nobody is at this terminal to answer, so put the waiting cards where the owner is."""
        if self._hub.chat.home != TERMINAL:
            for card in self._hub.policy.cards():
                self._hub.chat.send(self._hub.chat.home, card)

    async def _settle(self) -> None:
        self._ending = ""
        await self._hub.db.sync()
        await self._hub.conversations.settled(self._conversation)
        if self._events:
            self._events.put_nowait({"idle": self._ending})

    async def _next(self, events: asyncio.Queue[dict[str, Any]]) -> dict[str, Any] | None:
        """The next event, or None if a post came first."""
        if not events.empty():
            return events.get_nowait()
        event, post = asyncio.create_task(events.get()), asyncio.create_task(self._outbox.take())
        try:
            await asyncio.wait((event, post), return_when=asyncio.FIRST_COMPLETED)
            return await event if event.done() or not events.empty() else None
        finally:
            event.cancel()
            post.cancel()

    def _earlier_cards(self) -> list[Post]:
        queued = {parcel.item.buttons for parcel in self._outbox.waiting(limit=-1)}
        cards = self._hub.policy.cards() if self._conversation == TERMINAL else []
        return [card for card in cards if card.buttons not in queued]

    def _show(self, turn: Turn, event: Event) -> None:
        if turn.conversation != self._conversation or not self._events:
            return
        match event:
            case Wrote(text):
                self._events.put_nowait({"wrote": text})
            case Retried():
                self._events.put_nowait({"retried": True})
            case Called(call):
                self._events.put_nowait({"called": f"{call.name} {call.arguments[:200]}"})
            case Ended(how):
                self._ending = how

    async def _forward(self) -> None:
        """What finds no client here goes to the owner's main chat."""
        while self._hub.chat.home != self._conversation:
            await self._outbox.take()
            async with self._client:
                self._pass_on()

    def _pass_on(self) -> None:
        with self._hub.db.transaction():
            for parcel in self._outbox.waiting(limit=-1):
                self._hub.chat.post(replace(parcel.item, conversation=""))
                self._outbox.confirm(parcel.id)


def install(hub: Hub) -> None:
    Line(hub, TERMINAL)
    Line(hub, ASK)
