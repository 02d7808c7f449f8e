"""The real hub on real Dovecot: connecting, noticing, idling, searching and reading.

    python -m tests.bench.mail [--messages 50000]

Dovecot indexes the mailbox before the clock starts, as a provider would have. It needs Linux.
"""

import argparse
import asyncio
import contextlib
import sqlite3
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.standins.mail import MailServers, letter
from tests.standins.model import ModelStandin, call, say
from tests.standins.telegram import TelegramStandin
from tests.support import Program, eventually

IDLE_SECONDS = 30


def report(name, value, unit, most=None):
    verdict = "" if most is None else f"  (at most {most}){'' if value <= most else '  MISSED'}"
    print(f"{name:<48}{value:>9.3f} {unit}{verdict}", flush=True)
    return most is None or value <= most


async def timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


@contextlib.asynccontextmanager
async def running(**settings):
    with tempfile.TemporaryDirectory() as folder:
        async with ModelStandin() as model, TelegramStandin() as telegram:
            pa = Program("pa", Path(folder)).set(
                model__base_url=model.url, model__name="standin", **settings
            )
            pa.env |= telegram.environ
            model.respond = lambda seen: None if seen.tools else say("{}")
            telegram.say("hi")
            try:
                await pa.start()
                yield pa, model, telegram
            finally:
                await pa.stop()


def memory(pa):
    """Anonymous MiB, which unlike PSS do not depend on what else is running."""
    info = psutil.Process(pa.process.pid).memory_info()
    return (info.rss - info.shared) / 2**20


async def cpu(pa, work):
    """The seconds of processor time that the hub spends meanwhile."""

    def spent():
        threads = Path(f"/proc/{pa.process.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    before = spent()
    await work
    return spent() - before


def arrivals(pa):
    with contextlib.closing(sqlite3.connect(pa.home / "pa.db")) as db:
        return db.execute("SELECT count(*) FROM mail_arrived").fetchone()[0]


async def measure(messages, bare):
    async with MailServers() as mail:
        one = letter("No. NNNNNN", "会议纪要 NNNNNN\n" + "Lorem ipsum dolor sit amet.\n" * 40)
        mail.drop((one.replace(b"NNNNNN", b"%06d" % n) for n in range(messages)), days_ago=30)
        mail.count()
        async with running(**mail.settings) as (pa, model, telegram):
            print(f"\n{messages:,} messages")
            met = [report("spawn to watching", await timed(mail.watched(pa.home)), "s", 3)]
            await telegram.expect("ok")
            await asyncio.sleep(1)
            met.append(report("memory above a hub without mail", memory(pa) - bare, "MiB", 4))
            idle = await cpu(pa, asyncio.sleep(IDLE_SECONDS))
            met.append(report("the idle hub's CPU", 100 * idle / IDLE_SECONDS, "%", 0.1))
            delays = []
            for number in range(1, 6):
                mail.deliver(letter(f"New {number}"))
                delays.append(await timed(eventually(lambda n=number: arrivals(pa) == n)))
                await asyncio.sleep(0.3)
            report("delivered to noticed, median", statistics.median(delays), "s")
            met.append(report("delivered to noticed, worst of 5", max(delays), "s", 2))

            async def use(name, tool, **arguments):
                model.script(call(tool, **arguments), say(name))
                telegram.say("Go")
                report(name, await timed(telegram.expect(name, 300)), "s")
                return [seen for seen in model.requests if seen.tools][-1].last

            assert f"of {messages + 5}" in await use("a turn that lists", "mail_search")
            found = await use("a turn that searches", "mail_search", words="会议 000007")
            assert "1 of 1" in found
            mail.deliver(letter("Large", files={"scan.pdf": bytes(15 << 20)}))
            large = (await use("a turn that lists again", "mail_search")).split("\n")[1].split()[0]
            assert "scan.pdf" in await use("a turn that reads 20 MB", "mail_read", id=large)
            report("memory above a hub without mail, after that", memory(pa) - bare, "MiB")
            mail.drop(one.replace(b"NNNNNN", b"x%05d" % n) for n in range(1000))
            flood = eventually(lambda: arrivals(pa) == 1006, 300)
            report("CPU to take in a flood of 1,000", await cpu(pa, flood), "s")
            return all(met)


async def main(messages):
    async with running() as (pa, _, telegram):
        await telegram.expect("ok")
        await asyncio.sleep(2)
        bare = memory(pa)
    return all([await measure(count, bare) for count in (messages // 100, messages)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=50_000)
    sys.exit(not asyncio.run(main(parser.parse_args().messages)))
