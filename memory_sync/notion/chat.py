"""The chat itself, on each day's page of the Journal.

A message goes only once it is distilled, since that is when it may turn out to be private.
"""

import asyncio
import logging

from harness.agent.search import Entry
from harness.host.language import Text
from harness.host.runtime import Runtime
from memory_sync.archive import THE_AGENT, THE_OWNER, Archive
from memory_sync.distiller import ASIDE, CURSOR
from memory_sync.items import BY_DISTILLER, Item, digest_key
from memory_sync.notion.api import Missing, Refused
from memory_sync.notion.blocks import Blocks, Paragraph
from memory_sync.notion.ledger import Ledger

log = logging.getLogger(__name__)

SPEAKERS = {THE_OWNER: Text("You", "你"), THE_AGENT: Text("Agent", "助手")}
KEPT_HOME = Text(
    "This day has a private memory, so its digest and chat stay at home.",
    "这一天有私密的记忆，所以当天的摘要和聊天只保存在本地。",
)


class ChatPages:
    def __init__(
        self, runtime: Runtime, ledger: Ledger, archive: Archive, blocks: Blocks, wanted: bool
    ) -> None:
        self._runtime, self._db, self._ledger = runtime, runtime.db, ledger
        self._archive, self._blocks, self._wanted = archive, blocks, wanted

    def note(self, item: Item) -> None:
        """An item has changed, and with it perhaps what some days may show."""
        if item.kind == "digest":
            self._due(item.key)
        elif item.private or any(old.private for old in self._ledger.items.revisions(item.key)):
            self._due(digest_key(self._archive.day(item.at)))
            for entry in self._traces(item):
                self._due(digest_key(self._archive.day(entry.at)))

    def review(self) -> None:
        """A digest that was edited is not written again, so it gives no sign of new or lost chat."""
        turned = self._db.get("notion.chat", False) != self._wanted
        if turned or self._wanted:
            for digest in self._ledger.items.latest(["digest"]):
                if turned or digest.author != BY_DISTILLER:
                    self._due(digest.key)
            self._db.set("notion.chat", self._wanted)

    async def flush(self, most: int = 20) -> bool:
        """Bring some days up to date. True if there may be more."""
        sql = """SELECT day, page, live FROM notion_days LEFT JOIN notion_links ON key = day
            WHERE day NOT IN (SELECT key FROM notion_queue) ORDER BY day DESC LIMIT ?"""
        days, private, sequence = self._db.rows(sql, most), set[str | int](), -1
        for key, page, live in days:
            if live and self._wanted and sequence != (sequence := self._ledger.items.sequence()):
                for item in self._ledger.items.private():
                    private |= {entry.key for entry in self._traces(item)}
                    await asyncio.sleep(0)
            try:
                if live:
                    await self._write(page, self._ledger.items.need(key), private)
            except (Missing, Refused) as problem:
                log.warning("the chat of %s is passed over: %s", key, problem)
            self._db.run("DELETE FROM notion_days WHERE day = ?", key)
        return len(days) == most

    async def _write(self, page: str, digest: Item, private: set[str | int]) -> None:
        """As with its digest, a day that told of something private is private as a whole."""
        paragraphs, span = {}, self._archive.span(self._archive.day(digest.at))
        closed = digest.private or any(i.private for i in self._ledger.items.dated(*span))
        own_day = digest.key == digest_key(self._archive.day(digest.at))
        if digest.private or (closed and self._wanted):
            paragraphs["private"] = Paragraph("🔒", KEPT_HOME())
        elif self._wanted and own_day:
            for entry in self._archive.index.between(*span):
                if entry.speaker in SPEAKERS and entry.key not in private and self._read(entry):
                    heading = f"{self._runtime.local(entry.at):%H:%M} {SPEAKERS[entry.speaker]()}"
                    paragraphs[str(entry.key)] = Paragraph(heading, entry.text)
        await self._blocks.keep_only(page, paragraphs)
        await self._blocks.add(page, paragraphs)

    def _read(self, entry: Entry) -> bool:
        """Whether the distiller has been through it. It never is through imported chat."""
        if not (stored := self._archive.stored(entry.key)):
            return False
        number = stored[1].id
        aside = any(after < number <= through for after, through in self._db.get(ASIDE, []))
        return number <= self._db.get(CURSOR, 0) and not aside

    def _traces(self, item: Item) -> list[Entry]:
        return [e for key in self._archive.traces(item) for e in self._archive.exchange(key)]

    def _due(self, key: str) -> None:
        self._db.run("INSERT OR IGNORE INTO notion_days VALUES (?)", key)
