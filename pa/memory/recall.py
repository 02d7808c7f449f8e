"""What the agent is told without asking: a core in the prompt, and what bears on each message."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain, zip_longest

from msgspec.structs import replace

from harness.agent.messages import Message, Outside, tokens
from harness.agent.search import Query
from harness.agent.terms import excerpt
from harness.agent.turn import Turn
from memory_sync.archive import RECALLED, Archive
from memory_sync.items import Item, Items, Kind
from memory_sync.vectors import Vectors

CORE: tuple[Kind, ...] = ("fact", "taste", "lesson")
CORE_HEADING = "What you remember of your owner. Use it without reciting it:"
LINE_LENGTH = 400
MOST_RECALLED = 5
EFFORT = 6_000
FAINT, FAR_BEHIND = 0.04, 0.4
"""A hit is left out if it scores less than the first, or less than this share of the best."""
MEANING_SECONDS, RELATED = 1, 0.3
"""How long a reply waits for the embeddings endpoint, and the least likeness that counts."""


class Recall:
    def __init__(
        self, items: Items, archive: Archive, vectors: Vectors | None, core_tokens: int
    ) -> None:
        self._vectors = vectors
        self._items, self._archive, self._core_tokens = items, archive, core_tokens
        self._core: dict[str, str] | None = None
        items.listeners.append(self._expire)

    def core(self, conversation: str) -> str:
        """It keeps the same bytes until one of its items changes."""
        lines = self._core_lines().values()
        return "\n".join((CORE_HEADING, *lines)) if lines else ""

    async def annotate(self, turn: Turn, message: Message) -> Message:
        """Add to the message, not to the prompt, so that the cached prefix stays as it is."""
        if not message.text.strip():
            return message
        if not (items := self.relevant(message.text, alike=await self._alike(message.text))):
            return message
        told = "\n".join(
            chain.from_iterable((m.note, *(o.text for o in m.outside)) for m in turn.history)
        )
        core = self._core_lines()
        clean: list[str] = []
        marked: list[str] = []
        for item in items:
            line = self.line(item, message.text)
            # The excerpt of a long item differs from one message to the next.
            known = line if len(item.text) <= LINE_LENGTH else f"[{item.key}]"
            if item.key not in core and known not in told:
                (marked if item.marked else clean).append(line)
        clean = clean[:MOST_RECALLED]
        if marked := marked[: MOST_RECALLED - len(clean)]:
            if turn.marked or message.marked:
                piece = Outside(RECALLED, "\n".join(marked))
                message = replace(message, outside=(*message.outside, piece))
            elif items[0].marked:  # Showing them would mark a clean conversation.
                clean.append("More is in memory: search_memory finds it if you need it.")
        if clean:
            note = "\n".join((message.note, "[From your memory, if it helps:", *clean, "]"))
            message = replace(message, note=note)
        return message

    def relevant(
        self, text: str, limit: int = 3 * MOST_RECALLED, alike: Mapping[int, float] | None = None
    ) -> list[Item]:
        hits = self._items.index.search(Query(text, limit, effort=EFFORT), alike)
        least = max(
            FAINT * min(1, 100 / len(text or " ")), FAR_BEHIND * hits[0].score if hits else 0
        )
        return [self._items.need(str(hit.entry.key)) for hit in hits if hit.score >= least]

    def line(self, item: Item, query: str = "", length: int = LINE_LENGTH) -> str:
        about = " ".join(filter(None, (self._archive.day(item.at), item.kind, item.project)))
        return f"- [{item.key}] {about}: {' '.join(excerpt(item.text, query, length).split())}"

    def fitting(self, items: Iterable[Item], room: int, length: int) -> dict[str, str]:
        """By key, the lines of as many of the items as fit into `room` tokens."""
        lines = {}
        for item in items:
            line = self.line(replace(item, text=item.text[:length]), length=length)
            if item.key not in lines and tokens(line) <= room:
                lines[item.key] = line
                room -= tokens(line)
        return lines

    async def _alike(self, text: str) -> dict[int, float]:
        if self._vectors:
            with suppress(TimeoutError):
                async with asyncio.timeout(MEANING_SECONDS):
                    query = Query(text, effort=EFFORT)
                    (alike,) = await self._vectors.alike(query, [self._items.index])
                return {number: share for number, share in alike.items() if share >= RELATED}
        return {}

    def _core_lines(self) -> dict[str, str]:
        if self._core is None:
            latest, most = self._items.latest, self._core_tokens // 15
            newest = zip_longest(*(latest([kind], most, only=["NOT marked"]) for kind in CORE))
            items = chain(
                latest(limit=most, only=["pinned", "NOT marked"]),
                latest(CORE, most, only=["essential", "NOT marked"]),
                filter(None, chain.from_iterable(newest)),
            )
            self._core = self.fitting(items, self._core_tokens, LINE_LENGTH)
        return self._core

    def _expire(self, old: Item | None, item: Item) -> None:
        self._core = None
