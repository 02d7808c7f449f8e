"""The real hub against the stand-in: `python -m tests.bench.notion [ITEMS]`."""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness.host.runtime import Runtime
from memory_sync.items import Item, Items
from tests.standins.model import ModelStandin
from tests.standins.notion import NotionStandin
from tests.standins.telegram import TelegramStandin
from tests.support import Program, eventually

POLL_SECONDS = 45


def show(name, figure, target=""):
    print(f"{name:<58} {figure:>9.3f}  {target}", flush=True)


def cpu(pa):
    return sum(psutil.Process(pa.process.pid).cpu_times()[:2])


def mebibytes(pa):
    memory = psutil.Process(pa.process.pid).memory_full_info()
    return getattr(memory, "pss", memory.uss) / 2**20


async def fill(pa, count):
    runtime = Runtime(pa.home, "pa", {})
    items = Items(runtime.db, runtime.secrets, runtime.zone)
    with runtime.db.transaction():
        for number in range(count):
            items.add(
                Item("fact", f"Fact {number}: 周末喜欢去西湖边散步, and takes tea without sugar")
            )
    await runtime.close()


async def reply(telegram):
    began = time.monotonic()
    telegram.say("hi")
    await telegram.expect(lambda message: message.text == "ok")
    return time.monotonic() - began


async def measure(pa, telegram, notion, count):
    async def restart(**settings):
        await pa.set(**notion.settings(sweep_seconds=180, settle_seconds=0, **settings)).restart()

    def made():
        return len(notion.pages) - 1

    await pa.start()
    show("first reply without Notion, s", await reply(telegram))
    await asyncio.sleep(2)
    bare = mebibytes(pa)

    notion.latency, notion.per_minute = 0.7, 180
    await restart(requests_per_minute=180, poll_seconds=POLL_SECONDS)
    show("first reply with Notion and a full backlog, s", await reply(telegram), "the same")
    await eventually(made)
    await asyncio.sleep(21)
    show("upload at 180 a minute and 0.7 s a request, rows a minute", made() / 21 * 60, "near 180")
    show("answers of 429", sum(status == 429 for status, *_ in notion.refusals), "0")

    notion.latency, notion.per_minute = 0, None
    notion.meanwhile(
        "POST pages$", lambda: setattr(notion, "skew", notion.skew + 0.33), times=count
    )
    await restart(poll_seconds=POLL_SECONDS)
    await eventually(lambda: made() > count / 2, 900)
    show("a reply during an upload with no limit, s", await reply(telegram))
    await restart(poll_seconds=POLL_SECONDS)
    await eventually(lambda: made() >= count, 900)
    notion.heal()
    notion.skew += 600
    await pa.run("notion", "sync")
    show(
        "rows doubled or missing after two kills",
        abs(len(set(notion.texts())) - count) + made() - count,
        "0",
    )

    await restart(poll_seconds=0.1)
    await reply(telegram)
    notion.requests.clear()
    await eventually(lambda: any(notion.database("Journal").source in r for r in notion.requests))
    notion.requests.clear()
    spent = cpu(pa)
    await asyncio.sleep(10)
    polls = sum(notion.database().source in line for line in notion.requests)
    show("requests of an idle poll, for two databases", len(notion.requests) / polls, "at most 2")
    poll = (cpu(pa) - spent) / polls
    show("memory added while idle, MiB", mebibytes(pa) - bare)

    notion.requests.clear()
    row = notion.rows()[0]
    notion.edit(row, Memory="Corrected")
    await eventually(lambda: notion.values(row)["Source"] == "You")
    await asyncio.sleep(1)
    others = [line for line in notion.requests if not line.endswith("query")]
    show("further requests for one edit", len(others), "at most 3")

    await restart(poll_seconds=POLL_SECONDS)
    await reply(telegram)
    await asyncio.sleep(4)
    spent = cpu(pa)
    await pa.run("notion", "sync")
    sweep = cpu(pa) - spent
    show("CPU of a sweep, s", sweep)
    show("memory added after a sweep, MiB", mebibytes(pa) - bare)
    interval = 180 * min(max(1, count / 1000), 18)
    show(
        "idle CPU at the default intervals, %",
        100 * (poll / POLL_SECONDS + sweep / interval),
        "under 0.1",
    )


async def main(count):
    with tempfile.TemporaryDirectory() as folder:
        async with (
            ModelStandin() as model,
            TelegramStandin() as telegram,
            NotionStandin() as notion,
        ):
            notion.short_pages = False
            pa = Program("pa", Path(folder)).set(model__base_url=model.url, model__name="standin")
            pa.set(telegram__base_url=telegram.url, telegram__token=telegram.token)
            pa.set(telegram__owner_id=telegram.owner_id)
            await fill(pa, count)
            try:
                await measure(pa, telegram, notion, count)
            finally:
                await pa.stop()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 20_000))
