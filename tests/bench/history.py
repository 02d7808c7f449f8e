"""Makes a home with five years behind it: `python -m tests.bench.history FOLDER`.

It has 500,000 messages and 20,000 memories, with their turns, summaries, audit rows, digests,
spending and vectors, and nothing left to distil or to index. The sentences are resampled from
../shared/data/memory, half in each language, and the vectors are random. It takes 1.2 GB.
"""

import argparse
import asyncio
import json
import time
from itertools import cycle
from pathlib import Path

from harness.agent.messages import OWNER, Call, Message, Outside
from memory_sync.distiller import CURSOR
from memory_sync.items import BY_DISTILLER, Item, digest_key
from pa.app import assemble
from pa.hub import Hub
from pa.memory.memory import Memory
from tests.bench.memory import made_up

DAYS, DAY, DIMENSIONS = 5 * 365, 86_400, 1_024
CHAT = "telegram:0"
SETTINGS = {
    "PA_TELEGRAM__TOKEN": "1:dummy-telegram-token",
    "PA_EMBEDDINGS__BASE_URL": "http://127.0.0.1:9/v1",  # No service starts, so it is not asked.
    "PA_EMBEDDINGS__NAME": "standin",
    "PA_LOCALE__TIMEZONE": "Asia/Shanghai",
}


def talk(hub, texts, at):
    """One turn. Every tenth reads a page."""
    asked = next(texts)
    turn = hub.db.insert(
        """INSERT INTO turns (conversation, origin, errand, goal, steps, taken, ended)
        VALUES (?, '{"kind":"owner"}', hex(randomblob(16)), ?, 1, 1, 'answered')""",
        *(CHAT, asked),
    )
    said = [Message("user", asked, "[Mon 2024-01-01 12:00 UTC+0800]", origin=OWNER, at=at)]
    if turn % 10 == 0:
        call = Call(f"call_{turn}", "web_fetch", json.dumps({"url": f"https://example.org/{turn}"}))
        page = Outside("example.org", "\n".join(next(texts) for _ in range(8)))
        said.append(Message("assistant", calls=(call,), at=at))
        said.append(Message("tool", outside=(page,), call_id=call.id, at=at))
        hub.db.run(
            """INSERT INTO audit (at, call, conversation, origin, marked, tool, arguments, outcome)
            VALUES (?, ?, ?, 'owner', 0, ?, ?, 'ok')""",
            *(at, call.id, CHAT, call.name, call.arguments),
        )
    said.append(Message("assistant", next(texts), at=at))
    for message in said:
        key = f"telegram:1:{hub.transcript.add(CHAT, message, turn).id}"
        hub.db.run("INSERT INTO telegram_messages VALUES (?, '', 0, 0)", key)
    hub.db.run("INSERT INTO received VALUES (?)", key)


def live_a_day(hub, memory, texts, number, options):
    share, began = (number + 1) / DAYS, time.time() - (DAYS + 1 - number) * DAY
    day, at = memory.archive.day(began), began
    while hub.transcript.last_id() < options.messages * share:
        talk(hub, texts, at := at + 30)
    hub.transcript.summarise(CHAT, hub.transcript.last_id(), Message("user", note=next(texts)))
    digest = " ".join(next(texts) for _ in range(5))
    memory.items.add(Item("digest", digest, BY_DISTILLER, digest_key(day), at=began))
    while (count := memory.items.sequence()) < options.items * share:
        kind = ("fact", "taste", "lesson")[count % 3] if count % 100 else "note"
        essential = count % 101 == 0
        memory.items.add(Item(kind, next(texts), BY_DISTILLER, at=at, essential=essential))
    hub.db.run("REPLACE INTO days VALUES (?, ?, 0)", day, hub.transcript.last_id())
    for purpose in ("chat", "summary", "memory", "embeddings"):
        sql = "REPLACE INTO spending VALUES (?, ?, 'standin', 100, 1e6, 8e5, 1e4, 0, 0.3, 0.2)"
        hub.db.run(sql, day, purpose)


async def grow(home, options):
    home.mkdir(parents=True)
    await assemble(home, SETTINGS).close()
    hub = Hub(home, SETTINGS)
    memory = Memory(hub)
    texts = cycle([row["text"] for row in made_up(200_003)])
    for number in range(DAYS):
        with hub.db.transaction():
            live_a_day(hub, memory, texts, number, options)
    for index in memory.indexes:
        hub.db.run(
            f"""INSERT INTO {index.name}_vectors SELECT id,
            CAST(x'00' || randomblob({DIMENSIONS // 8}) AS BLOB), randomblob({DIMENSIONS})
            FROM {index.name}"""
        )
    hub.db.set(CURSOR, hub.transcript.last_id())
    hub.db.set("memory.reflected", time.time())
    await hub.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--messages", type=int, default=500_000)
    parser.add_argument("--items", type=int, default=20_000)
    arguments = parser.parse_args()
    asyncio.run(grow(arguments.folder, arguments))
