"""Turns chat into long-term items, unprompted, once it has gone quiet.

The model that proposes items is shown no outside text, and nothing made from any: only the owner's
own words, unmarked replies and unmarked items. So its items are clean even on a marked day, and
whatever is planted in a page or a mail cannot reach them.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import NoReturn

from harness.agent.messages import Message, tokens
from harness.agent.model import Model, OverBudget
from harness.agent.search import Query
from harness.host.errors import Problem
from harness.host.runtime import Runtime
from harness.host.tasks import within
from memory_sync.archive import Archive, message_key, own_words
from memory_sync.items import BY_DISTILLER, Item, Items
from memory_sync.journal import Journal, room
from memory_sync.proposals import LONGEST, accept, propose

log = logging.getLogger(__name__)

CURSOR, ASIDE = "memory.distilled", "memory.aside"
OWNER_LENGTH, REPLY_LENGTH = 4_000, 600
BATCH, ITEMS_SHOWN = 80, 60
TRIES = 3
"""After this many failures in a row a batch is put aside, so that later chat need not wait."""
PATIENCE = 12
"""A chat that never goes quiet is distilled after this many quiet times."""


class Distiller:
    def __init__(self, runtime: Runtime, model: Model, items: Items, archive: Archive) -> None:
        self.journal = Journal(runtime, model, items, archive)
        self._runtime, self._db, self._model = runtime, runtime.db, model
        self._items, self._archive, self._transcript = items, archive, archive.transcript
        self._stirred, self._spoken, self._failures = asyncio.Event(), time.monotonic(), 0
        self._transcript.listeners.append(self._hear)
        items.listeners.append(self._see)

    async def run(self, quiet: float) -> NoReturn:
        failures = 0
        while True:
            latest = time.monotonic() + PATIENCE * quiet
            while (wait := min(self._spoken + quiet, latest) - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self._stirred.clear()
            try:
                await self.distil()
            except Problem as problem:
                log.warning("distillation waits: %s", problem)
                self._runtime.health.failed("memory", problem)
                failures += 1
                pause = quiet * 2 ** (failures - 1) if failures <= 2 * TRIES else None
            else:
                self._runtime.health.worked("memory")
                failures, pause = 0, None
            # What keeps failing waits for new chat, so that an idle hub makes no calls.
            await within(pause, self._stirred.wait())

    async def distil(self) -> None:
        """Catch up with the transcript. With nothing new, no call is made."""
        end = self._transcript.last_id()
        while (after := self._db.get(CURSOR, 0)) < end:
            through = await self._gather(after, end)
            try:
                await self._learn(after, through, CURSOR, through)
            except Problem as problem:
                self._failures += not isinstance(problem, OverBudget)
                if self._failures >= TRIES:
                    self._failures = 0
                    with self._db.transaction():
                        self._db.set(ASIDE, [*self._db.get(ASIDE, []), [after, through]])
                        self._db.set(CURSOR, through)
                raise
            self._failures = 0
        try:
            await self.journal.write()
        finally:
            await self._retry()

    async def _retry(self) -> None:
        """Give each batch that was put aside another try."""
        for span in self._db.get(ASIDE, []):
            rest = self._db.get(ASIDE)[1:]
            self._db.set(ASIDE, [*rest, span])  # If it fails again, the others go first.
            await self._learn(span[0], span[1], ASIDE, rest)

    async def _gather(self, after: int, end: int) -> int:
        """The id at which the next batch ends."""
        await asyncio.sleep(0)
        left = room(self._model)
        end = min(end, after + 10 * BATCH)
        for count, message in enumerate(self._chat(after, end), 1):
            left -= tokens(self._line(message))
            if left < 0 or count == BATCH:
                return message.id
        return end

    async def _learn(self, after: int, through: int, key: str, progress: object) -> None:
        """Distil some messages. Their items and the `progress` are stored together."""
        chat = list(self._chat(after, through))
        proposals, shown = [], {}
        if said := [message for message in chat if own_words(message)]:
            shown = await self._related(said)
            held = (f"[{i.key}] {i.kind} {i.project}: {i.text[:LONGEST]}" for i in shown.values())
            lines = ["Items held:", *held, "\nNew messages:", *map(self._line, chat)]
            proposals = await propose(self._model, "distil", "\n".join(lines))
        # Read again, since the owner may have had some forgotten while the model thought.
        still = {m.id: m for m in self._chat(after, through) if own_words(m)}
        with self._db.transaction():
            for proposal in proposals:
                accept(self._items, proposal, still, shown)
            for message in still.values():
                self.journal.note(message.at)
            self._db.set(key, progress)

    def _chat(self, after: int, through: int) -> Iterator[Message]:
        """The owner's messages and the replies, without those that were forgotten."""
        while page := self._transcript.since(after, min(through - after, 50)):
            for _, message in page:
                if message.id <= through and (own_words(message) or message.role == "assistant"):
                    entries = self._archive.get(message_key(message))
                    if entries and not entries[-1].hidden:
                        yield message
            if (after := page[-1][1].id) >= through:
                return

    def _line(self, message: Message) -> str:
        if words := own_words(message):
            when = f"{self._runtime.local(message.at):%a %Y-%m-%d %H:%M}"
            if len(words) > OWNER_LENGTH:
                words = f"{words[: OWNER_LENGTH // 2]} […] {words[-OWNER_LENGTH // 2 :]}"
            return f"[{message.id}] {when} owner: {words}"
        return f"agent: {'(left out)' if message.marked else message.text[:REPLY_LENGTH]}"

    async def _related(self, said: list[Message]) -> dict[str, Item]:
        """The items that these messages may bear on: those alike, the essential and the newest."""
        ranked: list[tuple[int, str]] = []
        for message in said:
            hits = await self._items.index.find(Query(message.text, 8, effort=8_000))
            ranked += [(place, str(hit.entry.key)) for place, hit in enumerate(hits)]
        near = [self._items.need(key) for _, key in sorted(ranked)[: ITEMS_SHOWN // 2]]
        near += self._items.latest(limit=ITEMS_SHOWN // 3, only=["essential"])
        near += self._items.latest(limit=ITEMS_SHOWN)
        shown: dict[str, Item] = {}
        left = room(self._model) // 2
        for item in near:
            usable = not (item.marked or item.deleted or item.kind == "digest")
            if usable and item.key not in shown and len(shown) < ITEMS_SHOWN and left > 0:
                shown[item.key] = item
                left -= tokens(item.text[:LONGEST]) + 10
        return shown

    def _hear(self, conversation: str, message: Message) -> None:
        self._spoken = time.monotonic()
        if own_words(message):
            self._stirred.set()

    def _see(self, old: Item | None, item: Item) -> None:
        if old and old.deleted != item.deleted and item.author != BY_DISTILLER:
            self._spoken = time.monotonic()
            self._stirred.set()  # A digest may have to be written again.
