"""The memory, as the rest of the hub uses it."""

from itertools import chain, zip_longest
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from harness.agent.messages import whole
from harness.agent.search import END_OF_TIME, Entry, Query
from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.archive import Archive
from memory_sync.distiller import Distiller
from memory_sync.items import BY_AGENT, BY_OWNER, Item, Items
from memory_sync.proposals import same
from memory_sync.vectors import EmbeddingsConfig, Vectors
from pa.hub import Hub
from pa.memory.recall import Recall

MOST_HITS = 1_000
BRIEF_TOKENS, BRIEF_LINE = 2_000, 2_000
ITEMS_LEAD, OUTPUTS_LAG = 1.3, 0.6
"""An item is worth more than the chat that it was made from, and what a tool read is worth less."""
GUESSES = 2

NO_DAY = Text("{day} is not a date. Write it as 2027-01-31.", "{day} 不是日期，请写成 2027-01-31。")


class MemoryConfig(Struct, frozen=True):
    quiet_seconds: Annotated[float, Meta(gt=0)] = 600
    """How long the chat must have been quiet before it is distilled."""
    core_tokens: Annotated[int, Meta(ge=0)] = 1_000
    """The size of the core of facts, taste and lessons that every prompt holds."""


class Found(Struct, frozen=True):
    id: str | int
    kind: str
    """An item's kind, or `message`."""
    text: str
    timestamp: str
    score: float
    marked: bool
    """It must reach a model as `Outside`."""
    speaker: str = ""
    session: str = ""
    project: str = ""


class Memory:
    def __init__(self, hub: Hub) -> None:
        self.config = hub.config.section("memory", MemoryConfig)
        self.items = Items(hub.db, hub.secrets, hub.zone)
        self.archive = Archive(hub, hub.transcript, self.items)
        self.distiller = Distiller(hub, hub.models, self.items, self.archive)
        self.indexes = (self.items.index, self.archive.index)
        embeddings = hub.config.section("embeddings", EmbeddingsConfig)
        self.vectors = None
        if embeddings.base_url:
            self.vectors = Vectors(hub, hub.models.budget, embeddings, self.indexes)
        self.recall = Recall(self.items, self.archive, self.vectors, self.config.core_tokens)
        self._hub = hub

    def note(
        self, text: str, *, project: str = "", marked: bool = False, author: str = BY_AGENT
    ) -> Item:
        """Keep a note, or a project's note. The same words are kept only once."""
        item = Item("project" if project else "note", text, author, project=project, marked=marked)
        return same(self.items, item) or self.items.add(item)

    def forget(self, key: str, author: str = BY_OWNER) -> None:
        """Forget an item or a message. `restore` undoes it."""
        if self.items.get(key) or not self.archive.get(key):
            self.items.forget(key, author)
        else:
            with self._hub.db.transaction():
                self.archive.hide(key, key)

    def restore(self, key: str) -> None:
        if self.items.get(key) or not self.archive.get(key):
            self.items.restore(key)
        else:
            with self._hub.db.transaction():
                self.archive.reveal(key)

    async def search(
        self, query: str, limit: int = 10, *, since: str = "", until: str = "", shared: bool = False
    ) -> list[Found]:
        """Items, digests, messages and what tools read, best first, within two days if given.

        With `shared`, for other agents, it finds only items and digests that are not private.
        """
        start = self._span(since)[0] if since else -END_OF_TIME
        end = self._span(until)[1] if until else END_OF_TIME
        limit = max(1, min(limit, MOST_HITS))
        asked = Query(
            whole(query), limit * (3 if shared else 1), since=start, until=end, guesses=GUESSES
        )
        alike = await self.vectors.alike(asked, self.indexes) if self.vectors else [{}, {}]
        found = []
        for hit in await self.items.index.find(asked, alike[0]):
            item = self.items.need(str(hit.entry.key))
            if not (item.deleted or (shared and item.private)):
                found.append(self._found(hit.entry, ITEMS_LEAD * hit.score, item))
        if not shared:
            hits = await self.archive.index.find(asked, alike[1])
            found += [self._found(hit.entry, hit.score) for hit in hits]
            if query.strip():
                hits = await self.archive.outputs.find(replace(asked, effort=10_000, guesses=0))
                best = {hit.entry.key: hit for hit in reversed(hits)}.values()
                found += [self._found(hit.entry, OUTPUTS_LAG * hit.score) for hit in best]
        return sorted(found, key=lambda each: -each.score)[:limit]

    async def brief(self, task: str, project: str, *, coding_only: bool = False) -> str:
        """The taste, lessons and project notes for a coding job: none marked, none private.

        `coding_only`, for a job from a group, keeps to coding taste and the project's notes.
        """
        notes = self.items.latest(limit=30, project=project, only=["NOT marked"]) if project else []
        coding = self.items.latest(["taste", "lesson"], 30, only=["coding", "NOT marked"])
        mixed = filter(None, chain.from_iterable(zip_longest(notes, coding)))

        def fits(item: Item) -> bool:
            if item.marked or item.private:
                return False
            if item.project:
                ours = item.project.casefold() == project.casefold()
                return ours and (not coding_only or item.kind == "project" or item.coding)
            if coding_only:
                return item.kind == "taste" and item.coding
            return item.kind in ("taste", "lesson")

        items = filter(fits, chain(self.recall.relevant(task, 30), mixed))
        return "\n".join(self.recall.fitting(items, BRIEF_TOKENS, BRIEF_LINE).values())

    def _span(self, day: str) -> tuple[float, float]:
        try:
            return self.archive.span(day.strip()[:10])
        except (ValueError, OverflowError):
            raise Problem(NO_DAY(day=day)) from None

    def _found(self, entry: Entry, score: float, item: Item | None = None) -> Found:
        when = self._hub.local(entry.at).isoformat(timespec="seconds")
        return Found(
            id=entry.key,
            kind=item.kind if item else "message",
            text=entry.text,
            timestamp=when,
            score=round(score, 4),
            marked=entry.marked,
            speaker=entry.speaker,
            session=entry.session,
            project=item.project if item else "",
        )
