"""What the owner's other agents may read of the memory.

Nothing private, and nothing marked: they would not know that it came from outside text.
"""

from collections.abc import Callable, Iterable
from typing import Any

from harness.agent.terms import excerpt
from memory_sync.items import Item
from pa.memory.memory import Memory

MOST_HITS, MOST_ITEMS, TOKENS, LINE = 50, 1_000, 8_000, 2_000
NOTHING = "Nothing found."


class Sharing:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def api(self) -> dict[str, Callable[..., Any]]:
        return {
            "shared.search": self.search,
            "shared.taste": self.taste,
            "shared.notes": self.notes,
        }

    async def search(self, query: str, limit: int) -> str:
        limit = max(1, min(limit, MOST_HITS))
        found = await self._memory.search(query, 3 * limit, shared=True)
        lines = [
            f"- {hit.timestamp[:10]} {hit.project or hit.kind}: {excerpt(hit.text, query, LINE)}"
            for hit in found
            if not hit.marked
        ]
        return "\n".join(lines[:limit]) or NOTHING

    async def taste(self) -> str:
        items = self._memory.items.latest(["taste", "lesson"], MOST_ITEMS, project="")
        return self._lines(items) or NOTHING

    async def notes(self, project: str) -> str:
        latest = self._memory.items.latest
        if project and (lines := self._lines(latest(limit=MOST_ITEMS, project=project))):
            return lines
        known = {item.project for item in _shared(latest(["project"], MOST_ITEMS))}
        return f"{NOTHING} Projects with notes: {', '.join(sorted(known)) or 'none'}."

    def _lines(self, items: Iterable[Item]) -> str:
        return "\n".join(self._memory.recall.fitting(_shared(items), TOKENS, LINE).values())


def _shared(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if not (item.private or item.marked)]
