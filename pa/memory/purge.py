"""Erases a memory for good, with the messages that it came from and every copy made of them."""

import asyncio
from collections.abc import AsyncIterator, Collection

from msgspec.structs import replace

from harness.agent.messages import Message
from harness.agent.transcript import Transcript
from harness.host.errors import Problem
from harness.host.language import Text
from memory_sync.archive import message_key, own_words
from memory_sync.items import BY_DISTILLER, digest_key
from pa.hub import Hub
from pa.memory.memory import Memory

SHORTEST = 8
"""Text of fewer bytes than this turns up in messages that have nothing to do with it."""

BUSY = Text(
    "The agent is at work, and may hold this in mind. Wait or /stop it, then purge again.",
    "助手正在工作，可能还用着这条内容。请稍等或先 /stop，然后再彻底清除。",
)
IN_LOG = Text(
    "It is erased, but another reader kept the database's log from being wiped. Purge again.",
    "内容已清除，但数据库日志正被占用，未能擦除。请再执行一次。",
)


async def purge(hub: Hub, memory: Memory, key: str) -> int:
    """Returns how many messages were erased. If it is interrupted, running it again finishes it."""
    if hub.conversations.running:
        raise Problem(BUSY())
    items, archive = memory.items, memory.archive
    memory.forget(key)
    sources = archive.hidden_for(key)
    entries = [entry for source in sources for entry in archive.exchange(source)]
    keys: set[str | int] = {entry.key for entry in entries}
    texts = {revision.text for revision in items.revisions(key)}
    texts |= {entry.text for entry in archive.get(key)}
    # What the distiller made of the same messages: merged duplicates, digests, observations.
    made = {
        item.key
        for item in items.latest(deleted=True)
        if item.author == BY_DISTILLER and not keys.isdisjoint(item.sources)
    }
    days = {digest_key(archive.day(entry.at)) for entry in entries}
    needles = {text for text in texts if len(text.encode()) >= SHORTEST}
    needles |= {f"[{each}]" for each in (key, *made, *days, *keys) if len(str(each)) >= SHORTEST}

    erased, erasing = 0, set()
    async for conversation, message in _everything(hub.transcript):
        if own_words(message):
            erasing.discard(conversation)
        # A source takes its turn with it: the calls, their results and the answer.
        if message_key(message) in keys or (own_words(message) and _has(message.text, needles)):
            erasing.add(conversation)
        arguments = "\n".join(call.arguments for call in message.calls)
        if (conversation in erasing and (message.role != "user" or message.text)) or _has(
            f"{message.text}\n{arguments}", needles
        ):
            hub.transcript.erase([message.id])
            keys.add(message_key(message))
            erased += 1
        elif _has(message.content, needles):
            hub.transcript.rewrite(_without(message, needles))
            if any(_has(entry.text, needles) for entry in archive.get(message_key(message))):
                keys.add(message_key(message))
            archive.outputs.remove(message_key(message))
        if message.role == "assistant" and not message.calls:
            erasing.discard(conversation)

    with hub.db.transaction():
        for each in keys:
            for entry in archive.index.get(each):
                days.add(digest_key(archive.day(entry.at)))
                archive.redo_day(entry.at)
            archive.index.remove(each)
            archive.outputs.remove(each)
        for deleted in (False, True):
            observations = items.latest(["observation"], deleted=deleted)
            made |= {item.key for item in observations if not days.isdisjoint(item.sources)}
        for derived in filter(items.get, made | days):
            items.purge(derived, BY_DISTILLER)
        if items.get(key):
            items.purge(key)
    for index in (*memory.indexes, archive.outputs):
        await index.compact()
    if hub.db.value("PRAGMA wal_checkpoint(TRUNCATE)"):
        raise Problem(IN_LOG())
    return erased + sum(not archive.stored(entry.key) for entry in entries)


async def _everything(transcript: Transcript) -> AsyncIterator[tuple[str, Message]]:
    after = 0
    while page := transcript.since(after, 200):
        for found in page:
            yield found
        after = page[-1][1].id
        await asyncio.sleep(0)


def _has(text: str, needles: Collection[str]) -> bool:
    return any(needle in text for needle in needles)


def _without(message: Message, needles: Collection[str]) -> Message:
    """The message without the lines in which the memory was recalled or quoted."""

    def rest(text: str) -> str:
        kept = "\n".join(line for line in text.split("\n") if not _has(line, needles))
        return "[Erased.]" if _has(kept, needles) else kept

    outside = tuple(replace(piece, text=rest(piece.text)) for piece in message.outside)
    return replace(message, note=rest(message.note), outside=outside)
