"""Which tabs belong to which conversation, and which errands still need them."""

import time
import uuid
from dataclasses import dataclass

from harness.agent.events import Ended, Event
from harness.agent.tools import Context
from harness.agent.turn import Turn
from pa.browser.process import Process
from pa.browser.wire import Picture
from pa.hub import Hub


@dataclass
class Shown:
    """What the model knows of a seat's page."""

    call: str
    """Its result holds the whole page, to which the later changes apply."""
    lines: list[str]
    slot: int
    """How many whole pages the same reply got before that one."""


class Seats:
    def __init__(self, hub: Hub, process: Process) -> None:
        self.process = process
        self.shown: dict[str, Shown] = {}
        self.written: dict[str, set[tuple[tuple[str, ...], str]]] = {}
        """What the model has typed in each seat, and for which sites. Their text may be its own."""
        self._secrets = hub.secrets
        self._names: dict[str, str] = {}
        self._errands: dict[tuple[str, str], float] = {}
        process.is_needed, process.on_stop = self._is_needed, self._forget
        hub.conversations.listeners.append(self._watch)

    def of(self, context: Context) -> str:
        """The seat of a call's conversation, kept until its errand is over."""
        self.hold(context.conversation, context.errand)
        return self._names.setdefault(context.conversation, uuid.uuid4().hex)

    def move(self, conversation: str, seat: str = "") -> str:
        """Give a conversation this seat, or a new one. Returns the one it had."""
        old = self._names.get(conversation, "")
        self._names[conversation] = seat or uuid.uuid4().hex
        return old

    def leave(self, seat: str) -> None:
        self.shown.pop(seat, None)
        self.process.tell("leave", seat)

    def hold(self, conversation: str, errand: str) -> None:
        self._errands[conversation, errand] = time.time()

    def release(self, conversation: str, errand: str) -> None:
        self._errands.pop((conversation, errand), None)

    async def picture(self, seat: str, place: str | None = None) -> Picture:
        """A screenshot in which whatever shows a secret is covered."""
        texts = await self.process.call(list[tuple[str, str]], "texts", seat)
        cover = [ref for ref, text in texts if self._secrets.scrub(text) != text]
        return await self.process.call(Picture, "picture", seat, cover=cover, place=place)

    def _forget(self) -> None:
        self.shown.clear()
        self.written.clear()

    def _is_needed(self) -> bool:
        oldest = time.time() - self.process.config.wait_hours * 3600
        self._errands = {key: since for key, since in self._errands.items() if since > oldest}
        return bool(self._errands)

    def _watch(self, turn: Turn, event: Event) -> None:
        if isinstance(event, Ended) and event.how not in ("parked", "paused"):
            self.release(turn.conversation, turn.errand)
            if turn.nested and turn.conversation in self._names:
                self.leave(self._names.pop(turn.conversation))
