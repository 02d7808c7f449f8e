"""Plugs the memory into the hub."""

from collections.abc import AsyncIterator
from functools import partial

from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.items import NO_ITEM, Item, Kind
from pa.hub import Hub
from pa.memory.browsing import Browsing
from pa.memory.memory import Memory
from pa.memory.purge import purge
from pa.memory.tools import MemoryTools
from pa.memory.transfer import Transfer

__all__ = ["Memory", "install"]

HOLDS = Text("{count} items", "{count} 条记忆")


def install(hub: Hub) -> Memory:
    memory = Memory(hub)
    hub.prompt.append(memory.recall.core)
    hub.conversations.annotators.append(memory.recall.annotate)
    hub.service("memory", partial(memory.distiller.run, memory.config.quiet_seconds))
    MemoryTools(hub, memory)
    Browsing(hub, memory)
    _serve(hub, memory)

    async def check() -> str:
        await memory.search("hello 你好", 1)
        return HOLDS(count=memory.items.held())

    hub.health.watch("memory", check=check, detail=lambda: HOLDS(count=memory.items.held()))
    if vectors := memory.vectors:
        hub.service("embeddings", vectors.run)
        hub.transcript.listeners.append(lambda *_: vectors.stirred.set())
        memory.items.listeners.append(lambda *_: vectors.stirred.set())
    return memory


def _serve(hub: Hub, memory: Memory) -> None:
    """What `pa memory` calls."""
    transfer = Transfer(hub, memory)

    async def latest(kinds: list[Kind], limit: int, deleted: bool) -> list[tuple[str, Item]]:
        items = memory.items.latest(kinds, limit, deleted=deleted)
        return [(memory.archive.day(item.at), item) for item in items if item.text]

    async def texts(key: str) -> list[str]:
        item = memory.items.get(key)
        if not (found := [item] if item else memory.archive.get(key)):
            raise Problem(NO_ITEM(key=key))
        return [each.text for each in found]

    async def forget(key: str, undo: bool) -> None:
        memory.restore(key) if undo else memory.forget(key)
        await hub.db.sync()

    async def finish_import() -> AsyncIterator[int]:
        """Yields how many entries still have no vector."""
        await hub.db.sync()
        if memory.vectors:
            memory.vectors.stirred.set()
            left = memory.vectors.backlog()
            while done := await memory.vectors.index_more():
                yield (left := max(left - done, 0))

    hub.api |= {
        "memory.search": memory.search,
        "memory.list": latest,
        "memory.texts": texts,
        "memory.forget": forget,
        "memory.purge": partial(purge, hub, memory),
        "memory.import_lines": transfer.import_lines,
        "memory.import_notes": transfer.import_notes,
        "memory.finish_import": finish_import,
        "memory.export_lines": transfer.export_lines,
        "memory.export_pages": transfer.export_pages,
    }
